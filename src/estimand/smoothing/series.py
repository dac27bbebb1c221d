"""The series estimator: least squares on the first functions of a basis."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from estimand._core import band, checks, sorting, threads
from estimand._core.errors import warn
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Data, Floats, Values
from estimand.smoothing import bases, samples
from estimand.smoothing.pieces import pointwise_band, warn_without_dispersion

_NAMES = ("cosine", "fourier", "legendre", "chebyshev", "hermite", "polynomial")
_FIRST_SEARCH, _LAST_SEARCH = 24, 768


@dataclass(frozen=True, repr=False, eq=False)
class SeriesFit(Tabular):
    """A fitted series, made by `series_estimator`. Call it to evaluate it.

    Attributes
    ----------
    basis : Basis
    coef : ndarray
        The coefficients of its first `n_terms` functions.
    fitted : ndarray
        The series at each x, in input order.
    dispersion : float
        The weighted residual sum of squares over ``n - n_terms``.
    scores : ndarray
        The criterion for 1, 2, ... terms, as far as they were tried.
    df_resid : int
        The number of rows with weight, less `n_terms`.

    Examples
    --------
    >>> es.smoothing.series_estimator(range(6), [1, 3, 2, 5, 4, 6], "legendre", 2)([0, 5]).round(3)
    array([1.286, 5.714])
    """

    basis: bases.Basis
    coef: Floats
    fitted: Floats
    dispersion: float
    scores: Floats
    df_resid: int
    _covariance_root: Floats

    @property
    def n_terms(self) -> int:
        """The number of terms, given or chosen."""
        return len(self.coef)

    @property
    def cov(self) -> Floats:
        """The covariance of `coef`."""
        return self._covariance_root @ self._covariance_root.T

    @property
    def se(self) -> Floats:
        """The standard errors of `coef`."""
        return np.asarray(np.hypot.reduce(self._covariance_root, axis=1, initial=0))

    def __call__(self, t: Data) -> Values:
        return self.basis.combine(self.coef, t)

    def standard_error(self, t: Data) -> Values:
        """The standard error at `t`, for a number of terms that was fixed in advance."""
        if np.isnan(self.dispersion):
            warn_without_dispersion()
        spread = self.basis(t)[..., : self.n_terms] @ self._covariance_root
        return np.hypot.reduce(spread, axis=-1, initial=0)

    def confidence_band(self, t: Data, confidence_level: float = 0.95) -> Interval:
        """The pointwise band at `t`, by Student's t, for the mean's projection on these terms."""
        with np.errstate(invalid="ignore"):
            return pointwise_band(self(t), self.standard_error(t), confidence_level, self.df_resid)

    def summary(self) -> Table:
        """The coefficients with their standard errors."""
        terms = [f"term {j}" for j in range(self.n_terms)]
        note = f"dispersion {self.dispersion:.6g} on {self.df_resid} degrees of freedom"
        title = f"{type(self.basis).__name__} series"
        return Table(title, terms, {"coef": self.coef, "se": self.se}, [note])

    def __repr__(self) -> str:
        return f"SeriesFit({type(self.basis).__name__}, n_terms={self.n_terms})"


def series_estimator(
    x: Data,
    y: Data,
    basis: bases.Basis | str = "cosine",
    n_terms: int | None = None,
    weights: Data = None,
    *,
    criterion: str = "gcv",
    nan_policy: str = "raise",
    workers: int | None = None,
) -> SeriesFit:
    """The projection estimator: least squares on the first `n_terms` functions of a basis.

    Parameters
    ----------
    x, y : array_like
        The data, in any order.
    basis : Basis or str
        An object, or one of "cosine", "fourier", "legendre" and "chebyshev" on the range of x,
        "hermite" at its mean and standard deviation, and "polynomial", orthonormal on x. The
        period of "fourier" is the range plus one mean gap; pass a `Fourier` to give another.
    n_terms : int, optional
        By default `criterion` chooses it, from at most n/2 and the size of a given basis. For a
        named basis the search covers 24 terms and doubles, up to 768, while the best is in its
        upper half or the residuals vary more than neighbouring responses do.
    weights : array_like, optional
        Non-negative precisions of the responses.
    criterion : {"gcv", "aic", "bic"}
        AIC has the correction for small samples.
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error or drops its row.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    SeriesFit

    Examples
    --------
    >>> x = np.linspace(-1, 1, 50)
    >>> fit = es.smoothing.series_estimator(x, x**3 - x, "legendre")
    >>> print(fit.n_terms, fit(0.5).round(6))
    4 -0.375
    """
    from scipy.linalg.blas import dtrsv
    from scipy.linalg.lapack import dtrtri

    criterion = checks.option("criterion", criterion, ("gcv", "aic", "bic"))
    sample = samples.read_sample(x, y, weights, nan_policy, workers)
    used = sample.with_weight()
    n, named = len(used.x), not isinstance(basis, bases.Basis)
    samples.require_distinct(used.x, 2 if named else 1, "a series estimator")
    if n_terms is None and (distinct := samples.without_copies(used.x, used.y[0], used.weights)):
        given = distinct.x, distinct.y[0], basis, None, distinct.weights
        chosen = series_estimator(*given, criterion=criterion, workers=workers)
        fit = series_estimator(x, y, chosen.basis, chosen.n_terms, weights, nan_policy=nan_policy)
        return replace(fit, scores=chosen.scores)
    limit = max(n // 2, 1) if n_terms is None else checks.count("n_terms", n_terms)
    if isinstance(basis, bases.Basis):
        if n_terms is not None and limit > basis.size:
            raise ValueError(f"n_terms is {limit}, but the basis has only {basis.size} functions")
        size = limit = min(limit, basis.size)
    else:
        basis = checks.option("basis", basis, _NAMES)
        if n_terms is None and basis in ("fourier", "polynomial"):
            limit = min(limit, len(np.unique(used.x)))
        size = limit if n_terms is not None else min(limit, _FIRST_SEARCH)
    if n_terms is not None:
        samples.require_distinct(used.x, size, f"a series of {size} terms")
    weight_unit = 1.0 if used.weights is None else samples.mean_weight(used.weights)
    y_unit = float(np.abs(used.y).max()) or 1.0

    while True:
        functions = _named(basis, size, used) if isinstance(basis, str) else basis.first(size)
        upper = _triangle(functions, size, used, weight_unit, y_unit, workers)
        sizes = np.abs(upper)
        weak = sizes.diagonal() <= band.SMALLEST_PIVOT * sizes.max(axis=0)
        weak[size] = True
        rank = int(weak.argmax())
        if rank < (1 if n_terms is None else size):
            raise ValueError(
                f"on these x, term {rank + 1} of the basis is zero or depends on those before it; "
                "use fewer terms, or another basis"
            )
        squares = (upper[::-1, size] ** 2).cumsum()[::-1]
        # Residuals at the level of rounding must not decide how many terms there are.
        floor = 1e-29 * squares[0] + 1e-300
        scores = _scores(criterion, np.maximum(squares[1 : rank + 1], floor), n)
        terms = size if n_terms is not None else 1 + int(np.argmin(scores))
        if rank < size or size == limit:
            break
        if size == _FIRST_SEARCH:
            # Pure noise would pass this bound by six standard errors.
            ceiling = _local_variance(used, weight_unit, y_unit, workers) * (1 + 6 / n**0.5)
        unexplained = squares[terms] > max(ceiling * (n - terms), floor)
        if size == _LAST_SEARCH and (unexplained or terms > 0.9 * size):
            warn(f"the search stopped at {size} terms, where more may fit better; give n_terms")
        if size == _LAST_SEARCH or (2 * terms <= size and not unexplained):
            break
        size = min(2 * size, limit)

    inverse = dtrtri(upper[:terms, :terms])[0]
    coef = dtrsv(upper[:terms, :terms], upper[:terms, size]) * y_unit
    variance = float(squares[terms] / (n - terms)) if n > terms else np.nan
    functions = functions.first(terms)
    with np.errstate(over="ignore"):
        rescaled = scores * y_unit * y_unit
    scores = rescaled if criterion == "gcv" else scores + 2 * n * np.log(y_unit)
    return SeriesFit(
        functions,
        coef,
        functions.combine(coef, sample.x),
        variance * y_unit * weight_unit * y_unit,
        scores,
        n - terms,
        inverse * (variance**0.5 * y_unit),
    )


def _named(name: str, size: int, sample: samples.Sample) -> bases.Basis:
    x = sample.x
    low, high = float(x.min()), float(x.max())
    if name == "polynomial":
        return bases.OrthogonalPolynomials(size, x, sample.weights)
    if name == "hermite":
        unit = (x - low) / (high - low)
        loc, scale = low + (high - low) * float(unit.mean()), (high - low) * float(unit.std())
        return bases.Hermite(size, loc=loc, scale=scale)
    if name == "fourier":
        # The first and last x of an even grid are one step apart, not the same point of the cycle.
        return bases.Fourier(size, (low, high + (high - low) / (len(np.unique(x)) - 1)))
    kinds: dict[str, Callable[[int, Data], bases.Basis]] = {
        "cosine": bases.Cosine,
        "legendre": bases.Legendre,
        "chebyshev": bases.Chebyshev,
    }
    return kinds[name](size, (low, high))


def _local_variance(
    sample: samples.Sample, weight_unit: float, y_unit: float, workers: int | None
) -> float:
    """The variance of the noise, from differences of neighbouring responses (Rice 1984)."""
    order = sorting.sort_with_order(sample.x, workers)[1]
    squares = np.diff(sample.y[0, order] / y_unit) ** 2
    if sample.weights is None:
        return float(squares.mean() / 2)
    variances = weight_unit / sample.weights[order]
    return float((squares / (variances[1:] + variances[:-1])).mean())


def _triangle(
    basis: bases.Basis,
    size: int,
    sample: samples.Sample,
    weight_unit: float,
    y_unit: float,
    workers: int | None,
) -> Floats:
    """R of the QR factors of [columns y], by blocks of rows, so that no design is ever held."""
    from scipy.linalg.lapack import dtpqrt

    def fold(upper: Floats, rows: Floats) -> Floats:
        step = min(size + 1, 8)
        return np.asarray(dtpqrt(0, step, upper, rows, overwrite_a=True, overwrite_b=True)[0])

    def reduce(chunk: slice) -> Floats:
        upper: Floats = np.zeros((size + 1, size + 1), order="F")
        x, y = sample.x[chunk], sample.y[0, chunk]
        for block in threads.split(len(x), max(bases.BLOCK_ENTRIES // size, 2048)):
            rows = np.empty((len(x[block]), size + 1), order="F")
            rows[:, :size], rows[:, size] = basis.columns(x[block])[:, :size], y[block] / y_unit
            if sample.weights is not None:
                rows *= np.sqrt(sample.weights[chunk][block, None] / weight_unit)
            upper = fold(upper, rows)
        return upper

    # Tasks stay short, and few triangles are held at once.
    chunks = threads.split(len(sample.x), min(max((1 << 28) // size**2, 4096), 1 << 16))
    with threads.serial_blas if len(sample.x) * size > 4000 else contextlib.nullcontext():
        parts = (
            part
            for wave in threads.split(len(chunks), 32)
            for part in threads.run(reduce, chunks[wave], workers)
        )
        upper = functools.reduce(fold, parts)
    if not np.isfinite(upper).all():
        raise ValueError("the basis is not finite at every x")
    return upper


def _scores(criterion: str, squares: Floats, n: int) -> Floats:
    terms = np.arange(1, len(squares) + 1)
    with np.errstate(divide="ignore"):
        if criterion == "gcv":
            return np.asarray(n * squares / (n - terms) ** 2)
        price = np.log(n) if criterion == "bic" else 2 * n / np.maximum(n - terms - 1, 0)
    return np.asarray(n * np.log(squares / n) + terms * price)
