import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import stats

from estimand import bounds, families


def test_cramer_rao():
    assert bounds.cramer_rao("bernoulli", 0.3, 10).variance == approx(0.021)
    assert bounds.cramer_rao(families.Laplace(3), 0, 10).efficiency(2 * 9 / 10) == approx(0.5)
    bound = bounds.cramer_rao("normal", (1, 4), 5, target=lambda theta: theta[1])
    assert (bound.variance, bound.efficiency(2 * 16 / 4)) == approx((2 * 16 / 5, 4 / 5))
    shrunk = bounds.cramer_rao("bernoulli", 0.3, 16, expectation=lambda p: (16 * p + 2) / 20)
    assert shrunk.risk == approx(0.01)
    with pytest.raises(ValueError, match="not regular"):
        bounds.cramer_rao("uniform", 1)


def test_covariance_bound():
    assert bounds.covariance_bound(3, 2).variance == approx(4.5)
    assert bounds.covariance_bound([1, 2], [[2, 1], [1, 2]]).variance == approx(2)


def test_chapman_robbins():
    assert_allclose(bounds.chapman_robbins("uniform", 1), (0.25, 0.5), rtol=1e-6)
    assert bounds.chapman_robbins("uniform", 1e-6, 5).variance * 1e12 == approx(0.0196482, abs=1e-7)
    assert bounds.chapman_robbins(families.Gaussian().with_dispersion(1), 3, 8).variance == approx(
        1 / 8
    )
    shifted = families.ScipyModel(stats.expon, scale=1)
    assert bounds.chapman_robbins(shifted, 0, 2).variance == approx(0.6476102 / 4, rel=1e-6)
    assert bounds.chapman_robbins("discrete_uniform", 4) == approx((4, 2))
    assert bounds.chapman_robbins("poisson", 1, target=lambda t: t**4).variance > 16.5
