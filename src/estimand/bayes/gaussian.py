"""Normal priors and posteriors of linear models."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.linalg import solve_triangular
from scipy.special import chdtri, ndtri

from estimand._core import checks, threads
from estimand._core.algebra import gram_root
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.bayes.posterior import Posterior
from estimand.bayes.tails import normal_log_probability
from estimand.families.samples import positive
from estimand.regression.hypotheses import Ellipsoid
from estimand.sampling.draws import shape_of

_LOG_2PI = np.log(2 * np.pi)
# With fewer coefficients, waking BLAS's threads costs more than they save.
_THREADED_FROM = 1500


def _spectrum(name: str, matrix: Floats, size: int) -> tuple[Floats, Floats, Floats]:
    """Scales s, and eigenvalues and vectors of matrix / s s'. The rounding of zero is cleared."""
    if matrix.shape in ((), (size,)):
        checks.require(matrix >= 0, name, matrix, "it must be >= 0")
        return np.ones(size), np.broadcast_to(matrix, size), np.eye(size)
    if matrix.shape != (size, size):
        raise ValueError(
            f"{name} must be a number or have shape ({size},) or ({size}, {size}), "
            f"not {matrix.shape}"
        )
    checks.finite(name, matrix)
    checks.symmetric(name, matrix)
    scales = np.sqrt(np.abs(np.diag(matrix)))
    scales = np.where(scales > 0, scales, 1)
    values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
    if values[0] < -1e-8:
        raise ValueError(f"{name} must be positive semidefinite")
    return scales, np.where(values > 4e-16 * size * values[-1], values, 0), vectors


