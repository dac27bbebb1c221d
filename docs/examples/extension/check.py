"""Run the compiled extension, and compare it with NumPy and SciPy."""

# The extension comes first, since it must load estimand by itself.
import estimand_example as example
import numpy as np
from numpy.testing import assert_allclose, assert_raises_regex
from scipy import stats

import estimand as es

rng = np.random.default_rng(1)

x = rng.lognormal(size=200)
compiled, python = (
    es.bootstrap((x,), statistic, n_resamples=2000, rng=1, workers=2)
    for statistic in (example.GeometricMean(), stats.gmean)
)
assert_allclose(compiled.bootstrap_distribution, python.bootstrap_distribution, rtol=1e-12)
with assert_raises_regex(ValueError, "needs positive values"):
    es.bootstrap((x - 1,), example.GeometricMean())

run = es.metropolis_hastings(example.Gumbel(3), 0.0, n_draws=5000, rng=1)
error = stats.gumbel_r.std() / np.sqrt(run.ess[0])
assert abs(run.draws.mean() - stats.gumbel_r(3).mean()) < 4 * error
draws = es.accept_reject(example.Gumbel(3), 20_000, log_concave=True, rng=1).draws
assert stats.kstest(draws, stats.gumbel_r(3).cdf).pvalue > 0.001
with assert_raises_regex(ValueError, "one dimension"):
    es.metropolis_hastings(example.Gumbel(3), [0.0, 0.0])

differences = np.diff(np.eye(200), axis=0)
smoother = np.linalg.inv(np.eye(200) + 5 * differences.T @ differences)
assert_allclose(example.whittaker(x, 5), [smoother @ x, np.diag(smoother)], rtol=1e-12)

t = np.sort(rng.uniform(0, 5, 200))
hats = np.maximum(1 - np.abs(t[:, None] - np.arange(6)), 0)
assert_allclose(example.broken_line(t, x, 6), np.linalg.lstsq(hats, x)[0], rtol=1e-12)

print("The extension agrees with NumPy and SciPy.")
