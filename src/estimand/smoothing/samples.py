"""The checked data of a curve fit."""

import math
from typing import NamedTuple

import numpy as np

from estimand._core import checks, threads
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Values

# On fewer distinct x no criterion can tell noise from signal, and equal responses are believed.
_FEWEST_TO_JUDGE = 10


class Sample(NamedTuple):
    """Contiguous, finite vectors; y has a row for each response of a batch."""

    x: Floats
    y: Floats
    weights: Floats | None
    offset: Floats | None
    batch_shape: tuple[int, ...]

    @property
    def weighted_x(self) -> Floats:
        return self.x if self.weights is None else self.x[self.weights > 0]

    def with_weight(self) -> "Sample":
        """Without the rows of weight zero."""
        if self.weights is None or (keep := self.weights > 0).all():
            return self
        offset = None if self.offset is None else self.offset[keep]
        y = checks.contiguous(self.y[:, keep])
        return Sample(self.x[keep], y, self.weights[keep], offset, self.batch_shape)


def _is_clean(values: Data) -> bool:
    """Whether it is already what the kernels take, which spares a small fit most of its time."""
    return (
        type(values) is np.ndarray
        and values.dtype == np.float64
        and values.ndim == 1
        and values.flags.c_contiguous
        and values.flags.aligned
        and np.count_nonzero(np.isfinite(values)) == len(values)
    )


def read_sample(
    x: Data,
    y: Data,
    weights: Data,
    nan_policy: str,
    workers: int | None,
    *,
    offset: Data = None,
    batches: bool = False,
) -> Sample:
    threads.check_workers(workers)
    nan_policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    if weights is None and offset is None and _is_clean(x) and _is_clean(y) and len(x) == len(y):
        return Sample(x, y[None], None, None, ())
    optional = {"weights": weights, "offset": offset}
    given = {"x": x, "y": y} | {name: data for name, data in optional.items() if data is not None}
    arrays = {name: checks.floats(name, data) for name, data in given.items()}
    masks = {name: checks.mask_of(data) for name, data in given.items()}
    shape, batch_shape = arrays["y"].shape, arrays["y"].shape[:0]
    n = len(checks.vector("x", arrays["x"]))
    if batches and len(shape) > 1 and shape != (n, 1):
        if shape[-1] != n:
            raise ValueError(
                f"y has shape {shape}, but its last axis must match the {n} values of x; "
                "transpose it if each response is a column"
            )
        if 0 in (batch_shape := shape[:-1]):
            raise ValueError(f"y has shape {shape}, and so holds no response")
        if nan_policy == "raise" and not any(mask is not None for mask in masks.values()):
            checks.finite("y", arrays["y"])
        arrays["y"] = np.moveaxis(arrays["y"], -1, 0)
        masks["y"] = None if masks["y"] is None else np.moveaxis(masks["y"], -1, 0)
    for name, array in arrays.items():
        arrays[name] = array if name == "y" and batch_shape else checks.vector(name, array)

    keep = None
    plain = all(mask is None and len(arrays[name]) == n for name, mask in masks.items())
    if not (plain and all(np.isfinite(array).all() for array in arrays.values())):
        keep = checks.kept_rows(arrays, list(masks.values()), nan_policy)
        for name, array in arrays.items():
            checks.finite(name, array.T if keep is None else np.where(keep, array.T, 0))
    if weights is not None:
        values = arrays["weights"]
        checks.weights("weights", values if keep is None else np.where(keep, values, 0))
    if keep is not None:
        arrays = {name: array[keep] for name, array in arrays.items()}
    if batch_shape:
        arrays["y"] = np.moveaxis(arrays["y"], 0, -1)
    arrays = {name: checks.contiguous(array) for name, array in arrays.items()}
    responses = arrays["y"].reshape(math.prod(batch_shape), len(arrays["x"]))
    return Sample(arrays["x"], responses, arrays.get("weights"), arrays.get("offset"), batch_shape)


def read_points(name: str, points: Data) -> Floats:
    """Where a basis or a band is wanted. A point that is not finite becomes NaN, with a warning."""
    values = checks.floats(name, points)
    if (finite := np.isfinite(values)).all():
        return values
    warn(f"{name} is missing or infinite at {np.count_nonzero(~finite)} points, which give NaN")
    return np.where(finite, values, np.nan)


def without_copies(x: Floats, y: Floats, weights: Floats | None) -> Sample | None:
    """One row for each x, with their total weight, if all tied rows are copies of each other.

    Copies, as in a bootstrap sample, predict each other perfectly. A criterion that took them for
    independent would see no noise, and interpolate.
    """
    if weights is not None:
        x, y, weights = x[weights > 0], y[weights > 0], weights[weights > 0]
    ordered = np.sort(x)
    if not (tied := ordered[1:] == ordered[:-1]).any():
        return None
    if np.ptp(y[x == ordered[tied.argmax()]]):
        return None
    order = np.argsort(x)
    if (tied & (np.diff(y[order]) != 0)).any():
        return None
    starts = np.flatnonzero(np.append(True, ~tied))
    if len(starts) < _FEWEST_TO_JUDGE:
        return None
    totals = np.add.reduceat(np.ones(len(x)) if weights is None else weights[order], starts)
    return Sample(ordered[starts], y[None, order[starts]], totals, None, ())


def centres_and_units(y: Floats) -> tuple[Floats, Floats]:
    """For each row, a typical value and the largest distance from it, or 1 if that is zero."""
    spread = np.sort(y[:, :: -(-y.shape[1] // 9)])
    centres = spread[:, spread.shape[1] // 2].copy()
    units = np.maximum(y.max(axis=1) - centres, centres - y.min(axis=1))
    units[units < 1e-300] = 1
    return centres, units


def mean_weight(weights: Floats) -> float:
    """The mean of the positive weights, without overflow."""
    largest = weights.max()
    return float(largest * ((weights / largest).sum() / np.count_nonzero(weights)))


def span(low: float, high: float) -> float:
    """The length of the range of x, or 1 if it has none."""
    length = float(high) - float(low) or 1.0
    if not 1e-300 < length < np.inf:
        raise ValueError(f"x spans {length}, which is beyond floating point; rescale it")
    return length


def require_distinct(x: Floats, needed: int, what: str) -> None:
    """Raise unless x, which holds the rows with weight, has enough distinct values."""
    if len(set(x[:: len(x) // (2 * needed) + 1].tolist())) >= needed:
        return
    if (found := len(np.unique(x))) < needed:
        count = {0: "are none", 1: "is 1"}.get(found, f"are {found}")
        raise ValueError(
            f"{what} needs at least {needed} distinct x with positive weight, but there {count}"
        )


def unbatched(values: Floats, batch_shape: tuple[int, ...]) -> Values:
    """An array whose first axis is the batch, in the caller's shape; a float for one number."""
    values = values.reshape(batch_shape + values.shape[1:])
    return values if values.ndim else float(values)
