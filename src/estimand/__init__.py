"""Fast, exact mathematical statistics. Use it as ``import estimand as es``."""

from importlib import import_module
from typing import TYPE_CHECKING

from estimand._core.config import get_include, show_config
from estimand._core.errors import ConvergenceError, EstimandWarning
from estimand._core.results import Interval, Table

if TYPE_CHECKING:
    from estimand import (
        bayes,
        bounds,
        empirical,
        estimation,
        families,
        hypotests,
        interop,
        plotting,
        regression,
        resampling,
        sampling,
        simulation,
        smoothing,
    )
    from estimand.bayes import glm_posterior
    from estimand.bounds import finite_sample_interval, weighted_chi2
    from estimand.empirical import ecdf, kaplan_meier, order_statistics, quantile, rankdata
    from estimand.estimation import gaussian_mixture
    from estimand.hypotests import (
        cramervonmises,
        f_oneway,
        kruskal,
        ks_1samp,
        ks_2samp,
        mannwhitneyu,
        ttest_1samp,
        ttest_ind,
        ttest_rel,
        wilcoxon,
    )
    from estimand.plotting import plot
    from estimand.regression import glm, lm, nonlinear_least_squares, quantile_regression, ridge
    from estimand.resampling import bootstrap, jackknife, monte_carlo_test, permutation_test
    from estimand.sampling import accept_reject, ess, metropolis_hastings, rhat
    from estimand.simulation import simulate
    from estimand.smoothing import regression_spline, smoothing_spline

__all__ = [
    "ConvergenceError",
    "EstimandWarning",
    "Interval",
    "Table",
    "accept_reject",
    "bayes",
    "bootstrap",
    "bounds",
    "cramervonmises",
    "ecdf",
    "empirical",
    "ess",
    "estimation",
    "f_oneway",
    "families",
    "finite_sample_interval",
    "gaussian_mixture",
    "get_include",
    "glm",
    "glm_posterior",
    "hypotests",
    "interop",
    "jackknife",
    "kaplan_meier",
    "kruskal",
    "ks_1samp",
    "ks_2samp",
    "lm",
    "mannwhitneyu",
    "metropolis_hastings",
    "monte_carlo_test",
    "nonlinear_least_squares",
    "order_statistics",
    "permutation_test",
    "plot",
    "plotting",
    "quantile",
    "quantile_regression",
    "rankdata",
    "regression",
    "regression_spline",
    "resampling",
    "rhat",
    "ridge",
    "sampling",
    "show_config",
    "simulate",
    "simulation",
    "smoothing",
    "smoothing_spline",
    "ttest_1samp",
    "ttest_ind",
    "ttest_rel",
    "weighted_chi2",
    "wilcoxon",
]

# Subjects load on first use, so that a quantile does not wait for SciPy to import.
_SUBJECTS = {
    "bayes": ["glm_posterior"],
    "empirical": ["ecdf", "kaplan_meier", "order_statistics", "quantile", "rankdata"],
    "bounds": ["finite_sample_interval", "weighted_chi2"],
    "estimation": ["gaussian_mixture"],
    "families": [],
    "hypotests": [
        "cramervonmises",
        "f_oneway",
        "kruskal",
        "ks_1samp",
        "ks_2samp",
        "mannwhitneyu",
        "ttest_1samp",
        "ttest_ind",
        "ttest_rel",
        "wilcoxon",
    ],
    "interop": [],
    "plotting": ["plot"],
    "regression": ["glm", "lm", "nonlinear_least_squares", "quantile_regression", "ridge"],
    "resampling": ["bootstrap", "jackknife", "monte_carlo_test", "permutation_test"],
    "sampling": ["accept_reject", "ess", "metropolis_hastings", "rhat"],
    "simulation": ["simulate"],
    "smoothing": ["regression_spline", "smoothing_spline"],
}

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("estimand")
        for subject, names in _SUBJECTS.items():
            if name == subject or name in names:
                package = import_module(f"estimand.{subject}")
                globals()[name] = package if name == subject else getattr(package, name)
                return globals()[name]
        raise AttributeError(f"module 'estimand' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
