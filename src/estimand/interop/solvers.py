"""Coefficients that are always finite, as scikit-learn's users expect them to be."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Floats, Indices
from estimand.families import Family, Gaussian, Identity, Link, NegativeBinomial
from estimand.interop import conjugate
from estimand.interop.inputs import Matrix, column_units
from estimand.regression.conditioning import NullSpace
from estimand.regression.data import prepare
from estimand.regression.estimate import Status
from estimand.regression.from_vertex import least_check_loss
from estimand.regression.irls import Model
from estimand.regression.negative_binomial import solve_with_theta
from estimand.regression.rescue import conditioned
from estimand.regression.solving import solve

# The most columns for which a Gram matrix is formed: with a penalty or more columns than rows, and
# otherwise, where iterations can be slow.
_WIDEST_PENALISED, _WIDEST = 500, 5000


class Linear(NamedTuple):
    """An intercept and a row of slopes for each linear predictor."""

    intercepts: Floats
    slopes: Floats
    family: Family | None = None


class Problem(NamedTuple):
    """Checked columns, whose rows all have positive weight. A method gives None where its
    likelihood has no finite maximum."""

    X: Matrix
    weights: Floats | None
    intercept: bool
    standardize: bool
    workers: int | None
    # Multipliers of the weights that play no part in the columns' units.
    emphasis: Floats | None = None

    def _units(self) -> Floats:
        if not self.standardize:
            return np.ones(self.X.shape[1])
        return column_units(self.X, self.weights, self.intercept, self.workers)

    def _row_weights(self) -> Floats:
        weights = np.ones(self.X.shape[0]) if self.weights is None else self.weights
        return weights if self.emphasis is None else weights * self.emphasis

    def _model(self, y: Floats, family: Family, link: Link, penalty: float) -> Model:
        data = prepare(
            self.X,
            y,
            weights=self.weights if self.emphasis is None else self._row_weights(),
            intercept=self.intercept,
            family=family,
            nan_policy="raise",
            workers=self.workers,
        )
        if not penalty:
            return Model(data, family, link, None, False)
        diagonal = np.zeros(data.design.size)
        diagonal[data.encoding.reported[self.intercept :]] = penalty * self._units() ** 2
        return Model(data, family, link, np.diag(diagonal), False)

    def _shortest(self, model: Model, raw: Floats, aliased: NullSpace | None) -> Linear:
        """Of the coefficients that fit alike, those with the least sum of squared slopes."""
        order = model.data.encoding.reported
        coef = raw[order]
        if aliased:
            free, units = aliased.vectors[order], np.r_[[0] * self.intercept, self._units()]
            free = free / np.linalg.norm(units[:, None] * free, axis=0)
            coef = coef - free @ np.linalg.lstsq(units[:, None] * free, units * coef)[0]
        return Linear(coef[:1] * self.intercept, coef[None, self.intercept :], model.family)

    def _iterate(
        self, likelihood: Callable[[Floats], conjugate.Terms], start: Floats, penalty: float
    ) -> Linear | None:
        ridge, weights = penalty * self._units() ** 2, self._row_weights()
        found = conjugate.maximise(
            likelihood, self.X, weights, start, ridge, self.intercept, self.workers
        )
        return None if found is None else Linear(*found)

    def glm(self, y: Floats, family: Family, link: Link, penalty: float) -> Linear | None:
        unknown_theta = isinstance(family, NegativeBinomial) and family.theta is None
        n, p = self.X.shape
        if p > (_WIDEST_PENALISED if penalty or p > n else _WIDEST) and not unknown_theta:
            family.check_response(y := checks.contiguous(y))
            weights = self._row_weights()
            if not np.isfinite(start := link(np.average(y, weights=weights))):
                return None
            likelihood = conjugate.generalized(family, link, y, weights)
            found = self._iterate(likelihood, np.array([start]), penalty)
            return found and found._replace(family=family)
        self._require_narrow("estimating theta")
        model = self._model(y, family, link, penalty)
        if unknown_theta:
            solution, (theta, _) = solve_with_theta(model)
        else:
            solution = solve(model, linear=(family, link) == (Gaussian(), Identity()))
        estimate = solution.estimates[0]
        if estimate.status == Status.FAILED:
            raise ConvergenceError(f"the fit failed: {estimate.reason}")
        if estimate.separation is not None:
            return None
        found = self._shortest(model, estimate.basis.to_raw @ estimate.coef, estimate.aliased)
        return found._replace(family=NegativeBinomial(theta)) if unknown_theta else found

    def multinomial(self, codes: Indices, penalty: float) -> Linear | None:
        weights = self._row_weights()
        logs = np.log(np.bincount(codes, weights))
        return self._iterate(conjugate.multinomial(codes, weights), logs - logs.mean(), penalty)

    def quantile(self, y: Floats, q: float) -> Linear:
        self._require_narrow("quantile regression")
        model = self._model(y, Gaussian(), Identity(), 0)
        space, aliased = conditioned(model, model.data.encoding.reported)
        coef = least_check_loss(space, self._row_weights(), q)
        return self._shortest(model, space.basis.to_raw @ coef, aliased)

    def _require_narrow(self, task: str) -> None:
        if self.X.shape[1] > _WIDEST:
            raise ValueError(
                f"X has {self.X.shape[1]} columns, but {task} takes at most {_WIDEST}; select some"
            )
