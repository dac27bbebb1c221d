"""From arrays, data frames and sparse matrices to designs, alike for fits and predictions."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from estimand._core import checks
from estimand._core.typing import Array, Data, Flags, Floats, Indices
from estimand.regression.design import Design, Indexed

if TYPE_CHECKING:
    from estimand.regression.formula import Formula

INTERCEPT = "intercept"
_SPARSE: Any = scipy.sparse.sparray | scipy.sparse.spmatrix


@dataclass(frozen=True)
class Encoding:
    """How the columns of a design arose, and which of them the user sees, in what order.

    Every level of a factor has a column, so that kernels need no special case for the reference
    level; that column is merely not among the `reported`.
    """

    intercept: bool
    n_inputs: int
    # The columns of a data frame, each with its levels or None; None for other inputs.
    levels: dict[Any, list[Any] | None] | None = None
    # The columns of a sparse matrix that are full enough to be stored densely.
    dense: Flags | None = None
    formula: "Formula | None" = None
    # The column of the data that was named as the offset.
    offset_column: str | None = None

    @cached_property
    def reported(self) -> Indices:
        if self.dense is not None:
            order = np.argsort(np.argsort(~self.dense, kind="stable")) + self.intercept
            return np.concatenate([np.arange(self.intercept), order])
        if self.levels is None:
            return np.arange(self.intercept + self.n_inputs)
        columns = list(range(self.intercept))
        next_dense = len(columns)
        next_level = next_dense + sum(levels is None for levels in self.levels.values())
        for name, levels in self.levels.items():
            if levels is None:
                columns.append(next_dense)
                next_dense += 1
            else:
                next_level += len(levels)
                columns += range(next_level - len(self._shown_levels(name)), next_level)
        return np.array(columns, dtype=np.intp)

    def _shown_levels(self, name: Any) -> list[Any]:
        """All but the reference level. As in R, the first factor stands in for an intercept."""
        factors = {key: levels for key, levels in (self.levels or {}).items() if levels is not None}
        return factors[name][self.intercept or name != next(iter(factors)) :]

    @cached_property
    def terms(self) -> dict[str, list[str]]:
        """The names of the coefficients, grouped by the input that they belong to."""
        terms = {INTERCEPT: [INTERCEPT]} if self.intercept else {}
        if self.formula is not None and self.formula.spec is not None:
            return terms | self.formula.terms
        if self.levels is None:
            return terms | {f"x{j}": [f"x{j}"] for j in range(1, self.n_inputs + 1)}
        for name, levels in self.levels.items():
            label = str(name)
            while label in terms:
                label += "_"
            shown = None if levels is None else self._shown_levels(name)
            terms[label] = [label] if shown is None else [f"{label}[{level}]" for level in shown]
        return terms

    def containing(self, term: str) -> list[str]:
        """The interactions that a term is part of."""
        factors = {} if self.formula is None else self.formula.factors
        return [other for other in factors if factors[term] < factors[other]]

    @cached_property
    def names(self) -> list[str]:
        return [name for names in self.terms.values() for name in names]


def _is_single(values: Array) -> bool:
    return values.dtype.kind == "f" and values.itemsize == 4


def _numpy_columns(X: Data, like: Encoding | None) -> dict[Any, Array] | None:
    """Those of a pandas frame of plain numbers, for which narwhals costs several small fits."""
    if type(X) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
        return None
    columns = {name: series.values for name, series in X.items()}
    names = columns if like is None or like.levels is None else like.levels
    plain = all(type(c := columns.get(k)) is np.ndarray and c.dtype.kind in "biuf" for k in names)
    return {name: columns[name] for name in names} if plain and len(columns) == X.shape[1] else None


class Predictors:
    """X as the user gave it, as arrays whose rows can be checked and dropped before encoding."""

    def __init__(self, X: Data, like: Encoding | None = None) -> None:
        self.batch_shape: tuple[int, ...] = ()
        self.mask = checks.mask_of(X)
        self.array: Floats | None = None
        self.sparse: scipy.sparse.csr_array[np.float64] | None = None
        # A factor is its codes and levels, and a numeric column its values and None.
        self.columns: dict[Any, tuple[Array, list[Any] | None]] = {}
        # For each numeric column, whether it came in single precision.
        self.single: list[bool] = []
        if type(X) is np.ndarray or not (self._read_sparse(X) or self._read_frame(X, like)):
            given = checks.reals("X", X)
            array = checks.floats("X", given if self.mask is None else X)
            if array.ndim == 0:
                raise ValueError("X must have a row for each observation, but is a single number")
            self.array = array[:, None] if array.ndim == 1 else array
            self.batch_shape = self.array.shape[:-2]
            self.n_rows, self.n_inputs = self.array.shape[-2:]
            self.single += [_is_single(given)] * self.n_inputs
            if self.mask is not None:
                self.mask = np.asarray(self.mask.reshape(self.array.shape).any(axis=-1))

    def _read_sparse(self, X: Data) -> bool:
        if not isinstance(X, _SPARSE):
            return False
        if X.dtype.kind not in "biuf":
            raise TypeError(f"X must hold real numbers, not values of dtype {X.dtype}")
        matrix: Any = scipy.sparse.csr_array(
            X.reshape(-1, 1) if X.ndim == 1 else X, dtype=np.float64
        )
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        self.sparse, (self.n_rows, self.n_inputs) = matrix, matrix.shape
        return True

    def _read_frame(self, X: Data, like: Encoding | None) -> bool:
        if (plain := _numpy_columns(X, like)) is not None:
            self.single = [_is_single(values) for values in plain.values()]
            self.columns = {name: (checks.floats("X", c), None) for name, c in plain.items()}
            self.n_rows, self.n_inputs = len(X), len(plain)
            return True
        import narwhals as nw

        from estimand.regression.factors import factorize

        frame = nw.from_native(X, allow_series=True, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame; collect it first")
        names = list(like.levels) if like is not None and like.levels is not None else None
        if isinstance(frame, nw.Series):
            single = names[0] if names and len(names) == 1 else frame.name or "x1"
            frame = frame.alias(single).to_frame()
        if not isinstance(frame, nw.DataFrame):
            return False
        for name in frame.columns if names is None else names:
            if name not in frame.columns:
                raise ValueError(f"X has no column {name!r}, which the fit used")
            series = frame.get_column(name)
            if (column := factorize(series)) is None:
                given = checks.reals(f"column {name!r}", series.to_numpy())
                self.single.append(_is_single(given))
            self.columns[name] = column or (checks.floats("X", given), None)
        self.n_rows, self.n_inputs = len(frame), len(self.columns)
        return True

    def missing_rows(self) -> Flags:
        if self.array is not None:
            return np.asarray(np.isnan(self.array).any(axis=-1))
        missing = np.zeros(self.n_rows, dtype=bool)
        if self.sparse is not None:
            missing |= np.isnan(abs(self.sparse).sum(axis=1))
        for values, levels in self.columns.values():
            missing |= np.isnan(values) if levels is None else values < 0
        return missing

    def fill_missing(self) -> None:
        """Put ordinary values in place of missing ones, whose rows will count for nothing."""
        if self.array is not None:
            self.array = np.where(np.isnan(self.array), 0, self.array)
        if self.sparse is not None:
            self.sparse = self.sparse.copy()
            self.sparse.data[np.isnan(self.sparse.data)] = 0
        for name, (values, levels) in self.columns.items():
            filled = (
                np.where(np.isnan(values), 0, values)
                if levels is None
                else np.where(values < 0, values.max(), values)
            )
            self.columns[name] = filled, levels

    def drop(self, rows: Flags) -> None:
        if self.array is not None:
            self.array = self.array[~rows]
        if self.sparse is not None:
            self.sparse = self.sparse[~rows]
        self.columns = {name: (c[~rows], levels) for name, (c, levels) in self.columns.items()}
        self.n_rows -= int(rows.sum())

    def require_finite(self) -> None:
        """Raise an error that names the first entry which is missing or infinite."""
        arrays = {f"X[{n!r}]": c for n, (c, levels) in self.columns.items() if levels is None}
        if self.array is not None:
            arrays["X"] = self.array
        if self.sparse is not None and not np.isfinite(self.sparse.data).all():
            entries = self.sparse.tocoo()
            at = np.argmin(np.isfinite(entries.data))
            arrays[f"X[{entries.row[at]}, {entries.col[at]}]"] = np.array(entries.data[at])
        for name, values in arrays.items():
            checks.finite(name, values)

    def encoding(self, intercept: bool) -> Encoding:
        """The encoding for a fit. Levels that no row has are dropped."""
        if self.sparse is not None:
            filled = np.bincount(self.sparse.indices, minlength=self.n_inputs)
            return Encoding(intercept, self.n_inputs, dense=filled > self.n_rows / 3)
        if self.array is not None:
            return Encoding(intercept, self.n_inputs)
        found: dict[Any, list[Any] | None] = {}
        for name, (codes, levels) in self.columns.items():
            if levels is not None:
                seen = np.zeros(len(levels) + 1, dtype=bool)
                seen[codes] = True
                levels = [levels[code] for code in np.flatnonzero(seen[:-1])]
            found[name] = levels
        return Encoding(intercept, self.n_inputs, found)

    def design(self, encoding: Encoding, workers: int | None) -> Design:
        if self.n_inputs != encoding.n_inputs:
            raise ValueError(
                f"X has {self.n_inputs} columns, but the fit had {encoding.n_inputs}; "
                "a one-dimensional X is one column"
            )
        known = list((encoding.levels or {}).values()) or [None] * self.n_inputs
        if self.array is None and self.sparse is None:
            blocks, indexed = self._encode_columns(known)
        elif any(known):
            raise TypeError("the fit has factors, so X must be a data frame")
        if encoding.dense is not None:
            blocks, indexed = self._encode_sparse(encoding.dense)
        elif self.array is not None:
            shape = (math.prod(self.batch_shape), self.n_rows, self.n_inputs)
            blocks, indexed = [self.array.reshape(shape)], None
        elif self.sparse is not None:
            blocks, indexed = [self.sparse.toarray()[None]], None
        design = Design(self.n_rows, encoding.intercept, blocks, indexed, workers)
        design.single_precision = [
            j + encoding.intercept for j, flag in enumerate(self.single) if flag
        ]
        return design

    def _encode_sparse(self, dense: Flags) -> tuple[list[Floats], Indexed | None]:
        matrix = self.sparse
        if matrix is None:
            columns = [values for values, _ in self.columns.values()]
            array: Any = np.column_stack(columns) if columns else self.array
            matrix = scipy.sparse.csr_array(array)
        if not dense.any():
            return [], Indexed.from_sparse(matrix)
        rest = None if dense.all() else Indexed.from_sparse(matrix[:, ~dense])
        return [matrix[:, dense].toarray()[None]], rest

    def _encode_columns(self, known: list[Any]) -> tuple[list[Floats], Indexed | None]:
        from estimand.regression.factors import recode

        blocks, n_levels = [], 0
        indices = np.empty((self.n_rows, sum(k is not None for k in known)), dtype=np.int32)
        places = iter(indices.T)
        for (name, (values, levels)), wanted in zip(self.columns.items(), known, strict=True):
            if wanted is None:
                if levels is not None:
                    raise TypeError(f"column {name!r} is a factor, but was numeric in the fit")
                blocks.append(values[None, :, None])
                continue
            if levels is None:
                distinct, values = np.unique(values, return_inverse=True)
                levels = distinct.tolist()
            codes = values if levels == wanted else recode(values, levels, wanted)
            if len(codes) and codes.min() < 0:
                row = int(np.argmax(codes < 0))
                if codes[row] == -1:
                    checks.no_nan(f"X[{name!r}]", np.where(codes == -1, np.nan, 0))
                raise ValueError(
                    f"X[{name!r}][{row}] is {levels[values[row]]!r}, a level that the fit never saw"
                )
            np.add(codes, n_levels, out=next(places), dtype=np.int32, casting="unsafe")
            n_levels += len(wanted)
        return blocks, Indexed(indices.ravel(), None, None, np.ones(n_levels)) if n_levels else None
