"""The edge of a set of numbers, to the last bit and with no need for a finite bracket."""

from collections.abc import Callable

import numpy as np

from estimand._core.typing import Array, Data, Floats, Values

_MAGNITUDE = np.int64(2**63 - 1)


def _reorder(bits: Array) -> Array:
    """Between a float's bits and an integer that sorts as the floats do, in either direction."""
    return np.asarray(bits ^ ((bits >> 63) & _MAGNITUDE))


def last_inside(
    inside: Callable[[Floats], Values], inner: Data, outer: Data, cost: int = 1
) -> Floats:
    """The farthest number from `inner` towards `outer` up to which `inside` holds.

    `inside` gets points with an extra first axis, and never `outer` itself, which is the answer if
    the set reaches it. Searching the floats by rank takes at most 64 halvings, and small problems
    make several in one call; `cost` is the number of terms that `inside` sums for one point.
    """
    inner, outer = np.broadcast_arrays(np.asarray(inner, float), np.asarray(outer, float))
    near, end = (_reorder(np.array(edge).view(np.int64)) for edge in (inner, outer))
    far, depth = end, int(np.clip(6 - np.log2(max(inner.size * -(-cost // 64), 1)), 1, 6))
    for _ in range(-(-64 // depth)):
        grid = np.stack([near, far])
        for _ in range(depth):
            middle = (grid[1:] >> 1) + (grid[:-1] >> 1) + (grid[1:] & grid[:-1] & 1)
            finer = np.empty((2 * len(grid) - 1, *near.shape), dtype=np.int64)
            finer[::2], finer[1::2] = grid, np.where(middle == grid[1:], grid[:-1], middle)
            grid = finer
        with np.errstate(all="ignore"):
            holds = inside(_reorder(grid[1:-1]).view(np.float64))
        index = np.logical_and.accumulate(holds, axis=0).sum(axis=0)
        near, far = np.take_along_axis(grid, np.stack([index, index + 1]), axis=0)
    return np.where(far == end, outer, _reorder(np.asarray(near)).view(np.float64))
