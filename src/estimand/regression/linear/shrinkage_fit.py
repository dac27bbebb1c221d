"""The result of applying a filter, with its tuning, risk and confidence set."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator

from estimand._core import checks
from estimand._core.algebra import gram_root
from estimand._core.results import Table
from estimand._core.typing import Data, Floats, Indices, Values
from estimand.bounds.noise import Noise, conditions_of
from estimand.bounds.quadratic import quadratic_form
from estimand.regression.linear import algebra, risk
from estimand.regression.linear.filters import Filter, Tikhonov
from estimand.regression.linear.problem import Problem
from estimand.regression.linear.risk import Risk, Truth
from estimand.regression.linear.sets import ConfidenceSet, TrueNoise, critical_value
from estimand.regression.prediction import NewRows


@dataclass(frozen=True, eq=False)
class Filtered:
    """Some responses of one problem, each with its own parameter. Arrays have a row for each."""

    problem: Problem
    filter: Filter
    responses: Indices
    parameters: Floats
    working: Floats
    grids: Floats
    scores: Floats

    def pick(self, row: int) -> "Filtered":
        fields = ("responses", "parameters", "working", "grids", "scores")
        return replace(self, **{name: getattr(self, name)[row : row + 1] for name in fields})

    @cached_property
    def shrinkage(self) -> tuple[Floats, Floats]:
        return risk.shrinkage(self.problem.factors, self.filter, self.parameters)

    def shifted(self, working: Floats) -> Floats:
        """With the mean that was taken out of the responses put back."""
        working = working.copy()
        working[..., 0].T[...] += self.problem.shift[self.responses]
        return working

    def squares(self) -> Floats:
        factors = self.problem.factors
        removed = self.shrinkage[1] * factors.scores[self.responses]
        return np.asarray(factors.outside[self.responses] + np.vecdot(removed, removed))

    def own_variances(self) -> Floats:
        """The noise variance from this fit's residuals; too large by their bias."""
        problem, rest = self.problem, self.shrinkage[1]
        df = problem.count - problem.factors.rank + np.vecdot(rest, rest)
        return np.asarray(self.squares() / np.where(df > 0, df, np.nan))

    def variances(self) -> Floats:
        problem = self.problem
        if problem.count - problem.factors.rank < min(problem.count / 2, 30):
            return self.own_variances()
        return risk.least_squares_variance(problem)[0][self.responses]

    def fitted(self) -> Floats:
        rows = self.problem.unchanged_rows()
        values = rows.fitted(self.shifted(self.working))
        if rows.data.omitted is not None:
            values[rows.data.omitted[self.responses]] = np.nan
        return values if rows.offset is None else values + rows.offset[self.responses]


def apply_parameters(problem: Problem, filter: Filter, parameters: Floats) -> Filtered:
    """Filter each response at its own parameter."""
    working, responses = None, np.arange(len(parameters))
    if type(filter) is Tikhonov and (parameters == parameters[0]).all():
        working = problem.solve(float(parameters[0]))
    if working is None:
        weights = risk.shrinkage(problem.factors, filter, parameters)[0]
        working = problem.factors.working(weights * problem.factors.scores)
    unscored = np.full((len(parameters), 1), np.nan)
    return Filtered(problem, filter, responses, parameters, working, parameters[:, None], unscored)


