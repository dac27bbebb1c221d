"""The methods of fitted curves and laws, which give NaN at a NaN as a ufunc does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand import empirical

from support import HOLDERS

TIMES = np.array([3.0, 5, 5, 8, 13, 21, 34, 55])
ECDF, CURVE = es.ecdf(TIMES), es.kaplan_meier(TIMES, [1, 1, 0, 1, 0, 1, 1, 0])
PARENT = stats.gamma(3, scale=10)
METHODS = {
    "ecdf": ECDF,
    "ecdf of integers": es.ecdf(TIMES.astype(int)),
    "band": lambda t: ECDF.confidence_band(t, method="local_levels").high,
    "share": lambda t: ECDF.probability(4, t).se,
    "survival": CURVE,
    "pointwise": lambda t: CURVE.confidence_interval(t).low,
    "Hall-Wellner": lambda t: CURVE.confidence_band(t).low,
    "Turnbull": lambda t: empirical.turnbull(TIMES, TIMES + 4).bounds(t).low,
    "length-biased": empirical.length_biased(TIMES).cdf,
    "Grenander": empirical.grenander(TIMES),
    "majorant": empirical.grenander(TIMES).cdf,
    "kernel": empirical.kernel_density(TIMES),
    "order density": empirical.OrderStatisticLaw(PARENT, 5, 2).pdf,
    "order tail": empirical.OrderStatisticLaw(PARENT, 5, 2).sf,
    "joint": lambda t: empirical.JointOrderLaw(PARENT, 5, [2, 4]).pdf(np.stack([t, t], -1)),
}


@pytest.mark.parametrize("name", METHODS)
def test_points_of_any_kind(name):
    method, t = METHODS[name], np.array([0.0, 5, 9, 40, 200, 13])
    expected = method(t)
    assert np.ptp(expected) > 0 or name == "joint"
    for hold in HOLDERS.values():
        assert_allclose(method(hold(t.copy())), expected, rtol=1e-12)
    assert_array_equal(method(t.reshape(2, 3)), expected.reshape(2, 3))
    assert method(t[:0]).shape == (0,)
    assert_array_equal(np.isnan(method(np.array([np.nan, np.inf, -np.inf]))), [True, False, False])
