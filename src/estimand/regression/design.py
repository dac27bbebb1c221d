"""The design matrix as an interface: products with it, without ever forming it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse

from estimand._core import checks, threads
from estimand._core.typing import Array, Flags, Floats, Indices
from estimand.regression._design import DesignKernel
from estimand.regression._products import Rows, batch_product, mirrored

Result = TypeVar("Result")

# About half a millisecond of work, in multiply-adds.
WORK_PER_TASK = 20_000_000


def blas_limit(size: int) -> AbstractContextManager[None]:
    """One BLAS thread beside ours, where a Gram matrix is large enough to wake the others."""
    return threads.serial_blas if size > 16 else nullcontext()


class Indexed(NamedTuple):
    """Columns stored as a few entries in each row; see `DesignKernel`."""

    indices: Array
    row_starts: Array | None
    values: Floats | None
    reach: Floats

    @classmethod
    def from_sparse(cls, matrix: "scipy.sparse.csr_array[np.float64]") -> Self:
        """From a matrix in canonical form."""
        reach = np.zeros(matrix.shape[1])
        with np.errstate(invalid="ignore"):
            np.maximum.at(reach, matrix.indices, np.abs(matrix.data))
        return cls(
            np.ascontiguousarray(matrix.indices, dtype=np.int32),
            np.ascontiguousarray(matrix.indptr, dtype=np.int64),
            checks.contiguous(matrix.data),
            reach,
        )

    def to_sparse(self, n_rows: int) -> "scipy.sparse.csr_array[np.float64]":
        starts = self.row_starts
        if starts is None:
            starts = np.arange(n_rows + 1) * (len(self.indices) // n_rows)
        values = np.ones(len(self.indices)) if self.values is None else self.values
        shape = (n_rows, len(self.reach))
        return scipy.sparse.csr_array((values, self.indices, starts), shape=shape)

    def take(self, rows: Indices | Flags, n_rows: int) -> Self:
        if self.row_starts is None:
            return self._replace(indices=self.indices.reshape(n_rows, -1)[rows].ravel())
        return self.from_sparse(self.to_sparse(n_rows)[rows])


class Design:
    """An intercept if any, dense columns less their `centre`, then indexed columns.

    `blocks` are float64 arrays (batch, rows, columns), which are referred to and not copied. The
    products are those of the first design in the batch; `pick` gives another.
    """

    is_chunked = False

    def __init__(
        self,
        n_rows: int,
        intercept: bool,
        blocks: list[Floats],
        indexed: Indexed | None = None,
        workers: int | None = None,
        centre: Floats | None = None,
    ) -> None:
        self.n_rows, self.intercept, self.blocks = n_rows, intercept, blocks
        self.indexed, self.workers = indexed, workers
        self.kernel = DesignKernel(n_rows, intercept, blocks, *(indexed or ()))
        self.size, self.n_dense = self.kernel.size, self.kernel.n_dense
        self.centre = np.zeros(self.size) if centre is None else centre
        # The dense columns whose values were rounded to float32.
        self.single_precision: list[int] = []

    def with_columns(self, blocks: list[Floats], centre: Floats | None = None) -> "Design":
        """The same intercept and indexed columns, around other dense ones."""
        design = Design(self.n_rows, self.intercept, blocks, self.indexed, self.workers, centre)
        design.single_precision = self.single_precision
        return design

    def __reduce__(self) -> Any:
        return Design, (
            self.n_rows,
            self.intercept,
            self.blocks,
            self.indexed,
            self.workers,
            self.centre,
        )

    def pick(self, which: int) -> "Design":
        return self.with_columns([block[which : which + 1] for block in self.blocks])

    def take(self, rows: Indices | Flags) -> "Design":
        """A copy of some rows."""
        n_rows = int(rows.sum()) if rows.dtype == bool else len(rows)
        indexed = self.indexed and self.indexed.take(rows, self.n_rows)
        blocks = [block[:, rows] for block in self.blocks]
        return Design(n_rows, self.intercept, blocks, indexed, self.workers, self.centre)

    def to_array(self) -> Floats:
        """All columns as one dense matrix; meant for a few rows."""
        parts = [np.ones((self.n_rows, int(self.intercept))), *(block[0] for block in self.blocks)]
        if self.indexed is not None:
            parts.append(self.indexed.to_sparse(self.n_rows).toarray())
        return np.hstack(parts) - self.centre

    @property
    def work(self) -> int:
        """The rough cost of one pass that forms the Gram matrix, in multiply-adds."""
        entries = 0 if self.indexed is None else len(self.indexed.indices) / max(self.n_rows, 1)
        scattered = 12 * entries * (entries / 2 + self.n_dense + 3)
        return int(self.n_rows * (100 + self.n_dense * (self.n_dense / 2 + 8) + scattered))

    @property
    def n_chunks(self) -> int:
        """Into how many tasks a pass is cut. Each has a Gram matrix, so memory limits them."""
        if (by_work := self.work // WORK_PER_TASK) < 2:
            return 1
        if by_work > 8:
            by_work = 2 * int(np.sqrt(2 * by_work))
        by_memory = max(1 << 21, self.n_rows * self.n_dense // 32) // max(self.size, 1) ** 2
        return max(1, min(by_work + by_work % 2 * (by_work > 1), max(by_memory, 2)))

    @cached_property
    def chunks(self) -> list[slice]:
        return threads.split(self.n_rows, -(-self.n_rows // self.n_chunks))

    def over_chunks(self, task: Callable[[Rows], Result]) -> list[Result]:
        if len(self.chunks) == 1:
            return [task(Rows(self.kernel, 0, self.centre, 0, self.n_rows))]

        def on_rows(chunk: slice) -> Result:
            return task(Rows(self.kernel, 0, self.centre, chunk.start, chunk.stop))

        return threads.run(on_rows, self.chunks, self.workers)

    def product(self, coef: Floats, *, exact: bool = False) -> Floats:
        """X coef. If `exact`, cancellation among the terms costs no accuracy."""
        out, coef = np.empty(self.n_rows), checks.contiguous(coef)
        self.over_chunks(lambda rows: rows.product(coef, exact, out))
        return out

    def products(self, designs: Indices, centres: Floats, coefs: Floats) -> Floats:
        """Row i is design ``designs[i]``, less ``centres[i]``, times ``coefs[i]``."""
        out = np.empty((len(designs), self.n_rows))
        rows_per_task = WORK_PER_TASK // (20 * (self.n_dense + 4))
        if len(designs) * (self.n_rows + 100) <= rows_per_task and out.size:
            batch_product(self.kernel, designs, centres, coefs, 0, self.n_rows, out)
            return out
        tasks = [
            (fits, rows)
            for fits in threads.split(len(designs), rows_per_task // (self.n_rows + 100))
            for rows in threads.split(self.n_rows, rows_per_task)
        ]

        def multiply(task: tuple[slice, slice]) -> None:
            fits, rows = task
            batch_product(
                self.kernel,
                designs[fits],
                centres[fits],
                coefs[fits],
                rows.start,
                rows.stop,
                out[fits],
            )

        threads.run(multiply, tasks, self.workers)
        return out

    def transposed_product(self, values: Floats) -> Floats:
        """X' values."""
        parts = self.over_chunks(lambda rows: rows.transposed_product(values))
        return sum(parts[1:], parts[0])

    def gram(self, weights: Floats) -> Floats:
        """X' diag(weights) X."""
        parts = self.over_chunks(lambda rows: rows.gram(weights))
        return mirrored(sum(parts[1:], parts[0]))

    def quadratic_forms(self, matrix: Floats) -> Floats:
        """The diagonal of X matrix X', for a symmetric matrix."""
        out, matrix = np.empty(self.n_rows), checks.contiguous(matrix)
        self.over_chunks(lambda rows: rows.quadratic_forms(matrix, out))
        return out

    def sums_by_group(self, values: Floats, groups: Indices, n_groups: int) -> Floats:
        """For each group, numbered from 0, the sum of its rows times their values."""
        out = np.zeros((n_groups, self.size))
        Rows(self.kernel, 0, self.centre, 0, self.n_rows).add_by_group(values, groups, out)
        return out
