"""Ranks."""

import numpy as np

from estimand._core import checks, sorting, threads
from estimand._core.labels import label_codes
from estimand._core.typing import Array, Data, Flags, Floats, Indices
from estimand.empirical import _ranks
from estimand.empirical.integers import exceeds_floats, with_exact_integers
from estimand.empirical.samples import as_axes

_METHODS = {
    "average": _ranks.AVERAGE,
    "min": _ranks.LOWEST,
    "max": _ranks.HIGHEST,
    "dense": _ranks.DENSE,
    "ordinal": _ranks.ORDINAL,
}
_VALUES_PER_TASK = 1 << 16
_FLOAT = np.dtype(float)


def sort_rows_with_order(rows: Floats, workers: int | None, stable: bool) -> tuple[Floats, Indices]:
    """Contiguous rows without NaN, each sorted, and the orders that sort them."""
    n = rows.shape[1]
    ordered: Floats
    if n <= _ranks.SHORT:
        ordered, order = np.empty(rows.shape), np.empty(rows.shape, dtype=np.intp)
        _ranks.sort_short(rows, ordered, order)
    elif n < (1024 if stable else 1 << 14):
        order = np.argsort(rows, kind="stable" if stable else None)
        ordered = np.sort(rows)
    elif len(rows) == 1:
        ordered, order = sorting.sort_with_order(rows[0], workers)
        return ordered[None], order[None]
    else:
        pairs = [sorting.sort_with_order(row, workers) for row in rows]
        ordered, order = map(np.stack, zip(*pairs, strict=True))
    return ordered, order


def rank_rows(
    rows: Floats, method: int, scores: Floats | None, out: Floats, workers: int | None
) -> bool:
    """Write the ranks of contiguous rows, or their `scores`. Return False if there is a NaN."""
    if rows.shape[1] <= _ranks.SHORT:
        return _ranks.rank_short(rows, method, scores, out)
    if _ranks.any_nan(rows):
        return False
    ordered, order = sort_rows_with_order(rows, workers, stable=method == _ranks.ORDINAL)
    _ranks.rank_sorted(ordered, order, method, scores, out)
    return True


def rankdata(
    a: Data,
    method: str = "average",
    *,
    axis: int | None = None,
    nan_policy: str = "propagate",
    workers: int | None = None,
) -> Array:
    """Ranks, counted from 1, called as `scipy.stats.rankdata` is.

    Parameters
    ----------
    a : array_like
        Numbers, text or dates. Integers are compared exactly. Masked entries are
        left out, and get NaN.
    method : {"average", "min", "max", "dense", "ordinal"}
        Tied values share the mean, the lowest or the highest of their ranks; or get the number of
        distinct values up to theirs; or are ranked in order of appearance.
    axis : int, optional
        The axis along which to rank. By default the array is flattened.
    nan_policy : {"propagate", "omit", "raise"}
        Whether a NaN makes all ranks of its sample NaN, only its own, or is an error.
    workers : int, optional
        The number of threads; by default all.

    Returns
    -------
    ndarray
        Floats for "average" or if a value is missing, otherwise integers.

    Examples
    --------
    >>> es.rankdata([0, 2, 3, 2])
    array([1. , 2.5, 4. , 2.5])
    >>> es.rankdata([[0, 2, 2], [7, 5, 6]], "min", axis=1)
    array([[1, 2, 2],
           [3, 1, 2]])
    """
    code = _METHODS[checks.option("method", method, _METHODS)]
    nan_policy = checks.option("nan_policy", nan_policy, checks.NAN_POLICIES)
    if workers is not None:
        threads.check_workers(workers)
    if type(a) is np.ndarray and a.ndim == 1 and axis in (None, 0, -1) and a.dtype is _FLOAT:
        # One clean sample, for which the general path would cost more than the ranks do.
        rows, out = a[None], np.empty((1, len(a)))
        if len(a) and a.flags.carray and rank_rows(rows, code, None, out, workers):
            found: Floats = out[0]
            return found if code == _ranks.AVERAGE else found.astype(np.int64)

    a = with_exact_integers(a, nan_policy)
    array, mask = _comparable(a), checks.mask_of(a)
    if axis is None:
        array, mask, axis = array.ravel(), None if mask is None else mask.ravel(), 0
    axis = as_axes(checks.count("axis", axis, -64), array.ndim)[0]
    swapped = array.swapaxes(axis, -1)
    if array.size == 0:
        return np.empty(array.shape, dtype=float if code == _ranks.AVERAGE else np.int64)
    rows = swapped.reshape(-1, swapped.shape[-1])
    masked = None if mask is None else mask.swapaxes(axis, -1).reshape(rows.shape)
    out = np.empty(rows.shape)

    def task(some: slice) -> bool:
        values = checks.contiguous(rows[some])
        if masked is None and rank_rows(values, code, None, out[some], workers):
            return True
        hidden = np.zeros(values.shape, dtype=bool) if masked is None else masked[some]
        spoiled = (np.isnan(values) & ~hidden).any(axis=1)
        if nan_policy == "raise" and spoiled.any():
            checks.no_nan("a", array if mask is None else np.where(mask, 0, array))
        out[some] = _rank_present(values, np.isnan(values) | hidden, code, workers)
        if nan_policy == "propagate":
            out[some][spoiled] = np.nan
        return False

    if rows.size <= _VALUES_PER_TASK:
        complete = task(slice(None))
    else:
        tasks = threads.split(len(rows), _VALUES_PER_TASK // rows.shape[1])
        complete = all(threads.run(task, tasks, workers))
    ranks = out.astype(np.int64) if complete and code != _ranks.AVERAGE else out
    return ranks.reshape(swapped.shape).swapaxes(axis, -1)


def _comparable(a: Data) -> Array:
    """Numbers that keep the order of `a` when they are read as floats."""
    array = np.asarray(a)
    if array.dtype.kind in "US" and not isinstance(a, np.ndarray):
        array = np.asarray(a, dtype=object)  # or a NaN among text would become "nan"
    if array.dtype.kind == "O":
        coded = {type(x) for x in array.flat if not checks.is_missing(x)} in ({str}, {int})
    else:
        coded = array.dtype.kind in "USmM" or exceeds_floats(array.dtype, array)
    if not coded or array.size == 0:
        return checks.reals("a", array)
    codes = label_codes("a", array.ravel(), array.size).reshape(array.shape)
    return np.where(codes < 0, np.nan, codes)


def _rank_present(rows: Floats, missing: Flags, method: int, workers: int | None) -> Floats:
    """Missing values stand in as infinities, behind which real infinities must not hide."""
    filled, out = np.where(missing, np.inf, rows), np.empty(rows.shape)
    if (infinite := (rows == np.inf) & ~missing).any():
        rank_rows(np.where(missing, -np.inf, rows), _ranks.DENSE, None, out, workers)
        filled = np.where(missing, np.inf, np.where(infinite, rows.shape[1], out))
    rank_rows(filled, method, None, out, workers)
    out[missing] = np.nan
    return out
