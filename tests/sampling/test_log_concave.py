import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import estimand as es
from estimand.sampling import LogConcaveSampler

LAWS = {
    "normal": stats.norm(),
    "narrow and far": stats.norm(-1e6, 1e-3),
    "tiny": stats.norm(0, 1e-30),
    "huge": stats.laplace(1e30, 1e29),
    "exponential": stats.expon(3),
    "uniform": stats.uniform(0.7, 0.5),
    "gamma": stats.gamma(1.5),
    "beta": stats.beta(1, 40),
    "gumbel": stats.gumbel_r(),
}


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
# A loose envelope sends many draws through the test and the redraw.
@pytest.mark.parametrize("tolerance", [0.004, 0.9])
def test_draws_follow_the_law(law, tolerance):
    draws = LogConcaveSampler(law.logpdf, tolerance=tolerance).draw(200_000, rng=1).draws
    uniform = law.cdf(draws)
    edges = np.r_[0, 1e-4, 1e-3, np.arange(1, 100) / 100, 1 - 1e-3, 1 - 1e-4, 1]
    assert stats.chisquare(np.histogram(uniform, edges)[0], np.diff(edges) * 200_000).pvalue > 1e-4
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 0.01


def test_the_density_is_seldom_called():
    calls = []

    def log_density(x):
        calls.append(len(x))
        return 1e7 + 2 * np.log(x - 100.2) + np.log(100.3 - x)

    result = es.accept_reject(
        log_density, (1000, 2000), log_concave=True, support=(100.2, 100.3), rng=2
    )
    assert result.draws.shape == (1000, 2000)
    assert sum(calls) < 0.01 * result.draws.size
    assert 0.99 < result.acceptance_rate < 1
    assert stats.kstest(result.draws[:100].ravel(), stats.beta(3, 2, 100.2, 0.1).cdf).pvalue > 1e-3


def test_a_kept_sampler_pickles():
    sampler = LogConcaveSampler(stats.norm.logpdf)
    loaded = pickle.loads(pickle.dumps(sampler))
    assert_array_equal(loaded.draw(5000, rng=3).draws, sampler.draw(5000, rng=3).draws)
    assert sampler.draw(0).draws.shape == (0,)


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (stats.t(30).logpdf, "pass a proposal"),
        (stats.cauchy.logpdf, "pass a proposal"),
        (stats.gamma(0.9).logpdf, "pass a proposal"),
        (stats.lognorm(0.5).logpdf, "pass a proposal"),
        (lambda x: np.logaddexp(-((x - 1.5) ** 2), -((x + 1.5) ** 2)), "not log-concave near"),
        (lambda x: -((abs(x) - 64) ** 2), "not log-concave near"),
        (lambda x: -np.logaddexp(0, x), "does not fall off"),
        (stats.uniform(100.2, 0.1).logpdf, "give its support"),
    ],
)
def test_other_densities_are_refused(log_density, message):
    with pytest.raises(ValueError, match=message):
        es.accept_reject(log_density, 10, log_concave=True, rng=4)


@pytest.mark.parametrize("distance", [300, -1500, 7e5])
def test_a_far_second_peak_is_refused(distance):
    with pytest.raises(ValueError, match="not log-concave"):
        LogConcaveSampler(lambda x: np.logaddexp(-(x**2), -((x - distance) ** 2)))


def test_none_is_no_bound():
    draws = es.accept_reject(lambda x: -x, 20_000, support=(0, None), log_concave=True, rng=1).draws
    assert stats.kstest(draws, "expon").pvalue > 1e-3
