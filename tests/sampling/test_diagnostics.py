import warnings

import numpy as np
import pytest
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose
from statsmodels.tsa.stattools import acf

import estimand as es

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import arviz

# ArviZ 1 has other levels by default.
TAIL = {"method": "tail", "prob": (0.05, 0.95)}


def autoregression(rng, rho, shape):
    return scipy.signal.lfilter([1], [1, -rho], rng.normal(size=shape), axis=1)


@pytest.mark.parametrize("rho", [-0.6, 0, 0.9, 0.999])
@pytest.mark.parametrize("shape", [(4, 1000), (2, 101), (3, 14)])
@pytest.mark.parametrize("decimals", [1, 15])
def test_matches_arviz(rho, shape, decimals, rng):
    draws = autoregression(rng, rho, (*shape, 3)).round(decimals)
    columns = np.moveaxis(draws, 2, 0)
    assert_allclose(es.rhat(draws), [arviz.rhat(column) for column in columns], rtol=1e-9)
    for method in ("bulk", "mean"):
        expected = [arviz.ess(column, method=method) for column in columns]
        assert_allclose(es.ess(draws, method=method), expected, rtol=1e-9)


def test_tail_size_matches_arviz(rng):
    draws = autoregression(rng, 0.7, (4, 500))
    assert_allclose(es.ess(draws, method="tail"), arviz.ess(draws, **TAIL), rtol=1e-9)


def test_an_autoregression_has_its_known_size(rng):
    assert_allclose(es.ess(autoregression(rng, 0.5, (4, 50_000))), 200_000 / 3, rtol=0.04)


@pytest.mark.parametrize("diagnostic", [es.ess, es.rhat])
def test_degenerate_chains(diagnostic):
    with pytest.warns(es.EstimandWarning, match="never moves"):
        assert np.isnan(diagnostic(np.full((4, 100), 0.1)))
    with pytest.raises(ValueError, match="at least 4 draws"):
        diagnostic(np.ones((100, 2)))
    with pytest.raises(ValueError, match="must be finite"):
        diagnostic([1, 2, np.nan, 4])


@pytest.mark.parametrize("shape", [(4, 999), (2, 30_000)])
@pytest.mark.parametrize("kind", ["smooth", "counts", "stuck apart", "slow"])
def test_every_diagnostic_matches_arviz(shape, kind, rng):
    draws = autoregression(rng, 0.9995 if kind == "slow" else 0.7, shape)
    draws = {"counts": np.ceil(draws).clip(0, 2), "stuck apart": draws + np.c_[: shape[0]]}.get(
        kind, draws
    )
    pairs = [
        (es.rhat(draws), arviz.rhat(draws)),
        (es.rhat(draws, method="split"), arviz.rhat(draws, method="split")),
        (es.sampling.mcse(draws), arviz.mcse(draws)),
        (es.sampling.mcse(draws, quantile=0.3), arviz.mcse(draws, method="quantile", prob=0.3)),
        (
            es.sampling.credible_interval(draws, 0.9, method="shortest"),
            arviz.hdi(draws.ravel(), 0.9),
        ),
        (es.sampling.autocorrelation(draws[0])[:20], acf(draws[0], nlags=19)),
    ]
    pairs += [(es.ess(draws, method=m), arviz.ess(draws, method=m)) for m in ("bulk", "mean")]
    pairs.append((es.ess(draws, method="tail"), arviz.ess(draws, **TAIL)))
    for found, expected in pairs:
        assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit, rng):
    draws = autoregression(rng, 0.5, (4, 300))
    assert_allclose(es.sampling.mcse(draws * unit), es.sampling.mcse(draws) * unit)
    assert_allclose(es.rhat(draws * unit, method="split"), es.rhat(draws, method="split"))


def test_chains_stuck_at_different_places():
    assert es.rhat(np.repeat([[0.1], [0.7]], 50, axis=1)) == np.inf


def test_intervals_from_draws():
    draws = scipy.stats.beta(8, 4).ppf((np.arange(200_000) + 0.5) / 200_000)
    assert_allclose(es.sampling.credible_interval(draws), [0.39026, 0.89074], atol=2e-5)
    shortest = es.sampling.credible_interval(draws, method="shortest")
    assert_allclose(shortest, [0.41205, 0.90663], atol=3e-5)


def test_to_arviz():
    run = es.metropolis_hastings(lambda x: -x @ x, [0, 0], names=["a", "b"], rng=1)
    converted = run.to_arviz()
    assert_allclose(float(arviz.ess(converted)["b"]), run.ess[1])
    assert_allclose(float(arviz.ess(converted, **TAIL)["a"]), run.tail_ess[0])
    assert_allclose(converted.sample_stats["lp"], -(run.draws**2).sum(axis=2))
