import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimand import empirical
from estimand.empirical import kernel_density, quantile_estimate

D = [1, 2, 4, 7, 11]


def test_against_scipy(rng):
    assert kernel_density(D, 2)(4) == pytest.approx(0.0900821, abs=1e-7)
    x, weights, t = rng.normal(size=5000), rng.random(5000), np.linspace(-4, 4, 50)
    peer = stats.gaussian_kde(x, weights=weights)
    assert_allclose(kernel_density(x, np.sqrt(peer.covariance[0, 0]), weights=weights)(t), peer(t))
    assert kernel_density(D).bandwidth == pytest.approx(0.9 * 5 / 1.34 * 5**-0.2)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triangular", stats.logistic.pdf])
def test_it_integrates_to_one(kernel):
    t = np.linspace(-60, 70, 20_001)
    assert np.trapezoid(kernel_density(D, kernel=kernel)(t), t) == pytest.approx(1, abs=1e-5)


def test_modes_and_ties():
    assert_allclose(kernel_density([-0.3, 0.3, 1000], 1).modes(), [0, 1000], atol=1e-6)
    assert kernel_density([0] * 20 + [1]).bandwidth > 0
    with pytest.raises(ValueError, match="constant"):
        kernel_density([0.1] * 7)


def test_quantile_estimate():
    found = quantile_estimate(np.arange(1, 21))
    assert found.confidence_interval == found.ranks == (6, 15)
    assert found.coverage == pytest.approx(0.9586105)
    z = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)
    assert quantile_estimate(z).se ** 2 == pytest.approx(np.pi / 2e5, rel=0.01)
    assert quantile_estimate(D, 0.9).confidence_interval == (4, np.inf)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("weights", [None, [1, 2, 1, 3, 1, 1]])
def test_the_default_bandwidth_in_extreme_units(scale, weights):
    x = np.array([1.0, 1, 2, 9, 10, 10])
    plain, scaled = (empirical.kernel_density(v, weights=weights) for v in (x, x * scale))
    assert_allclose(scaled.bandwidth / scale, plain.bandwidth, rtol=1e-12)
    assert_allclose(scaled.grid(9).density * scale, plain.grid(9).density, rtol=1e-9)
    errors = [empirical.quantile_estimate(v).se for v in (x, x * scale)]
    assert_allclose(errors[1] / scale, errors[0], rtol=1e-12)
