"""Samples laid out as one problem to a row, under SciPy's rules for axes and missing values.

A test supplies a solver, which sees only complete, contiguous float64 rows. Rows with missing
values reach it compacted, in groups of equal sizes.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.errors import warn
from estimand._core.typing import Array, Data, Flags, Floats, Indices, Values
from estimand.empirical._ranks import any_nan
from estimand.empirical.integers import exceeds_floats, with_exact_integers
from estimand.empirical.samples import Axes, as_axes

# It fills one row of results for each problem: the statistic, the p-value, then any others.
Solver = Callable[[list[Floats], Floats], object]

_VALUES_PER_TASK, _RAW_VALUES_PER_TASK = 1 << 17, 1 << 19
_FLOAT = np.dtype(float)
_PRECISIONS = {2: 2.0**-10, 4: 2.0**-23}


def precision_of(array: Array) -> float:
    """The spacing of an array's numbers next to 1, as far as float64 keeps it; 0 for integers."""
    return _PRECISIONS.get(array.itemsize, 2.0**-52) if array.dtype.kind == "f" else 0


def _huge_integers(arrays: list[Array]) -> bool:
    """Whether all hold integers, and some of those are too large for floats."""
    for array in arrays:
        if array.dtype.kind == "f":
            return False
    return any(exceeds_floats(array.dtype, array) for array in arrays)


