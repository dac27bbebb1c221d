"""scikit-learn's conventions for X, y and sample_weight, with factors in data frames."""

from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from estimand._core import checks, threads
from estimand._core.typing import Array, Data, Floats
from estimand.regression.factors import factorize, recode

# An array or a float64 CSR array. Single precision stays, since it tells which columns are aliased.
Matrix = Any

_FORMAT = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Reads the data of a fit, and later rows in the same way."""

    workers: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_data(
        self, X: Data, y: Data, sample_weight: Data
    ) -> tuple[Matrix, Array, Floats | None]:
        """Checked data, without the rows of weight zero."""
        threads.check_workers(self.workers)
        validate_data(self, X, y, skip_check_array=True)
        factors = _factors(X)
        self._levels = {j: levels for j, (_, levels) in factors.items()}
        frame = _frame(X)
        matrix, y = check_X_y(self._encoded(X, factors), y, estimator=self, **_FORMAT)
        names = [f"x{j}" for j in range(self.n_features_in_)]
        if frame is not None and all(isinstance(name, str) for name in frame.columns):
            names = frame.columns
        self.coef_names_ = [
            str(name) if level is None else f"{name}[{level}]"
            for j, name in enumerate(names)
            for level in self._levels.get(j, [None])
        ]
        matrix = _canonical(matrix)
        if sample_weight is None:
            return matrix, y, None
        weights = checks.floats("sample_weight", sample_weight)
        if weights.shape not in ((), y.shape):
            raise ValueError(f"sample_weight has shape {weights.shape}, but y has {y.shape}")
        weights = np.full(y.shape, weights)
        checks.finite("sample_weight", weights)
        checks.weights("sample_weight", weights)
        if not (kept := weights > 0).any():
            raise ValueError("every sample_weight is zero, so there is nothing to fit")
        return (matrix, y, weights) if kept.all() else (matrix[kept], y[kept], weights[kept])

    def _new_rows(self, X: Data) -> Matrix:
        check_is_fitted(self)
        if not self._levels and not _factors(X):
            return _canonical(validate_data(self, X, reset=False, **_FORMAT))
        validate_data(self, X, reset=False, skip_check_array=True)
        if (factors := _factors(X)).keys() != self._levels.keys():
            raise ValueError(
                f"the fit had text or categories in the columns {list(self._levels)} of a data "
                f"frame, but X has them in {list(factors)}"
            )
        return _canonical(check_array(self._encoded(X, factors), input_name="X", **_FORMAT))

    def _encoded(self, X: Data, factors: dict[int, tuple[Array, list[Any]]]) -> Data:
        """X with an indicator for each level of a factor. A new level has none of them."""
        if not factors:
            return X
        blocks = []
        for j, series in enumerate(nw.from_native(X, eager_only=True).iter_columns()):
            if j not in factors:
                values = checks.floats(f"column {series.name!r}", series.to_numpy())
                blocks.append(scipy.sparse.csr_array(values[:, None]))
                continue
            codes = recode(*factors[j], self._levels[j])
            if (codes == -1).any():
                raise ValueError(
                    f"column {series.name!r} is missing in row {np.argmax(codes == -1)}; impute it"
                )
            known, shape = codes >= 0, (len(codes), len(self._levels[j]))
            parts = np.ones(known.sum()), codes[known], np.r_[0, np.cumsum(known)]
            blocks.append(scipy.sparse.csr_array(parts, shape=shape))
        return scipy.sparse.hstack(blocks, format="csr")


def _frame(X: Data) -> "nw.DataFrame[Any] | None":
    frame = X if type(X) is np.ndarray else nw.from_native(X, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _factors(X: Data) -> dict[int, tuple[Array, list[Any]]]:
    """The codes and levels of a data frame's text and categorical columns, by position."""
    if (frame := _frame(X)) is None:
        return {}
    found = enumerate(map(factorize, frame.iter_columns()))
    return {j: factor for j, factor in found if factor is not None}


def _canonical(X: Matrix) -> Matrix:
    if isinstance(X, np.ndarray):
        return X
    X = scipy.sparse.csr_array(X, dtype=np.float64)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def column_moments(X: Matrix, weights: Floats | None, workers: int | None) -> tuple[Floats, Floats]:
    """Weighted means and standard deviations. A constant column gets exactly 0 for the latter."""
    n, p = X.shape
    if not isinstance(X, np.ndarray):
        means, variances = mean_variance_axis(X, axis=0, weights=weights)
        spread = np.sqrt(np.maximum(variances, 0))
        return means, np.where(spread > 1e-10 * np.abs(means), spread, 0)
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    origin = X[np.argmax(shares)].astype(np.float64)

    def sums(rows: slice) -> Floats:
        block = X[rows] - origin
        return np.array([shares[rows] @ block, shares[rows] @ np.square(block, out=block)])

    with threads.serial_blas:
        first, second = sum(threads.run(sums, threads.split(n, 2**17 // p), workers))  # type: ignore[misc]
    return origin + first, np.sqrt(np.maximum(second - first**2, 0))


def centres_of(X: Matrix, means: Floats) -> Floats:
    """What to take from each column. One with a zero in it cannot lie far from zero."""
    if isinstance(X, np.ndarray):
        return means
    return np.where(np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0], means, 0)


def less(X: Matrix, centres: Floats) -> Matrix:
    """A sparse matrix less its `centres_of`."""
    return scipy.sparse.csr_array((X.data - centres[X.indices], X.indices, X.indptr), X.shape)


def column_units(X: Matrix, weights: Floats | None, centred: bool, workers: int | None) -> Floats:
    """The standard deviation of each column, or its root mean square; never zero."""
    means, spreads = column_moments(X, weights, workers)
    units = spreads if centred else np.hypot(means, spreads)
    return np.where(units > 0, units, np.where(means == 0, 1, np.abs(means)))