def apply_filter(problem: Problem, filter: Filter, criterion: str, sigma: float | None) -> Filtered:
    """Filter each response at the parameter that the criterion prefers for it."""
    grid = filter.parameters
    if filter.is_fixed:
        return apply_parameters(problem, filter, np.full(len(problem.shift), grid))
    if grid is None:
        grid = filter.default_grid(problem.factors.eigenvalues, False)
        if (
            criterion in ("loo", "gcv")
            and (sound := risk.well_validated(problem, filter, grid)).any()
        ):
            grid = grid[sound]
    variance: Values = None if sigma is None else sigma**2
    if variance is None and criterion == "guarded":
        variance = apply_filter(problem, Tikhonov(), "gcv", None).own_variances()[:, None]
    scores = risk.criterion_scores(problem, filter, grid, criterion, variance)
    if criterion == "guarded" and not isinstance(filter, Tikhonov):
        # The fitted values hardly notice weak directions, so keeping them may score well.
        pilot = apply_filter(problem, Tikhonov(), criterion, sigma).shrinkage[0]
        lengths = problem.squared_lengths
        noise = risk.along(problem, filter, grid, lambda weights, _: weights**2 @ lengths)
        scores[noise > np.maximum(4 * pilot**2 @ lengths, noise.min())[:, None]] = np.inf
    if len(grid) > 1 and np.isinf(scores).all(axis=1).any():
        raise ValueError(
            f"criterion {criterion!r} is undefined at every {filter.parameter_name}: "
            "some observation is fitted exactly, whatever the shrinkage"
        )
    filtered = apply_parameters(problem, filter, grid[scores.argmin(axis=1)])
    return replace(filtered, grids=np.broadcast_to(grid, scores.shape), scores=scores)


@dataclass(frozen=True, eq=False, repr=False)
class ShrinkageFit:
    """A filtered least-squares fit, or a batch of them; made by `ridge` and `Spectrum.fit`.

    The covariance, risk and confidence set take the filter's parameter as fixed, also where the
    data chose it. In a batch every attribute gains the leading axes, and ``fit[i]`` is one fit.

    Attributes
    ----------
    criterion : str or None
        What chose the parameter; None if it was given.
    batch_shape : tuple of int
    """

    criterion: str | None
    batch_shape: tuple[int, ...]
    _parts: list[Filtered]
    _known_sigma: float | None
    _has_offset: bool = False

    def _gather(self, of: Callable[[Filtered], Floats]) -> Values:
        values = [of(part) for part in self._parts]
        if any(value.shape != values[0].shape for value in values):
            raise ValueError("this differs in length among the fits; index the batch first")
        joined = np.concatenate(values)
        if self.batch_shape:
            return joined.reshape(self.batch_shape + joined.shape[1:])
        return joined[0] if joined.ndim > 1 else joined.item()

    def __getitem__(self, index: int | tuple[int, ...]) -> "ShrinkageFit":
        if not self.batch_shape:
            raise TypeError("a single fit cannot be indexed")
        flat = np.arange(math.prod(self.batch_shape)).reshape(self.batch_shape)[index]
        if flat.ndim:
            raise IndexError(f"give one index for each of the batch's axes, {self.batch_shape}")
        part = self._parts[flat] if len(self._parts) > 1 else self._parts[0].pick(int(flat))
        return replace(self, batch_shape=(), _parts=[part])

    def _single(self) -> Filtered:
        if self.batch_shape:
            raise ValueError("this is for a single fit; index the batch first")
        return self._parts[0]

    @property
    def names(self) -> list[str]:
        """A label for each coefficient."""
        return self._parts[0].problem.names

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
        if not isinstance(self._parts[0].filter, Tikhonov):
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
        problem = self._parts[0].problem
        encoding = problem.encoding
        if encoding is None or problem.presentation.basis is not None:
            return np.asarray((X @ self.coef[..., None])[..., 0])
        if isinstance(X, LinearOperator) and offset is None and not self._has_offset:
            first, coefs = int(encoding.intercept), self.coef.reshape(-1, self.coef.shape[-1])
            values = (X @ coefs[:, first:].T).T + coefs[:, :first].sum(axis=1, keepdims=True)
            return np.asarray(values.reshape(*self.batch_shape, -1))
        rows = NewRows(X, offset, encoding, self._has_offset, self.batch_shape)
        coefs, centres = np.zeros((2, math.prod(self.batch_shape), rows.design.size))
        coefs[:, encoding.reported] = np.vstack([p.shifted(p.working) for p in self._parts])
        centres[:, encoding.reported] = [p.problem.presentation.centre for p in self._parts]
        fits, designs = rows.pairs.reshape(-1, 2).T.copy()
        values = rows.design.products(designs, centres[fits], coefs[fits])
        return np.asarray(values.reshape(rows.shape) + rows.offset)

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
        filter = self._parts[0].filter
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