class Batch:
    """The samples of one call. Their axes other than `axis` broadcast."""

    def __init__(
        self,
        samples: dict[str, Data],
        axis: Axes,
        nan_policy: str,
        keepdims: bool,
        workers: int | None,
        paired: bool = False,
    ) -> None:
        if workers is not None:
            threads.check_workers(workers)
        self.nan_policy = checks.option("nan_policy", nan_policy, checks.NAN_POLICIES)
        if self.nan_policy == "omit":
            samples = {name: with_exact_integers(data, "omit") for name, data in samples.items()}
        self.workers, self.paired, self._given = workers, paired, samples
        # For a sample that is broadcast: its row in each problem.
        self._owners: list[Indices | None] | None = None
        self._masks: list[Flags] | None = None
        self.problems: tuple[int, ...] = ()
        arrays, masked, flat = [], False, axis == 0 or axis == -1
        for name, data in samples.items():
            arrays.append(array := checks.reals(name, data))
            masked = masked or (array is not data and checks.mask_of(data) is not None)
            flat = flat and array.ndim == 1
        if flat and not masked:
            self.rows = [array[None] for array in arrays]
            self.shape: tuple[int, ...] = (1,) if keepdims else ()
        else:
            self._lay_out(arrays, masked, axis, keepdims)
        if paired and self.rows[0].shape[1] != self.rows[-1].shape[1]:
            self._broadcast_pairs()

    def _lay_out(self, arrays: list[Array], masked: bool, axis: Axes, keepdims: bool) -> None:
        ndim = max(1, *(array.ndim for array in arrays))
        axes = as_axes(axis, ndim)
        others = [i for i in range(ndim) if i not in axes]
        shapes = [(1,) * (ndim - array.ndim) + array.shape for array in arrays]
        own = [tuple(shape[i] for i in others) for shape in shapes]
        try:
            self.problems = np.broadcast_shapes(*own)
        except ValueError:
            given = ", ".join(f"{k} {a.shape}" for k, a in zip(self._given, arrays, strict=True))
            raise ValueError(f"the shapes do not broadcast outside axis {axis}: {given}") from None
        sizes = iter(self.problems)
        kept = tuple(1 if i in axes else next(sizes) for i in range(ndim))
        self.shape = kept if keepdims else self.problems

        def as_rows(array: Array, j: int) -> Array:
            moved = array.reshape(shapes[j]).transpose(*others, *axes)
            return moved.reshape(math.prod(own[j]), math.prod(shapes[j][i] for i in axes))

        self.rows = [as_rows(array, j) for j, array in enumerate(arrays)]
        if masked:
            masks = map(checks.mask_of, self._given.values())
            self._masks = [
                np.zeros(self.rows[j].shape, dtype=bool) if mask is None else as_rows(mask, j)
                for j, mask in enumerate(masks)
            ]
        if any(shape != self.problems for shape in own):
            self._owners = [
                None
                if shape == self.problems
                else np.broadcast_to(
                    np.arange(math.prod(shape)).reshape(shape), self.problems
                ).ravel()
                for shape in own
            ]

    def _broadcast_pairs(self) -> None:
        lengths = [rows.shape[1] for rows in self.rows]
        if 1 not in lengths:
            first, second = self._given
            raise ValueError(
                f"{first} and {second} are paired, but have {lengths[0]} and {lengths[1]} "
                "observations"
            )
        n = math.prod(lengths)
        self.rows = [np.broadcast_to(rows, (len(rows), n)) for rows in self.rows]
        if self._masks is not None:
            self._masks = [np.broadcast_to(mask, (len(mask), n)) for mask in self._masks]

    def keep_order_exactly(self, count: int | None = None) -> Array | None:
        """Replace integers that floats would merge by codes, and return what these stand for.

        It concerns the first `count` samples.
        """
        arrays = self.rows[:count]
        if not _huge_integers(arrays):
            return None
        common, pooled = np.result_type(*arrays), [rows.ravel() for rows in arrays]
        values, codes = np.unique(
            np.concatenate(pooled, dtype=object if common.kind == "f" else common),
            return_inverse=True,
        )
        parts = np.split(codes, np.cumsum([len(part) for part in pooled])[:-1])
        self.rows[:count] = [part.reshape(a.shape) for part, a in zip(parts, arrays, strict=True)]
        return values

    def prepare_differences(self) -> list[float]:
        """The precisions of two paired samples.

        Integers that floats would round are replaced by their difference and 0.
        """
        precisions = [precision_of(rows) for rows in self.rows]
        if _huge_integers(self.rows):
            first, second = self._take(self.rows, slice(None))
            gaps = (first.astype(object) - second.astype(object)).astype(float)
            if self._masks is not None:
                self._masks = self._take(self._masks, slice(None))
            self.rows, self._owners = [gaps, np.zeros_like(gaps)], None
        return precisions

    def sort_and_pair_with(self, function: Callable[[Floats], Floats]) -> None:
        """Sort the only sample, and add a function of it, called once and on no NaN, as a pair."""
        rows = self.rows[0]
        if self._masks is not None:
            rows = np.where(self._masks[0], np.nan, rows)
            self._masks = [np.sort(self._masks[0])] * 2
        filled = ordered = sorting.sort_rows(rows, self.workers)
        if ordered.size and any_nan(ordered):
            present = ordered[ordered == ordered]
            if present.size:
                largest = np.fmax.reduce(ordered, axis=1, keepdims=True, initial=present.min())
                filled = np.fmin(ordered, largest)
            else:
                filled = ordered[:0]
        values = ordered
        if filled.size:
            values = function(filled.reshape(*self.problems, -1)).reshape(ordered.shape)
        self.rows, self.paired = [ordered, values], True

    def solve(
        self, solver: Solver, width: int, undefined: str, cost: int = 0, raw: bool = False
    ) -> Sequence[Values]:
        """The `width` results, each a scalar or an array.

        `undefined` says why a p-value can be NaN. `cost` is the work of one problem beyond reading
        it, in values read. A `raw` solver takes any layout, and gives a NaN p-value for a NaN, so
        that complete data need no copy and no search.
        """
        size = math.prod(self.problems)
        out = np.empty((size, width))
        if size == 1:
            spoiled, empty = self._solve_rows(solver, self.rows, self._masks, out, raw)
            failed = int(math.isnan(out[0, 1]))
        else:

            def task(some: slice) -> tuple[int, int]:
                masks = None if self._masks is None else self._take(self._masks, some)
                return self._solve_rows(solver, self._take(self.rows, some), masks, out[some], raw)

            cost += sum(rows.shape[1] for rows in self.rows) + 1
            tasks = threads.split(size, (_RAW_VALUES_PER_TASK if raw else _VALUES_PER_TASK) // cost)
            counts = threads.run(task, tasks, self.workers, "tests")
            spoiled, empty = (sum(count[j] for count in counts) for j in range(2))
            failed = int(np.isnan(out[:, 1]).sum())
        if failed > spoiled:
            causes = {"a sample has no observations": empty, undefined: failed - spoiled - empty}
            cause = ", or ".join(text for text, count in causes.items() if count)
            share = "" if size == 1 else f" in {failed - spoiled} of {size} problems"
            warn(f"the p-value is NaN{share}: {cause}")
        if not self.shape:
            return out[0]  # type: ignore[no-any-return]
        return list(out.T.copy().reshape(width, *self.shape))

    def _take(self, arrays: list[Array], some: slice) -> list[Array]:
        owners = self._owners or [None] * len(arrays)
        return [
            array[some if owner is None else owner[some]]
            for array, owner in zip(arrays, owners, strict=True)
        ]

    def _solve_rows(
        self, solver: Solver, given: list[Array], masks: list[Flags] | None, out: Floats, raw: bool
    ) -> tuple[int, int]:
        """Return how many problems a NaN has spoiled, and how many have an empty sample."""
        if raw and masks is None and all(array.size for array in given):
            usual = [a if a.dtype is _FLOAT and a.flags.aligned else a.astype(float) for a in given]
            solver(usual, out)
            if not math.isnan(out[0, 1] if len(out) == 1 else out[:, 1].sum()):
                return 0, 0
        rows, complete = [], masks is None
        for array in given:
            rows.append(array := checks.contiguous(array))
            complete = complete and array.size > 0 and not any_nan(array)
        if complete:
            solver(rows, out)
            return 0, 0

        out[:] = np.nan
        missing = [np.isnan(array) for array in rows]
        spoiled = np.zeros(len(out), dtype=bool)
        for j, absent in enumerate(missing):
            if self.nan_policy != "omit":
                spoiled |= (absent if masks is None else absent & ~masks[j]).any(axis=1)
            if masks is not None:
                absent |= masks[j]
        if self.nan_policy == "raise" and spoiled.any():
            for name, data in self._given.items():
                array, mask = checks.reals(name, data), checks.mask_of(data)
                checks.no_nan(name, array if mask is None else np.where(mask, 0, array))
        if self.paired:
            missing = [np.logical_or.reduce(missing)] * len(rows)
        sizes = np.stack([absent.shape[1] - absent.sum(axis=1) for absent in missing])
        usable = np.flatnonzero(sizes.all(axis=0) & ~spoiled)
        usable = usable[np.lexsort(sizes[:, usable])]
        changes = np.flatnonzero(np.diff(sizes[:, usable]).any(axis=0)) + 1
        for group in np.split(usable, changes) if len(usable) else []:
            found = np.empty((len(group), out.shape[1]))
            kept = zip(rows, missing, strict=True)
            solver([a[group][~absent[group]].reshape(len(group), -1) for a, absent in kept], found)
            out[group] = found
        n_spoiled = int(spoiled.sum())
        return n_spoiled, len(out) - len(usable) - n_spoiled


def named(samples: Sequence[Data], call: str) -> dict[str, Data]:
    """The groups of a test for several samples."""
    if len(samples) < 2:
        raise _TooFewSamples(
            f"{call} needs at least two samples, each as its own argument, not {len(samples)}"
        )
    return {f"samples[{j}]": sample for j, sample in enumerate(samples)}


class _TooFewSamples(TypeError, ValueError):
    """SciPy raises the first from `f_oneway`, and the second from `kruskal`."""
