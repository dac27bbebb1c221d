"""The rows of a linear model, whitened and read a block at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
from scipy.linalg import solve_triangular

from estimand._core import checks, threads
from estimand._core.typing import Data, Floats
from estimand.families.standard import FAMILIES
from estimand.regression.base_fit import DATA_CHANGED
from estimand.regression.data import RegressionData, prepare
from estimand.regression.design import Design
from estimand.regression.encoding import Predictors
from estimand.regression.least_squares import noise_factor

Result = TypeVar("Result")

# Past this many dense columns BLAS forms a Gram matrix faster than the design's own kernel.
_WIDEST_FOR_KERNEL = 160


def read(X: Data, y: Data, data: Data, **options: Any) -> RegressionData:
    """The arguments of `lm`, checked. Without a response, zeros stand in for it."""
    if y is None and not isinstance(X, str):
        y = np.zeros(Predictors(X).n_rows)
    given = prepare(X, y, frame=data, family=FAMILIES["gaussian"], **options)
    if not len(given.sources):
        raise ValueError(f"the batch, of shape {given.batch_shape}, is empty")
    return given


def shares_design(data: RegressionData) -> bool:
    """Whether the fits of a batch differ in nothing but their responses and offsets."""
    return not data.batch_shape or not data.sources[:, [0, 2, 3]].any()


def vector_of(name: str, values: Data, size: int, what: str) -> Floats:
    """A finite vector of a known length."""
    array = checks.vector(name, np.atleast_1d(checks.floats(name, values)))
    if len(array) != size:
        raise ValueError(f"{name} has {len(array)} entries, but there are {size} {what}")
    checks.finite(name, array)
    return array


def require_moderate(name: str, responses: Floats) -> None:
    """Refuse responses whose sums of squares would overflow or vanish."""
    sizes = np.abs(responses).max(axis=1)
    if (extreme := (sizes > 1e140) | ((sizes < 1e-140) & (sizes > 0))).any():
        size = sizes[extreme][0]
        raise ValueError(f"{name} varies by {size:.3g}, whose square is out of range; rescale it")


def _centre(design: Design, weights: Floats | None) -> Floats:
    """Rough means of the dense columns; a constant column's is exact."""
    rows: Any = slice(None, None, design.n_rows // 128 + 1)
    shares = np.ones(len(range(design.n_rows)[rows]))
    if weights is not None:
        rows = np.flatnonzero(weights)
        rows = rows[:: len(rows) // 128 + 1]
        shares = weights[rows]
    centre = np.zeros(design.size)
    if design.blocks:
        sample = np.hstack([block[0, rows] for block in design.blocks])
        with np.errstate(all="ignore"):
            centre[1 : design.n_dense] = sample[0] + (shares / shares.sum()) @ (sample - sample[0])
    return centre


class Rows:
    """One design with its responses, transformed so that the assumed noise is white.

    The design is referred to, not copied. Its working columns are the reported ones less `centre`.

    Attributes
    ----------
    y : ndarray, shape (responses, n)
        Less the offset and `shift`, then whitened.
    """

    def __init__(
        self,
        data: RegressionData,
        covariance: Data = None,
        *,
        centred: bool = True,
        progress: bool = True,
    ) -> None:
        self.data, self.n, self.columns = data, data.design.n_rows, data.encoding.reported
        self.size, self.workers = len(self.columns), data.design.workers
        self._label = "linear model" if progress else None
        self.lower = None if covariance is None else noise_factor(covariance, data)
        self.weights, self.root, self.count = None, None, float(self.n)
        if data.weights is not None or data.frequencies is not None:
            self.weights, self.count = data.total_weights(), float(data.counts().sum())
            self.root = np.sqrt(self.weights)
            if not self.count:
                raise ValueError("there are no observations with positive weight")
        y = data.y if len(data.y) == len(data.sources) else data.y[data.sources[:, 1]]
        self.offset = None if data.offset is None else data.offset[data.sources[:, 4]]
        y = y if self.offset is None else y - self.offset
        self.design, self.shift = data.design, np.zeros(len(y))
        if centred and data.design.intercept:
            centre = _centre(data.design, self.weights)
            self.design = data.design.with_columns(data.design.blocks, centre)
            self.shift = y.sum(axis=1) / self.n
            if self.weights is not None:
                self.shift = y @ (self.weights / self.weights.sum())
        self.centre = self.design.centre[self.columns]
        self.unwhitened_y = y - self.shift[:, None]
        self.y = self.whiten(self.unwhitened_y)
        require_moderate("y", self.y)
        # X times the first response is needed anyway, unless that is zero and so tells nothing.
        self._blank = not self.y[0].any()
        self._fingerprint = self._first_cross()
        if not np.isfinite(self._fingerprint).all():
            data.predictors.require_finite()

    def _first_cross(self) -> Floats:
        probe = np.sin(np.arange(1.0, self.n + 1)) if self._blank else self.loadings(self.y[0])
        return self.design.transposed_product(checks.contiguous(probe))

    def require_unchanged(self) -> None:
        if not np.array_equal(self._first_cross(), self._fingerprint):
            raise ValueError(DATA_CHANGED)

    def whiten(self, values: Floats) -> Floats:
        """Rows lie along the last axis, here and in the next three methods."""
        if self.lower is not None:
            return np.asarray(solve_triangular(self.lower, values.T, lower=True).T)
        return values if self.root is None else values * self.root

    def loadings(self, whitened: Floats) -> Floats:
        """The multipliers of raw rows that equal these multipliers of whitened ones."""
        if self.lower is not None:
            return np.asarray(solve_triangular(self.lower, whitened.T, lower=True, trans=1).T)
        return self.whiten(whitened)

    def whitened_loadings(self, name: str, raw: Floats) -> Floats:
        """The inverse of `loadings`."""
        if self.root is None:
            return raw if self.lower is None else raw @ self.lower
        checks.require((self.root > 0) | (raw == 0), name, raw, "that row has no weight")
        return raw / np.where(self.root > 0, self.root, 1)

    def aligned(self, name: str, values: Data) -> Floats:
        """A vector with an entry for each row; those of dropped rows may still be in it."""
        array, kept = np.atleast_1d(checks.floats(name, values)), self.data.kept
        if kept is not None and len(array) == len(kept):
            array = array[kept]
        return vector_of(name, array, self.n, "rows")

    def whitened_mean(self, mean: Data) -> Floats:
        values = self.aligned("mean", mean)
        return self.whiten(values if self.offset is None else values - self.offset[0])

    @cached_property
    def _sparse(self) -> Any:
        return self.design.indexed and self.design.indexed.to_sparse(self.n)

    @cached_property
    def _whitened(self) -> Floats:
        return self.whiten(self.unweighted(slice(0, self.n)).T).T

    def _dense(self, rows: slice) -> Floats:
        design, start = self.design, int(self.design.intercept)
        by_column = bool(design.blocks) and design.blocks[0].strides[1] == 8
        out = np.empty((rows.stop - rows.start, design.n_dense), order="F" if by_column else "C")
        out[:, :start] = 1
        for block in design.blocks:
            place = slice(start, start := start + block.shape[2])
            np.subtract(block[0, rows], design.centre[place], out=out[:, place])
        return out

    def unweighted(self, rows: slice) -> Floats:
        out = self._dense(rows)
        if self._sparse is not None:
            out = np.hstack([out, self._sparse[rows].toarray()])[:, self.columns]
        return out

    def sparse(self) -> Any:
        """The unweighted working columns but the intercept, for a design that has sparse ones."""
        first, matrix = int(self.design.intercept), self._sparse
        if self.design.blocks:
            dense = scipy.sparse.csr_array(self._dense(slice(0, self.n))[:, first:])
            matrix = scipy.sparse.hstack([dense, matrix], format="csr")
        chosen = self.columns[first:] - first
        return matrix if np.array_equal(chosen, np.arange(matrix.shape[1])) else matrix[:, chosen]

    def block(self, rows: slice) -> Floats:
        """A new array with these rows of the whitened working columns."""
        if self.lower is not None:
            return self._whitened[rows].copy()
        out = self.unweighted(rows)
        if self.root is not None:
            out *= self.root[rows, None]
        return out

    def multiplier(self, matrix: Floats, *, whitened: bool = True) -> Callable[[slice], Floats]:
        """The function from a range of rows to ``block(rows) @ matrix``, which stays sparse."""
        if whitened and self.lower is not None:
            return lambda rows: self._whitened[rows] @ matrix
        full, sparse = np.zeros((self.design.size, matrix.shape[1])), self._sparse
        full[self.columns] = matrix

        def product(rows: slice) -> Floats:
            out = self._dense(rows) @ full[: self.design.n_dense]
            if sparse is not None:
                out += sparse[rows] @ full[self.design.n_dense :]
            if whitened and self.root is not None:
                out *= self.root[rows, None]
            return out

        return product

    def over_blocks(self, task: Callable[[slice], Result], width: int) -> list[Result]:
        """Run a task on blocks of rows that fit the cache, when each row needs `width` numbers."""
        blocks = threads.split(self.n, max(256, 100_000 // width))
        if len(blocks) == 1:
            return [task(blocks[0])]
        with threads.serial_blas:
            return threads.run(task, blocks, self.workers, self._label)

    def total(self, task: Callable[[slice], Floats], width: int, least: int = 256) -> Floats:
        """The sum of a task over blocks of rows, with few of its results held at once."""
        size = max(least, 100_000 // width)
        if self.n <= size:
            return task(slice(0, self.n))
        blocks = threads.split(self.n, size)

        def add(group: slice) -> Floats:
            first, *others = blocks[group]
            result = task(first)
            for rows in others:
                result += task(rows)
            return result

        groups = threads.split(len(blocks), min(-(-len(blocks) // 8), 64))
        with threads.serial_blas:
            parts = threads.run(add, groups, self.workers, self._label)
        return sum(parts[1:], parts[0])

    def products(self, rotation: Floats | None = None) -> tuple[Floats, Floats]:
        """X'X and y X, for the whitened working columns X, or those times a rotation."""
        plain = rotation is None and self.lower is None
        if plain and len(self.y) <= 4 and self.design.n_dense <= _WIDEST_FOR_KERNEL:
            gram = self.design.gram(np.ones(self.n) if self.weights is None else self.weights)
            others = [self.design.transposed_product(self.loadings(y)) for y in self.y[1:]]
            cross = np.array([self._fingerprint * (not self._blank), *others])
            return gram[self.columns][:, self.columns], cross[:, self.columns]
        block = self.block if rotation is None else self.multiplier(rotation)

        def both(rows: slice) -> Floats:
            columns = block(rows)
            return np.vstack([columns.T @ columns, self.y[:, rows] @ columns])

        stacked = self.total(both, self.size, least=2 * self.size + 256)
        return stacked[: self.size], stacked[self.size :]

    def fitted(self, working: Floats) -> Floats:
        """On the data's own scale, from a row of working coefficients for each response."""
        product = self.multiplier(working.T, whitened=False)
        return np.vstack(self.over_blocks(product, self.size + len(working))).T
