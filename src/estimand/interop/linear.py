"""Generalized linear models and quantile regression as scikit-learn estimators."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.typing import Array, Data, Floats
from estimand.families import Binomial, Family, Link, as_family, as_link
from estimand.interop.inputs import Estimator
from estimand.interop.solvers import Linear, Problem

_BINARY_LINKS = ("logit", "probit", "cloglog")


def _finite_fit(
    method: Callable[[Problem, float], Linear | None], problem: Problem, penalty: Any
) -> tuple[Linear, float]:
    """The fit, and the penalty that it took."""
    if not 0 <= (penalty := checks.number("penalty", penalty)) < np.inf:
        raise ValueError(f"penalty must be finite and at least 0, not {penalty}")
    found = method(problem, penalty)
    if found is None and penalty == 0 and (found := method(problem, penalty := 1.0)):
        warn(
            "the likelihood has no finite maximum, as when the features separate the classes or "
            "a group has only zero counts, so the fit has penalty=1; set a penalty to choose it"
        )
    if found is None:
        raise ConvergenceError(
            "no finite fit was found, even with a penalty; y may lie wholly at an end of its range"
        )
    return found, penalty


class GLMRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """A generalized linear model that minimises ``deviance + penalty * sum(b**2)``.

    Collinear features share their effect, as in `LinearRegression`. If no finite estimate exists,
    it warns and fits with ``penalty=1``. For standard errors and tests, use `estimand.glm`.

    Parameters
    ----------
    family : str or Family
        As for `estimand.glm`.
    link : str or Link, optional
        By default the logarithm for a family with a positive mean, and otherwise the family's own.
    penalty : float
        The weight of the ridge penalty. The intercept is free.
    standardize : bool
        Whether b is per standard deviation of its feature, so that units do not matter.
    fit_intercept : bool
    workers : int, optional
        The number of threads; by default all.

    Attributes
    ----------
    coef_ : ndarray
        In the units of X. A text or categorical column of a data frame has one for each level.
    coef_names_ : list of str
    intercept_ : float
    family_, link_, penalty_
        Those of the fit, with any theta that was estimated.

    Examples
    --------
    >>> X, y = np.arange(6)[:, None], [1, 3, 2, 5, 4, 6]
    >>> es.interop.GLMRegressor("poisson").fit(X, y).coef_.round(4)
    array([0.2637])
    """

    def __init__(
        self,
        family: Family | str = "gaussian",
        *,
        link: Link | str | None = None,
        penalty: float = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        workers: int | None = None,
    ) -> None:
        self.family, self.link, self.penalty = family, link, penalty
        self.standardize, self.fit_intercept, self.workers = standardize, fit_intercept, workers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        name = getattr(self.family, "name", self.family)
        tags.target_tags.positive_only = str(name).lower() != "gaussian"
        return tags

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. A weight multiplies its row's deviance."""
        family = as_family(self.family)
        usual = "log" if tuple(family.mean_range) == (0, np.inf) else family.default_link
        link = as_link(usual if self.link is None else self.link)
        X, y, weights = self._training_data(X, y, sample_weight)
        y = checks.floats("y", y)
        found, self.penalty_ = _finite_fit(
            lambda problem, penalty: problem.glm(y, family, link, penalty),
            Problem(X, weights, bool(self.fit_intercept), self.standardize, self.workers),
            self.penalty,
        )
        self.intercept_, self.coef_ = float(found.intercepts[0]), found.slopes[0]
        self.family_, self.link_ = found.family or family, link
        return self

    def predict(self, X: Data) -> Floats:
        """The mean of each row."""
        eta = self._new_rows(X) @ self.coef_ + self.intercept_
        return np.asarray(self.link_.inverse(eta))

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The share of the deviance that is explained; R² for the Gaussian family."""
        means, y = self.predict(X), column_or_1d(y, dtype=np.float64)
        check_consistent_length(means, y, sample_weight)
        self.family_.check_response(y)
        left, null = (
            np.average(self.family_.unit_deviance(y, fit), weights=sample_weight)
            for fit in (means, np.average(y, weights=sample_weight))
        )
        # A constant y is scored as in `r2_score`.
        return float(1 - left / null if null else left == 0)


class GLMClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Logistic regression, multinomial for more than two classes; or a probit or cloglog model.

    It minimises ``deviance + penalty * sum(b**2)``. That is `LogisticRegression` with
    ``C = 1 / penalty`` after a `StandardScaler`, and is finite for separated or collinear data.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}
        Only the logit takes more than two classes.
    penalty : float
        With 0 it is maximum likelihood; if that does not exist, it warns and takes 1.
    standardize, fit_intercept, workers
        As for `GLMRegressor`.
    class_weight : dict or "balanced", optional
        Multipliers of the weights, by class.

    Attributes
    ----------
    classes_ : ndarray
        Those that have weight.
    coef_, intercept_ : ndarray
        A row for each class, or a single one for the second of two.
    coef_names_, penalty_
        As for `GLMRegressor`.

    Examples
    --------
    >>> model = es.interop.GLMClassifier().fit(np.arange(6)[:, None], list("aabbcc"))
    >>> model.predict([[0], [2.5], [9]]).tolist()
    ['a', 'b', 'c']
    """

    def __init__(
        self,
        link: str = "logit",
        *,
        penalty: float = 1.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        class_weight: Any = None,
        workers: int | None = None,
    ) -> None:
        self.link, self.penalty, self.standardize = link, penalty, standardize
        self.fit_intercept, self.class_weight, self.workers = fit_intercept, class_weight, workers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = str(self.link).lower() == "logit"
        return tags

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. A weight multiplies its row's deviance."""
        link = as_link(checks.option("link", self.link, _BINARY_LINKS))
        X, y, weights = self._training_data(X, y, sample_weight)
        classes = np.unique(y)
        # The distinct labels tell their type as well as all do, in a fraction of the time.
        check_classification_targets(classes.repeat(2) if 2 * len(classes) < len(y) else y)
        codes = np.asarray(classes.searchsorted(y) if len(classes) > 2 else y == classes[-1], int)
        if len(classes) < 2:
            raise ValueError(f"y must have at least 2 classes, but has one class, {classes[0]}")
        if len(classes) > 2 and link.name != "logit":
            raise ValueError(
                f"Only binary classification is supported. The {link.name} link has no form for "
                f"{len(classes)} classes; use link='logit', or wrap it in OneVsRestClassifier"
            )
        problem = Problem(X, weights, bool(self.fit_intercept), self.standardize, self.workers)
        if self.class_weight is not None:
            factors = self._class_weights(classes, y, np.bincount(codes, weights))
            problem = problem._replace(emphasis=factors[codes])

        def method(problem: Problem, penalty: float) -> Linear | None:
            if len(classes) > 2:
                return problem.multinomial(codes, penalty)
            return problem.glm(codes.astype(float), Binomial(), link, penalty)

        found, self.penalty_ = _finite_fit(method, problem, self.penalty)
        self.classes_, self.link_ = classes, link
        self.intercept_, self.coef_ = found.intercepts, found.slopes
        return self

    def _class_weights(self, classes: Array, y: Array, totals: Array) -> Floats:
        if isinstance(self.class_weight, str):
            checks.option("class_weight", self.class_weight, ("balanced",))
            return np.asarray(totals.mean() / totals)
        factors: Floats = compute_class_weight(self.class_weight, classes=classes, y=y)
        valid = (factors > 0) & (factors < np.inf)
        checks.require(valid, "class_weight", factors, "it must be positive and finite")
        return factors

    def _predictors(self, X: Data) -> Floats:
        return np.asarray(self._new_rows(X) @ self.coef_.T + self.intercept_)

    def decision_function(self, X: Data) -> Floats:
        """The linear predictors. For two classes there is one, less its value at even odds."""
        eta = self._predictors(X)
        return eta if len(self.classes_) > 2 else eta[:, 0] - self.link_(0.5)

    def predict(self, X: Data) -> Array:
        """The most probable class of each row."""
        scores = self.decision_function(X)
        codes = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)
        return np.asarray(self.classes_[codes])

    def predict_proba(self, X: Data) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        eta = self._predictors(X)
        if len(self.classes_) > 2:
            return np.asarray(softmax(eta, axis=1))
        # One minus a probability near 1 would lose the other's digits.
        first = np.exp(-np.exp(eta.clip(max=700))) if self.link_.name == "cloglog" else None
        first = self.link_.inverse(-eta) if first is None else first
        return np.hstack([first, self.link_.inverse(eta)])

    def predict_log_proba(self, X: Data) -> Floats:
        """The logarithm of `predict_proba`."""
        eta = self._predictors(X)
        if self.link_.name != "logit":
            with np.errstate(divide="ignore"):
                return np.log(self.predict_proba(X))
        return np.asarray(log_softmax(eta if eta.shape[1] > 1 else eta * [0, 1], axis=1))


class QuantileRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Linear quantile regression, solved exactly and without a penalty.

    Collinear features share their effect. For standard errors, use `estimand.quantile_regression`.

    Parameters
    ----------
    quantile : float
        Between 0 and 1; by default the median.
    fit_intercept, workers
        As for `GLMRegressor`.

    Attributes
    ----------
    coef_, coef_names_, intercept_
        As for `GLMRegressor`.

    Examples
    --------
    >>> X, y = np.arange(6)[:, None], [0, 1, 2, 3, 4, 50]
    >>> es.interop.QuantileRegressor().fit(X, y).predict([[10]]).round(9)
    array([10.])
    """

    def __init__(
        self, quantile: float = 0.5, *, fit_intercept: bool = True, workers: int | None = None
    ) -> None:
        self.quantile, self.fit_intercept, self.workers = quantile, fit_intercept, workers

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit the model. A weight multiplies its row's loss."""
        if not 0 < (q := checks.number("quantile", self.quantile)) < 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1, not {q}")
        X, y, weights = self._training_data(X, y, sample_weight)
        found = Problem(X, weights, bool(self.fit_intercept), True, self.workers).quantile(y, q)
        self.intercept_, self.coef_ = float(found.intercepts[0]), found.slopes[0]
        return self

    def predict(self, X: Data) -> Floats:
        """The conditional quantile of each row."""
        return np.asarray(self._new_rows(X) @ self.coef_ + self.intercept_)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The share of the check loss that is explained. R² would favour fits of the mean."""
        options = {"sample_weight": sample_weight, "alpha": self.quantile}
        return float(d2_pinball_score(y, self.predict(X), **options))
