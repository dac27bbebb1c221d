"""A user's nonlinear model bound to its x, and the responses that it is fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Flags, Floats
from estimand.families import Family, Gaussian, Identity, Link
from estimand.regression.curve_solver import CurveSolver, Jacobian, Terms
from estimand.regression.data import POLICIES
from estimand.regression.losses import Loss
from estimand.regression.residual_fit import checksum


def read_x(x: Data) -> Data:
    """A float array that a model cannot change; a data frame or dict is passed as it is."""
    if isinstance(x, dict) or hasattr(x, "columns"):
        return x
    array = checks.floats("x", x).view()
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class Curve:
    """``model(x, b)`` as a function of b."""

    model: Callable[..., Any]
    derivatives: Callable[..., Any] | None
    x: Data
    n_rows: int | None

    @classmethod
    def at(cls, model: Callable[..., Any], derivatives: Any, x: Data) -> "Curve":
        x = read_x(x)
        return cls(model, derivatives, np.atleast_1d(x) if isinstance(x, np.ndarray) else x, None)

    def __call__(self, coef: Floats) -> Floats:
        # A new array, since a model may return the same buffer each time.
        values = self.model(self.x, coef.copy())
        values = checks.reals("the model's value", values).astype(float)
        if values.shape == (self.n_rows,):
            return values
        n = len(self.x) if self.n_rows is None and not values.ndim else self.n_rows or len(values)
        if values.shape not in ((), (n,), (n, 1)):
            raise ValueError(f"model must return {n} values, one for each row, not {values.shape}")
        return np.broadcast_to(values.reshape(-1), n).copy()

    def given_jacobian(self, coef: Floats) -> Floats:
        matrix = checks.floats("jacobian", self.derivatives(self.x, coef.copy()))  # type: ignore[misc]
        if matrix.shape != (self.n_rows or len(matrix), len(coef)):
            raise ValueError(
                f"jacobian must return one column for each parameter, not {matrix.shape}"
            )
        return matrix

    def jacobian(self, coef: Floats, values: Floats) -> Floats:
        if self.derivatives is not None:
            return self.given_jacobian(coef)
        with np.errstate(all="ignore"):
            return Jacobian(self, coef)(coef, values)

    def holding(self, j: int, value: float) -> "Curve":
        """The curve of the other parameters, with parameter j fixed."""

        def model(x: Data, rest: Floats) -> Any:
            return self.model(x, np.insert(rest, j, value))

        def derivatives(x: Data, rest: Floats) -> Floats:
            return np.delete(self.given_jacobian(np.insert(rest, j, value)), j, axis=1)

        return Curve(model, self.derivatives and derivatives, self.x, self.n_rows)


class CurveData:
    def __init__(self, x: Data, y: Data, weights: Data, family: Family, nan_policy: str) -> None:
        nan_policy = checks.option("nan_policy", nan_policy, POLICIES)
        given = {"y": y} | ({} if weights is None else {"weights": weights})
        arrays = {name: checks.vector(name, checks.floats(name, v)) for name, v in given.items()}
        masks, self.x = [checks.mask_of(values) for values in given.values()], read_x(x)
        by_rows = np.shape(self.x)[:1] == arrays["y"].shape
        if by_rows and isinstance(self.x, np.ndarray):
            arrays["x"] = self.x
            masks.append(checks.mask_of(x))
        self.kept: Flags | None = checks.kept_rows(arrays, masks, nan_policy)
        if self.kept is not None:
            if "x" not in arrays:
                raise ValueError("to omit rows, x must be an array with a row for each response")
            arrays = {name: values[self.kept] for name, values in arrays.items()}
            self.x = read_x(arrays["x"])
        self.y = checks.contiguous(arrays["y"])
        if not len(self.y):
            raise ValueError("there are no observations")
        family.check_response(self.y)
        self.weights = arrays.get("weights", np.ones(len(self.y)))
        self.is_weighted = weights is not None
        checks.weights("weights", self.weights)
        self._checksum = checksum(self.y, self.weights)

    def is_unchanged(self) -> bool:
        return checksum(self.y, self.weights) == self._checksum

    def loss_terms(self, loss: Loss, scale: float, values: Floats) -> tuple[Floats, ...]:
        roots = np.sqrt(self.weights)
        deviance, score, positive, curvature = loss.terms(roots * (self.y - values), scale)
        return deviance, roots * score, self.weights * positive, self.weights * curvature

    def terms(self, family: Family, link: Link, loss: Loss | None, scale: float) -> Terms:
        def of_family(values: Floats) -> tuple[Floats, Floats, Floats]:
            terms = family.row_terms(link, self.y, values)
            rows = np.array([terms.deviance, terms.score, terms.expected])
            deviance, score, information = np.where(self.weights > 0, rows, 0) * self.weights
            return deviance, score, information

        def of_loss(values: Floats) -> tuple[Floats, Floats, Floats]:
            deviance, score, positive, _ = self.loss_terms(loss, scale, values)  # type: ignore[arg-type]
            return deviance, score, positive

        def of_squares(values: Floats) -> tuple[Floats, Floats, Floats]:
            residuals = self.y - values
            scores = self.weights * residuals
            return scores * residuals, scores, self.weights

        if loss is not None:
            return of_loss
        return of_squares if (family, link) == (Gaussian(), Identity()) else of_family

    def solver(
        self, curve: Curve, family: Family, link: Link, loss: Loss | None, scale: float
    ) -> CurveSolver:
        derivatives = None if curve.derivatives is None else curve.given_jacobian
        terms, roots = self.terms(family, link, loss, scale), np.sqrt(self.weights)
        is_long = len(self.y) > 2000
        if loss is not None or (family, link) != (Gaussian(), Identity()):
            return CurveSolver(curve, terms, derivatives, is_long=is_long)

        def residuals(values: Floats) -> Floats:
            return roots * (values - self.y) if self.is_weighted else values - self.y

        def slopes(coef: Floats) -> Floats:
            matrix = curve.given_jacobian(coef)
            return matrix * roots[:, None] if self.is_weighted else matrix

        return CurveSolver(
            curve, terms, derivatives, residuals, derivatives and slopes, is_long=is_long
        )
