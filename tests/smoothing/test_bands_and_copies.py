from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

TUNED = {
    "gcv": es.smoothing_spline,
    "loo": partial(es.smoothing_spline, criterion="loo"),
    "reml": partial(es.smoothing_spline, criterion="reml"),
    "knots": partial(es.regression_spline, knots=np.linspace(0, 1, 40), lam=None),
    "series": es.smoothing.series_estimator,
}


@pytest.mark.parametrize("fit", TUNED.values(), ids=TUNED)
def test_copies_of_rows_are_smoothed_as_weights_are(rng, fit):
    x = rng.random(30)
    y = rng.normal(np.sin(6 * x), 0.3)
    for counts in (np.full(30, 2), rng.integers(1, 5, 30)):
        rows = rng.permutation(np.arange(30).repeat(counts))
        assert_allclose(fit(x[rows], y[rows])(x), fit(x, y, weights=counts)(x), atol=1e-6)


@pytest.mark.parametrize(
    "fit",
    [
        partial(es.regression_spline, knots=0, degree=1),
        partial(es.smoothing.series_estimator, basis="legendre", n_terms=2),
    ],
)
def test_a_line_has_students_band(fit):
    x, y = np.arange(6), [1, 3, 2, 5, 4, 6]
    line = stats.linregress(x, y)
    width = stats.t(4).ppf(0.975) * line.intercept_stderr
    assert_allclose(fit(x, y).confidence_band(0), line.intercept + np.array([-width, width]))
