"""Quantiles of one clean sample, for which the general path would cost more than the work does.

Each gives None where it does not apply or meets a doubtful value. The general path then
answers, or names what is wrong.
"""

import numpy as np

from estimand._core import _buckets, checks
from estimand._core.typing import Array, Data, Floats, Values
from estimand.empirical import _quantiles
from estimand.empirical.levels import Levels
from estimand.empirical.selection import LONG_WEIGHTED

_FLOAT, _SINGLE, _SCALAR = np.dtype(np.float64), np.dtype(np.float32), np.float64
_ONE_THREAD, _SORTED = 1 << 20, 2048


def one(a: Array, q: float, method: int) -> Values:
    if not 0 < a.size < _ONE_THREAD:
        return None
    if a.dtype is not _FLOAT or not a.flags.carray:
        if a.dtype is not _FLOAT and a.dtype is not _SINGLE:
            return None
        a = checks.contiguous(a)
    value = _quantiles.of_vector(a, q, method)
    return _SCALAR(value) if value == value else None


def several(a: Array, q: Data, method: int) -> Floats | None:
    if a.dtype is not _FLOAT or not 0 < a.size <= _SORTED:
        return None
    if type(q) is list and q and type(q[0]) is float:
        q = checks.reals("q", q)
    if not (type(q) is np.ndarray and q.dtype is _FLOAT and q.ndim == 1 and q.flags.carray):
        return None
    ordered, out = a.flatten(), np.empty(len(q))
    ordered.sort()
    return out if _quantiles.of_sorted(ordered, q, method, out) else None


def weighted(a: Array, levels: Levels, mass: Data, counts: bool) -> Values:
    if not (type(mass) is np.ndarray and mass.shape == a.shape and mass.dtype.kind in "iuf"):
        return None
    if a.ndim != 1 or a.dtype.kind != "f" or not 0 < len(a) < LONG_WEIGHTED:
        return None
    x, cumulative, out = checks.contiguous(a), np.empty((1, len(a))), np.empty(len(levels.q))
    if not _quantiles.gather_masses(
        checks.contiguous(mass), order := x.argsort(), counts, cumulative
    ):
        return None
    _buckets.accumulate(cumulative)
    rule = levels.q, levels.method, levels.precision
    complete = _quantiles.of_weighted(x, order, cumulative, *rule, counts, out)
    return out.reshape(levels.shape)[()] if complete else None
