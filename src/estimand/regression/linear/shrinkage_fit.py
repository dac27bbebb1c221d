"""The result of applying a filter, with its risk and confidence set."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator

from estimand._core import checks
from estimand._core.algebra import gram_root
from estimand._core.results import Table, Tabular
from estimand._core.typing import Data, Floats, Values
from estimand.bounds.noise import Noise, conditions_of
from estimand.bounds.quadratic import quadratic_form
from estimand.regression.estimate import Status
from estimand.regression.linear import algebra, risk
from estimand.regression.linear.filtering import Filtered
from estimand.regression.linear.filters import Tikhonov
from estimand.regression.linear.risk import Risk, Truth
from estimand.regression.linear.sets import ConfidenceSet, TrueNoise, critical_value
from estimand.regression.prediction import NewRows


@dataclass(frozen=True, eq=False, repr=False)
class ShrinkageFit(Tabular):
    """A filtered least-squares fit, or a batch of them; made by `ridge` and `Spectrum.fit`.

    The covariance, risk and confidence set take the filter's parameter as fixed, also where the
    data chose it. In a batch every attribute gains the leading axes, and ``fit[i]`` is one fit.

    Attributes
    ----------
    criterion : str or None
        What chose the parameter; None if it was given.
    batch_shape : tuple of int

    Examples
    --------
    >>> es.ridge(range(6), [1, 3, 2, 5, 4, 6], [1, 10]).path.round(3)
    array([[1.405, 0.838],
           [2.091, 0.564]])
    """

    criterion: str | None
    batch_shape: tuple[int, ...]
    # One for responses that share a design; otherwise for each fit its own, or why it failed.
    _parts: list[Filtered | str]
    _known_sigma: float | None
    _has_offset: bool = False

    @property
    def _first(self) -> Filtered:
        return next(part for part in self._parts if not isinstance(part, str))

    @property
    def status(self) -> Values:
        """Either "converged" or, for a design of a batch whose results are NaN, "failed"."""
        if not self.batch_shape:
            return Status.CONVERGED
        failed = np.resize([isinstance(part, str) for part in self._parts], self.batch_shape)
        return np.where(failed, Status.FAILED.value, Status.CONVERGED.value)

    def _gather(self, of: Callable[[Filtered], Floats]) -> Values:
        values = [of(part) for part in self._parts if not isinstance(part, str)]
        if any(value.shape != values[0].shape for value in values):
            raise ValueError("this differs in length among the fits; index the batch first")
        joined = np.concatenate(values)
        if len(values) < len(self._parts):
            found, joined = joined, np.full((len(self._parts), *joined.shape[1:]), np.nan)
            joined[np.ravel(self.status) == Status.CONVERGED] = found
        if self.batch_shape:
            return joined.reshape(self.batch_shape + joined.shape[1:])
        return joined[0] if joined.ndim > 1 else joined.item()

    def __getitem__(self, index: int | tuple[int, ...]) -> "ShrinkageFit":
        if not self.batch_shape:
            raise TypeError("a single fit cannot be indexed")
        flat = np.arange(math.prod(self.batch_shape)).reshape(self.batch_shape)[index]
        if flat.ndim:
            raise IndexError(f"give one index for each of the batch's axes, {self.batch_shape}")
        part = self._parts[flat] if len(self._parts) > 1 else self._first.pick(int(flat))
        if isinstance(part, str):
            raise ValueError(f"that fit failed: {part}")
        return replace(self, batch_shape=(), _parts=[part])

    def _single(self) -> Filtered:
        if self.batch_shape:
            raise ValueError("this is for a single fit; index the batch first")
        return self._first

    @property
    def names(self) -> list[str]:
        """A label for each coefficient."""
        return self._first.problem.names

    @cached_property
    def coef(self) -> Floats:
        """The intercept, if any, then the columns in order; in an inverse problem, the signal."""
        return np.asarray(self._gather(lambda p: p.problem.presentation.raw(p.shifted(p.working))))

    @property
    def parameter(self) -> Values:
        """The filter's parameter, given or chosen."""
        return self._gather(lambda part: part.parameters)

    @property
    def lam(self) -> Values:
        """The `parameter` of a ridge or Tikhonov fit."""
        if not isinstance(self._first.filter, Tikhonov):
            raise AttributeError("only a Tikhonov filter has a lam; see parameter")
        return self.parameter

    @property
    def grid(self) -> Floats:
        """The parameters that were tried."""
        return np.asarray(self._gather(lambda part: part.grids))

    @property
    def scores(self) -> Floats:
        """The criterion along the `grid`; NaN if the parameter was given as a single number."""
        return np.asarray(self._gather(lambda part: part.scores))

    @property
    def path(self) -> Floats:
        """A row of coefficients for each parameter of the `grid`."""

        def of(part: Filtered) -> Floats:
            factors = part.problem.factors
            paths = [
                factors.working(risk.shrinkage(factors, part.filter, grid)[0] * scores)
                for grid, scores in zip(part.grids, factors.scores[part.responses], strict=True)
            ]
            return part.problem.presentation.raw(part.shifted(np.array(paths)))

        return np.asarray(self._gather(of))

    @property
    def filter_weights(self) -> Floats:
        """The weight on each eigenvalue."""
        return np.asarray(self._gather(lambda p: p.shrinkage[0][:, p.problem.factors.n_free :]))

    @property
    def edf(self) -> Values:
        """The effective dimension: the trace of the smoother, in which an intercept counts 1."""
        return self._gather(lambda part: part.shrinkage[0].sum(axis=1))

    @property
    def rss(self) -> Values:
        """The weighted residual sum of squares."""
        return self._gather(Filtered.squares)

    def _variances(self, part: Filtered) -> Floats:
        known = self._known_sigma
        return part.variances() if known is None else np.full(len(part.responses), known**2)

    @property
    def sigma(self) -> Values:
        """The scale of the errors: as given, or else from the residuals of least squares.

        If those have under 30 degrees of freedom, and under n / 2, it is from the fit's own
        residuals, whose bias makes it larger.
        """
        return self._gather(lambda part: np.sqrt(self._variances(part)))

    @cached_property
    def cov(self) -> Floats:
        """The sampling covariance of `coef`, about its biased mean."""

        def of(part: Filtered) -> Floats:
            spread = part.shrinkage[0] * np.sqrt(self._variances(part))[:, None]
            loadings = spread[:, :, None] * part.problem.directions
            return np.asarray(loadings.mT @ loadings)

        return np.asarray(self._gather(of))

    @cached_property
    def se(self) -> Floats:
        """The roots of the diagonal of `cov`, without forming it."""

        def of(part: Filtered) -> Floats:
            squares, problem = part.shrinkage[0] ** 2 * self._variances(part)[:, None], part.problem
            if not problem.factors.right:
                return np.sqrt(squares * problem.squared_lengths)
            return np.sqrt(squares @ problem.directions**2)

        return np.asarray(self._gather(of))

    @property
    def fitted(self) -> Floats:
        """The fitted value of each row."""
        return np.asarray(self._gather(Filtered.fitted))

    def predict(self, X: Data, offset: Data = None) -> Floats:
        """The fitted value at new rows, encoded as the fit's own were; as for `lm`."""
        problem = self._first.problem
        encoding = problem.encoding
        if encoding is None or problem.presentation.basis is not None:
            return np.asarray((X @ self.coef[..., None])[..., 0])
        if isinstance(X, LinearOperator) and offset is None and not self._has_offset:
            first, coefs = int(encoding.intercept), self.coef.reshape(-1, self.coef.shape[-1])
            values = (X @ coefs[:, first:].T).T + coefs[:, :first].sum(axis=1, keepdims=True)
            return np.asarray(values.reshape(*self.batch_shape, -1))
        rows = NewRows(X, offset, encoding, self._has_offset, self.batch_shape)
        coefs, centres = np.zeros((2, math.prod(self.batch_shape), rows.design.size))
        coefs[:, encoding.reported] = self._gather(lambda p: p.shifted(p.working)).reshape(
            len(coefs), -1
        )
        centres[:, encoding.reported] = self._gather(
            lambda p: np.broadcast_to(p.problem.presentation.centre, p.working.shape)
        ).reshape(len(coefs), -1)
        return rows.with_offset(rows.products(centres, coefs))

    def target(self, truth: Data = None, *, mean: Data = None) -> Floats:
        """The mean of `coef`, if the coefficients are `truth` or the response has this `mean`."""
        return np.asarray(
            self._gather(
                lambda p: p.problem.raw(p.shrinkage[0] * Truth(p.problem, truth, mean).components)
            )
        )

    def risk(self, truth: Data = None, *, mean: Data = None, loss: str = "estimation") -> Risk:
        """The exact risk at this fit's parameter and `sigma`; see `Spectrum.risk`."""

        def of(part: Filtered) -> Floats:
            sigma = np.sqrt(self._variances(part))
            return Truth(part.problem, truth, mean).parts(*part.shrinkage, sigma, loss).T

        bias, variance = np.moveaxis(self._gather(of), -1, 0)
        return Risk(bias + variance, bias, variance)

    def confidence_set(
        self,
        confidence_level: float = 0.95,
        method: str = "best",
        *,
        radius: float = 0,
        true_covariance: Data = None,
        errors: Noise = "gaussian",
    ) -> ConfidenceSet:
        """An ellipsoid that holds the `target` at every n; for ridge, a penalised likelihood set.

        Its statistic is a sum of chi-square variables with the filter's weights. An unknown sigma
        is estimated by least squares, and the threshold allows for that exactly.

        Parameters
        ----------
        confidence_level : float
        method : str
            As for `QuadraticForm.threshold`.
        radius : float
            If the true coefficients b have ``b @ penalty @ b <= radius ** 2``, the set is widened
            by the largest possible bias, and holds b itself.
        true_covariance, errors
            As for `misspecified`.
        """
        part, df = self._single(), np.inf
        problem, (weights,), (rest,) = part.problem, *part.shrinkage
        if not 0 <= (radius := checks.number("radius", radius)) < np.inf:
            raise ValueError(f"radius must be finite and at least 0, not {radius}")
        sigma, kept = self._known_sigma, weights > 0
        if true_covariance is not None or conditions_of("errors", errors) is not None:
            rows, sigma = problem.held_rows(), sigma or 1
            basis = problem.left()(slice(0, rows.n))[:, kept] * (np.sqrt(weights[kept]) / sigma)
            form = TrueNoise(rows, sigma, true_covariance, errors).form(basis.T)
        else:
            form = quadratic_form(np.append(weights, 0))
        if sigma is None:
            variances, df = risk.least_squares_variance(problem)
            if not (sigma := math.sqrt(variances[part.responses[0]])):
                raise ValueError("the residuals vanish, so they do not estimate sigma; give it")
        metric, spread = _metric(part)
        free = problem.factors.n_free
        bias = rest[free:] ** 2 * problem.factors.eigenvalues / algebra.safe(weights[free:])
        worst = (
            self.lam
            if isinstance(part.filter, Tikhonov)
            else bias.max(where=kept[free:], initial=0)
        )
        reach = math.sqrt(critical_value(form, confidence_level, method, df))
        threshold = (reach + radius * math.sqrt(worst) / sigma) ** 2
        return ConfidenceSet(self.coef, metric / sigma, threshold, form, sigma * spread)

    def _describe(self) -> str:
        filter = self._first.filter
        if self.batch_shape:
            return f"{type(filter).__name__} filter, batch_shape={self.batch_shape}"
        chosen = f" by {self.criterion}" if self.criterion else ""
        return (
            f"{type(filter).__name__} filter, {filter.parameter_name} {self.parameter:.6g}{chosen}"
        )

    def summary(self) -> Table:
        """The coefficients with their standard errors. Being biased, they get no tests."""
        n = self._single().problem.count
        note = f"edf {self.edf:.5g}, sigma {self.sigma:.6g}, {n:.0f} observations"
        return Table(self._describe(), self.names, {"coef": self.coef, "se": self.se}, [note])

    def __repr__(self) -> str:
        return f"ShrinkageFit({self._describe()}; {self.coef.shape[-1]} coefficients)"


def _metric(part: Filtered) -> tuple[Floats, Floats]:
    """A root of the penalised information at unit sigma, and a root of its inverse."""
    problem, factors, weights = part.problem, part.problem.factors, part.shrinkage[0][0]
    identity = np.eye(len(factors.standard.scale))
    components, kept = factors.components(identity), weights > 0
    metric = (components[:, kept] / np.sqrt(weights[kept])).T
    spread = np.sqrt(weights[kept])[:, None] * factors.directions[kept]
    if isinstance(part.filter, Tikhonov) and factors.deficiency:
        # The penalty alone bounds the set along the directions that the data do not see.
        unseen = factors.standard.split(identity - components @ factors.directions)[1]
        metric = gram_root(np.vstack([metric, np.sqrt(part.parameters[0]) * unseen.T]))
        spread = algebra.solve_upper(metric, identity)
    return problem.presentation.on_raw(metric), problem.presentation.raw(spread)