class GaussianPosterior(Posterior):
    """A normal law for the coefficients of ``y = X @ theta + noise``, with known normal noise.

    Parameters
    ----------
    mean : array_like
    cov, precision : float or array_like
        One of them, as a number, a diagonal or a matrix. Both may be singular: a zero variance
        fixes a direction, and a zero precision leaves it flat. The ridge penalty ``lam`` is the
        precision ``lam / noise``.

    Examples
    --------
    >>> prior = es.bayes.GaussianPosterior([0, 0], cov=1)
    >>> posterior = prior.update([[1, 0], [1, 1], [1, 2]], [1, 2, 4], noise=1)
    >>> print(posterior.mean() * 15, round(posterior.log_evidence, 8))
    [12. 19.] -5.47750737
    """

    def __init__(self, mean: Data, cov: Data = None, *, precision: Data = None) -> None:
        if (cov is None) == (precision is None):
            raise TypeError("give either cov or precision")
        name, given = ("precision", precision) if cov is None else ("cov", cov)
        matrix, centre = checks.floats(name, given), checks.floats("mean", mean)
        checks.finite("mean", centre)
        if centre.ndim == 0:
            centre = np.full(matrix.shape[:1] or 1, centre)
        self._centre: Floats = checks.vector("mean", centre).copy()
        scales, variances, vectors = _spectrum(name, matrix, len(centre))
        if cov is None:
            with np.errstate(divide="ignore"):
                scales, variances = 1 / scales, 1 / variances
        axes, proper = scales[:, None] * vectors, (variances > 0) & (variances < np.inf)
        # theta = centre + root @ u + flat @ v, for standard normal u and a flat law of v.
        self._root: Floats = axes[:, proper] * np.sqrt(variances[proper])
        self._flat: Floats = axes[:, variances == np.inf]
        self.log_evidence = 0.0

    def _with(self, centre: Floats, root: Floats, flat: Floats, evidence: float) -> Self:
        posterior = copy.copy(self)
        posterior._centre, posterior._root, posterior._flat = centre, root, flat
        posterior.log_evidence = float(self.log_evidence + evidence)
        return posterior

    @property
    def _proper_root(self) -> Floats:
        self._require_proper()
        return self._root

    def _require_proper(self) -> None:
        if count := self._flat.shape[1]:
            raise ValueError(
                f"the law is still flat in {count} directions, which neither the prior nor the "
                "data identify; update it with more rows, or use a proper prior"
            )

    def _design(self, X: Data) -> Floats:
        design = checks.floats("X", X)
        if design.ndim == 1:
            design = design[:, None] if len(self._centre) == 1 else design[None]
        if design.shape[1:] != self._centre.shape:
            raise ValueError(
                f"X must have a column for each of the {len(self._centre)} coefficients, any "
                f"intercept too, but has shape {design.shape}"
            )
        return design

    def update(self, X: Data, y: Data, *, noise: Data, nan_policy: str = "raise") -> Self:
        """The posterior after more rows.

        Parameters
        ----------
        X : array_like, shape (n, p)
            No intercept is added.
        y : array_like, shape (n,)
        noise : float or array_like
            The variance of the errors, that of each, or their covariance matrix.
        nan_policy : {"raise", "omit"}
        """
        policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
        design, response = self._design(X), checks.vector("y", np.atleast_1d(checks.floats("y", y)))
        errors = _noise(noise, len(design))
        masks = [checks.mask_of(X), checks.mask_of(y)]
        if (keep := checks.kept_rows({"X": design, "y": response}, masks, policy)) is not None:
            design, response, errors = design[keep], response[keep], errors[keep]
            errors = errors[:, keep] if errors.ndim == 2 else errors
        checks.finite("X", design)
        checks.finite("y", response)
        if not len(design):
            return copy.copy(self)
        with threads.serial_blas if len(self._centre) < _THREADED_FROM else nullcontext():
            rows, log_det = _whitened(design, response, self._centre, errors)
            by_precision = self._flat.size or len(rows) >= self._root.shape[1]
            solve = self._by_precision if by_precision else self._by_covariance
            return solve(rows[:, :-1], rows[:, -1], len(design) * _LOG_2PI + log_det)

    def _by_precision(self, design: Floats, residuals: Floats, constant: float) -> Self:
        scales = np.linalg.norm(np.abs(design) @ np.abs(self._flat), axis=0)
        flat = self._flat / np.where(scales > 0, scales, 1)
        _, strengths, turn = np.linalg.svd(design @ flat, len(design) < flat.shape[1])
        found, flat = np.split(flat @ turn.T, [np.count_nonzero(strengths > 1e-12)], axis=1)
        axes, n_proper = np.hstack([self._root, found]), self._root.shape[1]
        size = axes.shape[1]
        stacked = [np.column_stack([design @ axes, residuals]), np.eye(n_proper, size + 1)]
        upper = gram_root(np.vstack([*stacked, np.zeros((1, size + 1))]))
        root = solve_triangular(upper[:size, :size], axes.T, trans="T").T
        twice = constant + 2 * np.log(np.diag(upper)[:size]).sum() + upper[size, size] ** 2
        evidence = np.nan if self._flat.size else -twice / 2
        return self._with(self._centre + root @ upper[:size, size], root, flat, evidence)

    def _by_covariance(self, design: Floats, residuals: Floats, constant: float) -> Self:
        """With fewer rows than free directions, in time p^2 n."""
        left, strengths, right = np.linalg.svd(design @ self._root, full_matrices=False)
        seen, lengths = self._root @ right.T, np.hypot(1, strengths)
        surprise = left.T @ residuals / lengths
        twice = constant + 2 * np.log(lengths).sum() + surprise @ surprise
        centre = self._centre + seen @ (surprise * strengths / lengths)
        root = self._root - seen * (1 - 1 / lengths) @ right
        return self._with(centre, root, self._flat, -twice / 2)

    def condition(self, indices: Data, values: Data) -> Self:
        """The law of the other coordinates, given the exact values of these."""
        root = self._proper_root
        places = np.atleast_1d(np.arange(len(root))[indices])
        given = np.atleast_1d(checks.floats("values", values))
        checks.finite("values", given)
        if given.shape != places.shape:
            raise ValueError(f"values has shape {given.shape}, but there are {len(places)} indices")
        count, (turn, upper) = len(places), np.linalg.qr(root[places].T, mode="complete")
        pivots = np.abs(np.diag(upper))
        if len(pivots) < count or (pivots <= 1e-12 * np.linalg.norm(root[places], axis=1)).any():
            raise ValueError(
                "the given coordinates have a singular covariance; drop a redundant one"
            )
        surprise = solve_triangular(upper[:count], given - self._centre[places], trans="T")
        rest = np.delete(root, places, axis=0) @ turn
        centre = np.delete(self._centre, places) + rest[:, :count] @ surprise
        evidence = -np.log(pivots).sum() - (count * _LOG_2PI + surprise @ surprise) / 2
        return self._with(centre, rest[:, count:], rest[:, :0], evidence)

    def transform(self, matrix: Data) -> Self:
        """The law of ``matrix @ theta``: of some coordinates or contrasts."""
        rows = self._design(matrix)
        checks.finite("matrix", rows)
        root = rows @ self._proper_root
        return self._with(rows @ self._centre, root, root[:, :0], 0)

    def mean(self) -> Floats:
        self._require_proper()
        return self._centre.copy()

    def cov(self) -> Floats:
        return self._proper_root @ self._root.T

    def _variances(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self._proper_root, self._root))

    def _absolute_deviation(self, centre: Values) -> Values:
        return np.sqrt(2 / np.pi * self._variances())

    def _quantile(self, levels: Floats) -> Values:
        spreads = np.sqrt(self._variances())
        return self._centre + spreads * ndtri(np.where(spreads > 0, levels[..., None], 0.5))

    def _shortest(self, level: float) -> Interval:
        return self.credible_interval(level)

    def _rank(self) -> int:
        """Of the covariance, whatever the units of each coordinate."""
        spreads = np.sqrt(self._variances())
        rows = self._root[spreads > 0] / spreads[spreads > 0, None]
        return int(np.linalg.matrix_rank(rows, rtol=1e-14)) if rows.size else 0

    def credible_set(self, confidence_level: float = 0.95) -> Ellipsoid:
        """The credible ellipsoid, with `contains` and `axes`."""
        level, rank = checks.confidence_level(confidence_level), self._rank()
        return Ellipsoid(self.mean(), self.cov(), chdtri(rank, 1 - level))

    def logpdf(self, theta: Data) -> Values:
        if self._rank() < len(self._centre):
            raise ValueError("the covariance is singular, so there is no density")
        upper, points = gram_root(self._root.T), np.atleast_1d(checks.floats("theta", theta))
        if points.shape[-1] != len(upper):
            raise ValueError(f"theta needs {len(upper)} coordinates, but has shape {points.shape}")
        gaps = (points - self._centre).reshape(-1, len(upper))
        squares = (solve_triangular(upper, gaps.T, trans="T") ** 2).sum(axis=0)
        values = -np.log(np.diag(upper)).sum() - (len(upper) * _LOG_2PI + squares) / 2
        return values.reshape(points.shape[:-1])[()]

    def _log_probability(self, low: float, high: float, inside: bool) -> Values:
        if len(self._centre) > 1:
            raise ValueError("an interval is for one parameter; choose one with transform")
        spread = np.sqrt(self._variances()[0])
        return normal_log_probability(self._centre[0], spread, low, high, inside)

    def sample(self, size: Data, *, rng: Seed = None) -> Floats:
        shape = (*shape_of(size), self._root.shape[1])
        return (
            self._centre + np.random.default_rng(rng).standard_normal(shape) @ self._proper_root.T
        )

    def expect(self, function: Callable[[Floats], Data]) -> Values:
        """The mean of a function of rows of coefficients, from 16,384 quasi-random ones; for a
        smooth function that gives about four digits."""
        levels = stats.qmc.Sobol(max(self._root.shape[1], 1), rng=0).random(2**13)
        steps = ndtri(levels + 2.0**-31)[:, : self._root.shape[1]] @ self._proper_root.T
        return np.mean(function(self._centre + np.vstack([steps, -steps])), axis=0)

    def predictive(self, X: Data, *, noise: Data, joint: bool = False) -> Any:
        """The normal law of the response of each row of X, or with `joint` of all together."""
        design = self._design(X)
        means, errors = self.transform(design), _noise(noise, len(design))
        if joint:
            cov = means.cov() + (errors if errors.ndim == 2 else np.diag(errors))
            return stats.multivariate_normal(means.mean(), cov)
        variances = means._variances() + (np.diag(errors) if errors.ndim == 2 else errors)
        return stats.norm(means.mean(), np.sqrt(variances))

    def bayes_risk(self, X: Data, *, noise: Data) -> float:
        """The least mean squared error that any estimator has over this prior, from these rows."""
        rows = self._design(X)
        return float(self.update(rows, np.zeros(len(rows)), noise=noise)._variances().sum())

    def __repr__(self) -> str:
        return f"GaussianPosterior(size={len(self._centre)})"


