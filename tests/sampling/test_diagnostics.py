import warnings

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import estimand as es

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import arviz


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
    assert_allclose(es.ess(draws, method="tail"), arviz.ess(draws, method="tail"), rtol=1e-9)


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
