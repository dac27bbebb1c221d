"""Hypothesis tests, their critical values and their power."""

from estimand.hypotests.distances import KstestResult, cramervonmises, ks_1samp, ks_2samp
from estimand.hypotests.linear_rank import LinearRankResult, linear_rank_test
from estimand.hypotests.means import (
    OneWayResult,
    TtestResult,
    f_oneway,
    ttest_1samp,
    ttest_ind,
    ttest_rel,
)
from estimand.hypotests.rank_tests import RankTestResult, kruskal, mannwhitneyu, wilcoxon
from estimand.hypotests.scores import rank_scores

__all__ = [
    "KstestResult",
    "LinearRankResult",
    "OneWayResult",
    "RankTestResult",
    "TtestResult",
    "cramervonmises",
    "f_oneway",
    "kruskal",
    "ks_1samp",
    "ks_2samp",
    "linear_rank_test",
    "mannwhitneyu",
    "rank_scores",
    "ttest_1samp",
    "ttest_ind",
    "ttest_rel",
    "wilcoxon",
]
