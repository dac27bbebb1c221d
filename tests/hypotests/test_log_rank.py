import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import survdiff

import estimand as es
from estimand.hypotests import logrank

from support import reference


def test_matches_r():
    aml = next(case for case in reference("r.json")["km"] if case["name"] == "aml")
    time, event, arm = aml["time"], aml["event"], ["maintained"] * 11 + ["not"] * 12
    # From survdiff.
    found = logrank(time, event, arm)
    assert_allclose(
        [found.statistic, *found.expected], [3.39638869898, 10.6893359923, 7.3106640077]
    )
    assert logrank(time, event, arm, weights=(1, 0)).statistic == pytest.approx(2.77927954475)
    thirds = logrank(time, event, np.arange(1, 24) % 3, strata=arm)
    assert (thirds.statistic, thirds.df) == (pytest.approx(1.28333366277), 2)


@pytest.fixture
def trial(rng):
    group = rng.integers(3, size=2000)
    return (rng.exponential(1 + group / 9)).round(1), rng.random(2000) < 0.7, group


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_two_groups_match_scipy(alternative, trial):
    time, event, group = trial
    arms = [
        stats.CensoredData.right_censored(time[rows], ~event[rows])
        for rows in (group == 0, group > 0)
    ]
    found, peer = (
        logrank(time, event, group > 0, alternative=alternative),
        stats.logrank(*arms, alternative),
    )
    assert_allclose([found.z, found.pvalue], [peer.statistic, peer.pvalue], rtol=1e-10)


@pytest.mark.parametrize(
    ("weights", "theirs"), [("logrank", None), ("Gehan", "gb"), ("tarone-ware", "tw")]
)
def test_weights_strata_and_frequencies(weights, theirs, trial, rng):
    strata = rng.integers(5, size=2000)
    found = logrank(*trial, strata=strata, weights=weights)
    assert_allclose([found.statistic, found.pvalue], survdiff(*trial, theirs, strata), rtol=1e-8)
    rows, counts = np.unique(np.column_stack([*trial, strata]), axis=0, return_counts=True)
    counted = logrank(*rows.T[:3], strata=rows[:, 3], weights=weights, frequencies=counts)
    assert counted.statistic == pytest.approx(found.statistic)


def test_degenerate_groups(trial):
    time, event, group = trial
    early = logrank([-1, *time, np.nan], [0, *event, 1], [7, *group, 8], nan_policy="omit")
    assert (early.df, early.groups.tolist()) == (2, [0, 1, 2, 7])
    assert early.statistic == pytest.approx(logrank(*trial).statistic)
    with pytest.warns(es.EstimandWarning, match="no event"):
        assert np.isnan(logrank([1, 2], [0, 0], ["a", "b"]).pvalue)
    with pytest.raises(ValueError, match="at least two groups"):
        logrank([1, 2], [1, 1], [0, 0])
    with pytest.raises(ValueError, match=r"group\[1\] is nan"):
        logrank([1, 2, 3], [1, 1, 1], ["a", None, "b"])
