"""Hypothesis tests, their critical values and their power."""

from estimand.hypotests.chi_square import (
    ChiSquareResult,
    chi_square_test,
    grouped_chi_square_test,
    independence_test,
    mann_wald_cells,
)
from estimand.hypotests.comparisons import Comparisons
from estimand.hypotests.count_tests import CountTestResult, binomial_test, poisson_test
from estimand.hypotests.critical_regions import (
    ExactTest,
    ExactTestResult,
    RandomisedTest,
    ScaleTestResult,
)
from estimand.hypotests.distances import KstestResult, cramervonmises, ks_1samp, ks_2samp
from estimand.hypotests.fitted_distance import GoodnessOfFitResult, goodness_of_fit
from estimand.hypotests.layouts import Anova, anova
from estimand.hypotests.likelihood_ratio import LikelihoodRatioResult, likelihood_ratio_test
from estimand.hypotests.linear import FTest, LinearHypothesis, LinearHypothesisResult, wald_test
from estimand.hypotests.linear_rank import LinearRankResult, linear_rank_test
from estimand.hypotests.log_rank import LogRankResult, logrank
from estimand.hypotests.means import (
    OneWayResult,
    TtestResult,
    f_oneway,
    ttest_1samp,
    ttest_ind,
    ttest_rel,
)
from estimand.hypotests.moments import MomentTestResult, moment_test, smooth_test
from estimand.hypotests.most_powerful import LocallyBestTest, NeymanPearsonTest, WeightedErrors
from estimand.hypotests.normal_theory import TTest, VarianceRatioTest, VarianceTest
from estimand.hypotests.one_parameter import ExponentialFamilyTest, UniformEndpointTest
from estimand.hypotests.rank_tests import RankTestResult, kruskal, mannwhitneyu, wilcoxon
from estimand.hypotests.scores import rank_scores

__all__ = [
    "Anova",
    "ChiSquareResult",
    "Comparisons",
    "CountTestResult",
    "ExactTest",
    "ExactTestResult",
    "ExponentialFamilyTest",
    "FTest",
    "GoodnessOfFitResult",
    "KstestResult",
    "LikelihoodRatioResult",
    "LinearHypothesis",
    "LinearHypothesisResult",
    "LinearRankResult",
    "LocallyBestTest",
    "LogRankResult",
    "MomentTestResult",
    "NeymanPearsonTest",
    "OneWayResult",
    "RandomisedTest",
    "RankTestResult",
    "ScaleTestResult",
    "TTest",
    "TtestResult",
    "UniformEndpointTest",
    "VarianceRatioTest",
    "VarianceTest",
    "WeightedErrors",
    "anova",
    "binomial_test",
    "chi_square_test",
    "cramervonmises",
    "f_oneway",
    "goodness_of_fit",
    "grouped_chi_square_test",
    "independence_test",
    "kruskal",
    "ks_1samp",
    "ks_2samp",
    "likelihood_ratio_test",
    "linear_rank_test",
    "logrank",
    "mann_wald_cells",
    "mannwhitneyu",
    "moment_test",
    "poisson_test",
    "rank_scores",
    "smooth_test",
    "ttest_1samp",
    "ttest_ind",
    "ttest_rel",
    "wald_test",
    "wilcoxon",
]
