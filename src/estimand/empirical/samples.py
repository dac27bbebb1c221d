"""An array seen as samples along some axes, and the route to their quantiles."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from estimand._core import checks, sorting, threads
from estimand._core.errors import warn
from estimand._core.typing import Array, Data, Floats, Values
from estimand.empirical import _quantiles, selection, weighting
from estimand.empirical.integers import exceeds_floats, with_exact_integers
from estimand.empirical.levels import Levels, interpolate

Axes = int | Sequence[int] | None

_VALUES_PER_TASK = 1 << 17
NO_DATA = "a sample has no observations, so its quantiles are NaN"


def as_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    try:
        return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim, "axis")
    except (TypeError, OverflowError):
        raise TypeError(f"axis must number an axis, or several, not {axis!r}") from None


class Samples:
    """An array seen as one sample to a row."""

    def __init__(self, a: Data, axis: Axes, nan_policy: str, workers: int | None) -> None:
        threads.check_workers(workers)
        self.workers = workers
        self.nan_policy = checks.option("nan_policy", nan_policy, checks.NAN_POLICIES)
        a = with_exact_integers(a, self.nan_policy)
        self.array = checks.reals("a", a)
        self.mask = checks.mask_of(a)
        ndim = self.array.ndim
        self.axes = as_axes(axis, ndim)
        self.rows = self._as_rows(self.array)
        self.size = self.rows.shape[1]

    def _as_rows(self, array: Array) -> Array:
        if array.ndim == len(self.axes):
            return (array.T if self.array.flags.fnc else array).reshape(1, -1)
        others = [i for i in range(array.ndim) if i not in self.axes]
        n_rows = math.prod(array.shape[i] for i in others)
        n = math.prod(array.shape[i] for i in self.axes)
        return array.transpose(*others, *self.axes).reshape(n_rows, n)

    def result_shape(self, keepdims: bool) -> tuple[int, ...]:
        sizes = enumerate(self.array.shape)
        if keepdims:
            return tuple([1 if i in self.axes else size for i, size in sizes])
        return tuple([size for i, size in sizes if i not in self.axes])

    def quantiles(self, levels: Levels, mass_name: str, mass: Data) -> Array:
        """One row of quantiles for each sample."""
        rows = self.rows
        if rows.size == 0 or len(levels.q) == 0:
            if rows.shape[1] == 0:
                warn(NO_DATA)
            return np.full((len(rows), len(levels.q)), np.nan)
        if mass is not None or self.mask is not None:
            values = self._weighted(levels, mass_name, mass)
        else:
            values = self._unweighted(levels)
            # Conversion to float keeps the order, so a small result is exact whatever the rest is.
            if levels.selects and exceeds_floats(rows.dtype, values):
                values = np.sort(rows, axis=1)[:, levels.positions(rows.shape[1])[0]]
        keeps_dtype = levels.selects and rows.dtype.kind in "iu" and not np.isnan(values).any()
        return values.astype(rows.dtype.newbyteorder("=") if keeps_dtype else float, copy=False)

    def _unweighted(self, levels: Levels) -> Floats:
        n_rows, n = self.rows.shape
        out = np.empty((n_rows, len(levels.q)))
        solve = self._solve_long if n >= selection.LONG else self._solve_short
        if n_rows == 1:
            fewest = solve(self.rows, levels, out)
        else:
            tasks = threads.split(n_rows, _VALUES_PER_TASK // n)
            fewest = min(
                threads.run(lambda t: solve(self.rows[t], levels, out[t]), tasks, self.workers)
            )
        if fewest < n:
            if self.nan_policy == "raise":
                checks.no_nan("a", self.array)
            if self.nan_policy == "omit":
                levels.check_size(fewest)
                if fewest == 0:
                    warn(NO_DATA)
        return out

    def _solve_short(self, rows: Array, levels: Levels, out: Floats) -> int:
        n = rows.shape[1]
        if n <= _quantiles.SHORT and len(rows) >= _quantiles.SPARE:
            rows = checks.floats("a", rows)
            if _quantiles.of_short_rows(rows, levels.q, levels.method, levels.precision, out):
                return int(n)
        work = None
        if n > 128 and 4 * len(levels.q) < n.bit_length() + 2:
            rows, work = checks.contiguous(rows), np.empty(2 * (n + _quantiles.SPARE))
        else:
            rows = sorting.sort_rows(rows, 1)
        omit = self.nan_policy == "omit"
        return _quantiles.of_rows(rows, levels.q, levels.method, levels.precision, omit, work, out)

    def _solve_long(self, rows: Array, levels: Levels, out: Floats) -> int:
        x = rows[0]
        low, high, fractions = levels.positions(len(x))
        values = selection.select(x, np.concatenate([low, high]), self.workers)
        if values is not None:
            out[0] = interpolate(values[: len(low)], values[len(low) :], fractions)
            return len(x)
        out[0] = np.nan
        if self.nan_policy != "omit":
            return 0
        pieces = threads.run(lambda c: x[c][x[c] == x[c]], sorting.chunks_of(len(x)), self.workers)
        rest = np.concatenate(pieces)[None]
        solve = self._solve_long if rest.size >= selection.LONG else self._solve_short
        return solve(rest, levels, out) if rest.size else 0

    def _mass_like_array(self, name: str, given: Data) -> Floats:
        shape = self.array.shape
        if given is None:
            return np.ones(shape)
        mass = checks.floats(name, given)
        if (mask := checks.mask_of(given)) is not None:
            mass = np.where(mask, 0.0, mass)
        checks.weights(name, mass, whole=name == "frequencies")
        if mass.shape == shape:
            return mass
        along = tuple(shape[i] for i in self.axes)
        if mass.shape != along:
            raise ValueError(
                f"{name} has shape {mass.shape}, but must match a, {shape}, or its axis, {along}"
            )
        others = [i for i in range(len(shape)) if i not in self.axes]
        return np.broadcast_to(np.expand_dims(mass.transpose(np.argsort(self.axes)), others), shape)

    def _weighted(self, levels: Levels, name: str, given: Data) -> Array:
        array, mass = self.array, self._mass_like_array(name, given)
        if self.mask is not None:
            mass = np.where(self.mask, 0.0, mass)
        spoiled: Values = np.zeros(len(self.rows), dtype=bool)
        if np.isnan(array.min()) or np.isnan(mass.min()):
            missing = np.isnan(array) | np.isnan(mass)
            if self.nan_policy == "raise":
                checks.no_nan("a", np.where(mass == 0, 0, array))
                checks.no_nan(name, mass)
            if self.nan_policy == "propagate":
                spoiled = self._as_rows(missing & (mass != 0)).any(axis=1)
            array, mass = np.where(missing, 0, array), np.where(missing, 0.0, mass)
        rows, mass = self._as_rows(array), self._as_rows(mass)
        counts = name == "frequencies"

        def solve(task: slice) -> tuple[Array, Floats]:
            x, weight = rows[task], mass[task]
            long = len(x) == 1 and x.size >= max(selection.LONG_WEIGHTED, 200 * len(levels.q))
            if long and not exceeds_floats(x.dtype, x) and not sorting.is_sorted(x[0]):
                pair = checks.contiguous(x[0]), checks.contiguous(weight[0])
                x, weight = (
                    a[None] for a in selection.condensed(*pair, levels, counts, self.workers)
                )
            ordered, cumulative = weighting.sort_and_accumulate(x, weight, counts, self.workers)
            return levels.of_weighted(ordered, cumulative, counts), cumulative[:, -1].copy()

        tasks = threads.split(len(rows), _VALUES_PER_TASK // rows.shape[1])
        solved = threads.run(solve, tasks, self.workers)
        values, totals = map(np.concatenate, zip(*solved, strict=True))
        levels.check_size(totals.min(where=~spoiled, initial=np.inf))
        empty = (totals == 0) & ~spoiled
        if empty.any():
            warn(NO_DATA)
        undefined = empty | spoiled
        return np.where(undefined[:, None], np.nan, values) if undefined.any() else values