def _noise(noise: Data, n: int) -> Floats:
    """The variance of each error, or their covariance matrix."""
    errors = checks.floats("noise", noise)
    if errors.shape in ((), (n,)):
        return np.broadcast_to(positive("noise", errors), n)
    if errors.shape != (n, n):
        raise ValueError(
            f"noise must be a number or have shape ({n},) or ({n}, {n}), not {errors.shape}"
        )
    checks.finite("noise", errors)
    return errors


def _whitened(design: Floats, y: Floats, centre: Floats, errors: Floats) -> tuple[Floats, float]:
    """At most p + 1 rows of [X, y - X centre] with unit noise that say the same, and the log
    determinant of the noise."""

    def joined(span: slice) -> Floats:
        rows = np.empty((len(y[span]), len(centre) + 1), order="F")
        rows[:, :-1], rows[:, -1] = design[span], y[span] - design[span] @ centre
        return rows

    if errors.ndim == 2:
        factor = checks.covariance_factor("noise", errors)
        rows = solve_triangular(factor, joined(slice(None)), lower=True)
        return gram_root(rows), float(2 * np.log(np.diag(factor)).sum())

    def reduce(span: slice) -> tuple[Floats, float]:
        rows, spreads = joined(span), np.sqrt(errors[span])
        rows /= spreads[:, None]
        return gram_root(rows) if len(rows) > rows.shape[1] else rows, 2 * np.log(spreads).sum()

    spans = threads.split(len(y), max(2**15 // len(centre), 16 * len(centre)))
    parts, log_dets = zip(*threads.run(reduce, spans, None), strict=True)
    return gram_root(np.vstack(parts)) if len(parts) > 1 else parts[0], float(sum(log_dets))
