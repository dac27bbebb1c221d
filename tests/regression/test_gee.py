import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import estimand as es
from estimand.regression import gee

FIXED = 0.4 ** np.abs(np.subtract.outer(range(4), range(4))) ** 0.5


@pytest.fixture
def visits(rng):
    """Up to four visits of each subject, with gaps, in no order."""
    frame = pd.DataFrame({"id": np.repeat(range(80), 4), "t": np.tile(range(4), 80)})
    frame["x"] = rng.normal(size=320)
    frame["y"] = rng.poisson(np.exp(0.5 + 0.3 * frame.x + np.repeat(rng.normal(0, 0.5, 80), 4)))
    return frame.sample(frac=0.8, random_state=rng).reset_index(drop=True)


def test_textbook_values():
    y = [1, 2, 4, 0, 3, 1, 3, 5, 6, 2, 2, 5]
    fit = gee([0, 1, 2] * 4, y, subject=np.repeat(range(4), 3), family="poisson")
    assert_allclose([*fit.coef, fit.correlation], [0.522950, 0.455227, 0.584991], atol=1e-6)
    assert_allclose(fit.se, [0.279012, 0.074002], atol=1e-6)


def test_exchangeable_matches_statsmodels(visits):
    fit = gee("y ~ x + t", data=visits, subject="id", family="poisson")
    model = sm.GEE.from_formula(
        "y ~ x + t",
        "id",
        visits,
        family=sm.families.Poisson(),
        cov_struct=sm.cov_struct.Exchangeable(),
    )
    peer = model.fit(ctol=1e-12, scale="X2")
    assert_allclose(
        [fit.coef, fit.se, fit.pvalues], [peer.params, peer.bse, peer.pvalues], rtol=1e-7
    )
    assert_allclose(fit.model_cov, peer.cov_naive, rtol=1e-7)


@pytest.mark.parametrize("structure", ["independent", "AR1", "unstructured", FIXED])
@pytest.mark.parametrize("link", ["log", "sqrt"])
def test_the_equations_hold_subject_by_subject(structure, link, visits):
    weights = 1.0 + visits.t.to_numpy() % 2
    options = {"subject": visits.id, "time": 7 * visits.t + 3, "correlation": structure}
    fit = gee(visits.x, visits.y, family="poisson", link=link, weights=weights, **options)
    mean, t = fit.fitted, visits.t.to_numpy()
    spread = np.sqrt(mean / weights)
    slopes = (mean if link == "log" else 2 * np.sqrt(mean)) / spread
    design, residuals = (
        slopes[:, None] * np.c_[mean**0, visits.x],
        (visits.y - mean).to_numpy() / spread,
    )
    dispersion = residuals @ residuals / (len(t) - 2)
    table = visits.assign(e=residuals).pivot(index="id", columns="t", values="e").to_numpy()
    products = table[:, :, None] * table[:, None, :]

    def moment(values, axis=None):
        return np.nansum(values, axis) / dispersion / ((values == values).sum(axis) - 2)

    if structure is FIXED:
        R = FIXED
    elif structure == "AR1":
        assert_allclose(fit.correlation, moment(np.diagonal(products, 1, 1, 2)))
        R = fit.correlation ** np.abs(np.subtract.outer(range(4), range(4)))
    elif structure == "unstructured":
        R = np.where(np.eye(4), 1, moment(products, 0))
        assert_allclose(fit.correlation, R)
    else:
        R = np.eye(4)
    scores, information = [], 0
    for rows in visits.groupby("id").indices.values():
        weighted = np.linalg.solve(R[np.ix_(t[rows], t[rows])], design[rows])
        scores.append(residuals[rows] @ weighted)
        information += design[rows].T @ weighted
    influence = scores @ np.linalg.inv(information)
    assert_allclose(influence.sum(axis=0), 0, atol=1e-10)
    assert_allclose(
        [fit.cov, fit.model_cov], [influence.T @ influence, dispersion * np.linalg.inv(information)]
    )


def test_a_missing_visit_leaves_a_gap(rng):
    x, y = rng.normal(size=(2, 120))
    subject, time = np.repeat(range(30), 4), np.tile(range(4), 30)
    y[1::8] = np.nan
    options = {"family": "gaussian", "correlation": "ar1", "nan_policy": "omit", "subject": subject}
    expected = gee(x, y, time=time, **options)
    assert_allclose(gee(x, y, **options).coef, expected.coef)
    assert_allclose(gee(x, [y, 2 * y], **options).se, [expected.se, 2 * expected.se])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"time": [0, 0, 1] * 4}, ValueError, "rows 0 and 1 have the same subject and time"),
        ({"time": [0, 0.5, 1] * 4, "correlation": "ar1"}, ValueError, "whole numbers"),
        ({"correlation": np.eye(2)}, ValueError, "must be 3 by 3"),
        ({"correlation": np.ones((3, 3))}, ValueError, "positive definite"),
        ({"subject": range(12)}, es.ConvergenceError, "0 pairs within subjects"),
        ({"y": np.repeat([1, 2, 5, 9], 3)}, es.ConvergenceError, "not positive definite"),
        ({"y": [0, 0, 3] * 4}, es.ConvergenceError, "separated"),
    ],
)
def test_failures(options, error, message):
    y = [1, 2, 4, 0, 3, 1, 3, 5, 6, 2, 2, 5]
    with pytest.raises(error, match=message):
        gee(
            [0, 1, 2] * 4,
            **{"y": y, "subject": np.repeat(range(4), 3), "family": "poisson"} | options,
        )
