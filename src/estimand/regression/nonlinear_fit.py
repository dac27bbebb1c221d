"""The result of fitting a nonlinear mean."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.special import ndtri

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.labels import group_codes
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Values
from estimand.families import Family, Link
from estimand.regression import sandwich
from estimand.regression.base_fit import DATA_CHANGED, through_link
from estimand.regression.coefficients import Coefficients
from estimand.regression.curve import Curve, CurveData
from estimand.regression.curve_solver import whitening
from estimand.regression.design import Design
from estimand.regression.estimate import Status
from estimand.regression.losses import Loss
from estimand.regression.profile_search import profile_end
from estimand.regression.row_state import same_values


@dataclass(frozen=True, repr=False, eq=False)
class NonlinearFit(Coefficients):
    """A fitted nonlinear mean; made by `nonlinear_least_squares` or `nonlinear_glm`.

    It refers to its data without copying them. Pickling leaves the data and `fitted` behind, and
    needs a model function that can be pickled.

    Attributes
    ----------
    family : Family
    link : Link
    loss : Loss or None
    deviance : float
        For least squares, the weighted residual sum of squares, also called `rss`.
    dispersion : float
        Pearson's statistic over `df_resid`, or 1 where the family fixes it; under a loss, the
        square of the scale.
    loglik : float
    n_obs, df_resid, rank : int
    status : Status
        Always "converged": a fit that fails raises `ConvergenceError`.

    Examples
    --------
    >>> fit = es.nonlinear_least_squares(lambda x, b: b[0] ** x, [1, 2, 3], [2, 4.1, 8], [1.5])
    >>> fit.predict([4]).round(2)
    array([16.08])
    """

    family: Family
    link: Link
    loss: Loss | None
    deviance: float
    dispersion: float
    loglik: float
    n_obs: int
    df_resid: int
    rank: int
    status: Status
    _coef: Floats
    _root: Floats  # of the covariance
    _exact: bool
    _model: Callable[..., Any]
    _jacobian: Callable[..., Any] | None
    _data: CurveData | None
    _values: Floats | None

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"_data": None, "_values": None}

    @property
    def names(self) -> list[str]:
        return [f"b[{j}]" for j in range(self.rank)]

    @property
    def coef(self) -> Floats:
        return self._coef

    @property
    def cov(self) -> Floats:
        return self._root @ self._root.T

    @property
    def rss(self) -> float:
        """The `deviance`."""
        return self.deviance

    @property
    def sigma(self) -> float:
        """The root of `dispersion`."""
        return float(np.sqrt(self.dispersion))

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion counts as a parameter."""
        return 2 * (self.rank + self.family.estimates_dispersion) - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        penalty = np.log(self.n_obs) * (self.rank + self.family.estimates_dispersion)
        return float(penalty - 2 * self.loglik)

    @property
    def _wald_df(self) -> Values:
        return self.df_resid if self.family.estimates_dispersion else np.inf

    def _testable(self) -> Values:
        if self._exact:
            warn("the model fits exactly, and no test is possible without residual variance")
        return not self._exact

    @property
    def fitted(self) -> Floats:
        """The fitted mean of each row."""
        if self._values is None:
            raise ValueError("a pickled fit leaves its data behind; use predict(x) for its means")
        return np.asarray(self.link.inverse(self._values))

    def _curve(self) -> Curve:
        if self._data is None or self._values is None:
            raise ValueError("a pickled fit leaves its data behind, and this needs them; fit again")
        curve = Curve(self._model, self._jacobian, self._data.x, len(self._values))
        if not (self._data.is_unchanged() and same_values(curve(self._coef), self._values)):
            raise ValueError(DATA_CHANGED)
        return curve

    def _held(self) -> tuple[Curve, CurveData, Floats]:
        return self._curve(), self._data, self._values  # type: ignore[return-value]

    def residuals(self) -> Floats:
        """The response less the fitted mean."""
        return self._held()[1].y - self.fitted

    def predict(self, x: Data) -> Floats:
        """The fitted mean at new x."""
        return np.asarray(self.link.inverse(Curve.at(self._model, self._jacobian, x)(self._coef)))

    def predict_interval(self, x: Data, *, confidence_level: float = 0.95) -> Interval:
        """Pointwise intervals for the mean, by the delta method."""
        curve = Curve.at(self._model, self._jacobian, x)
        values = curve(self._coef)
        errors = np.linalg.norm(curve.jacobian(self._coef, values) @ self._root, axis=1)
        return through_link(self.link, self._wald_interval(values, errors, confidence_level))

    def robust_cov(self, kind: str | None = None, cluster: Data = None) -> Floats:
        """A sandwich covariance of the linearised model; see `RegressionFit.robust_cov`."""
        curve, data, values = self._held()
        _, scores, information = data.terms(self.family, self.link, self.loss, self.sigma)(values)
        jacobian = curve.jacobian(self._coef, values)
        basis = whitening(jacobian, information)
        design = Design(len(values), False, [(jacobian @ basis)[None]])
        if self.loss is not None:
            information = data.loss_terms(self.loss, self.sigma, values)[3]
        bread = np.linalg.inv(design.gram(information))
        parts = sandwich.Linearisation(design, bread, scores, information, 1.0 * (data.weights > 0))
        groups = None
        if cluster is not None:
            groups = group_codes("cluster", cluster, len(values), data.kept)
        matrix, undefined = sandwich.covariance(parts, self.rank, kind, groups)
        cov = sandwich.blank_undefined(basis @ matrix @ basis.T, bread, undefined, basis)
        return sandwich.blank_vanishing(cov, self.se)

    def _profile_interval(self, confidence_level: float) -> Interval:
        if self.loss is not None:
            return super()._profile_interval(confidence_level)
        curve, data, _ = self._held()
        limit = -ndtri((1 - checks.confidence_level(confidence_level)) / 2)

        def end(j: int, sign: int) -> float:
            trace = {float(self._coef[j]): np.delete(self._coef, j)}

            def excess(value: float) -> float:
                nearest = min(trace, key=lambda known: abs(known - value))
                # A short step follows the profile's tangent; a long one could leave the model.
                tangent = np.delete(self.cov[j] / self.cov[j, j], j)
                start = trace[nearest] + tangent * np.clip(value - nearest, -self.se[j], self.se[j])
                solver = data.solver(curve.holding(j, value), self.family, self.link, None, 1)
                found = solver.solve(start)
                trace[value] = found.coef
                rise = max(found.deviance - self.deviance, 0) if found.deviance < np.inf else np.inf
                return float(np.sqrt(rise / self.dispersion) - limit)

            return profile_end(excess, self._coef[j], -limit, sign * self.se[j], 1e-9 * self.se[j])

        if not (self.se > 0).all():
            return Interval(self.se * np.nan, self.se * np.nan)
        return Interval(*(np.array([end(j, sign) for j in range(self.rank)]) for sign in (-1, 1)))

    def _heading(self) -> tuple[str, list[str]]:
        law = (
            f"{self.family.name} family"
            if self.loss is None
            else f"{type(self.loss).__name__} loss"
        )
        return f"nonlinear regression, {law}", [
            f"deviance {self.deviance:.7g} on {self.df_resid} degrees of freedom, "
            f"dispersion {self.dispersion:.6g}"
        ]

    def __repr__(self) -> str:
        return f"NonlinearFit({self._heading()[0]}; {self.rank} coefficients, {self.status})"
