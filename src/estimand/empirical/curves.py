"""What estimated survival curves share, and the checks of their records."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand._core import checks, sorting
from estimand._core.errors import warn
from estimand._core.results import Interval
from estimand._core.typing import Array, Data, Floats, Values
from estimand.empirical import _survival


def _already_clean(given: dict[str, Data]) -> dict[str, Array] | None:
    """The usual case in one quick pass each: plain, finite vectors of one length."""
    arrays, length = {}, None
    for name, data in given.items():
        if data is None:
            continue
        array = data if type(data) is np.ndarray else checks.reals(name, data)
        if array is not data and checks.mask_of(data) is not None:
            return None
        if array.ndim != 1 or array.dtype.kind not in "biuf" or not len(array):
            return None
        if name == "event":
            flags = np.ascontiguousarray(array, dtype=bool)
            arrays[name], clean = flags, array.dtype.kind == "b" or (flags == array).all()
        else:
            arrays[name] = checks.contiguous(array)
            clean = _survival.all_finite(arrays[name])
        if not clean or len(array) != (length := length or len(array)):
            return None
    return arrays


def records(
    given: dict[str, Data], frequencies: Data, nan_policy: str
) -> tuple[dict[str, Array], Floats | None]:
    """Contiguous vectors without missing rows or rows that never occur, and their frequencies.

    "time" and "x" must be finite, and "event" becomes boolean. Entries of None are left out.
    """
    policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    if next(iter(given.values())) is None:
        raise TypeError(f"{next(iter(given))} must hold real numbers, not None")
    if frequencies is None and given.get("weights") is None and (clean := _already_clean(given)):
        return clean, None
    given = {k: v for k, v in (given | {"frequencies": frequencies}).items() if v is not None}
    arrays = {name: checks.vector(name, checks.floats(name, data)) for name, data in given.items()}
    keep = checks.kept_rows(arrays, [checks.mask_of(data) for data in given.values()], policy)
    for name, array in arrays.items():
        values = array if keep is None else np.where(keep, array, 0)
        if name in ("time", "x"):
            checks.finite(name, values)
        elif name == "event":
            rule = "it must be 1 or True for an event, and 0 or False for a censored time"
            checks.require((values == 0) | (values == 1), name, values, rule)
        elif name in ("frequencies", "weights"):
            checks.weights(name, values, whole=name == "frequencies")
    if frequencies is not None and not arrays["frequencies"].all():
        keep = (arrays["frequencies"] > 0) & (True if keep is None else keep)
    arrays = {name: checks.contiguous(a if keep is None else a[keep]) for name, a in arrays.items()}
    first = next(iter(arrays))
    if not len(arrays[first]):
        raise ValueError(f"{first} has no observations")
    if "event" in arrays:
        arrays["event"] = arrays["event"] == 1
    return arrays, arrays.pop("frequencies", None)


def band_around(centre: Values, radius: Values) -> Interval:
    """Cut off at 0 and 1."""
    low, high = np.asarray(centre - radius), np.asarray(centre + radius)
    return Interval(np.maximum(low, 0.0, out=low)[()], np.minimum(high, 1.0, out=high)[()])


def tail_sums(masses: Floats) -> Floats:
    """The mass beyond each point along the last axis, summed from the far end for its digits."""
    beyond = np.zeros(masses.shape)
    np.add.accumulate(masses[..., :0:-1], axis=-1, out=beyond[..., -2::-1])
    return np.minimum(beyond, 1.0, out=beyond)


@dataclass(frozen=True, repr=False, eq=False)
class SurvivalCurve:
    """A right-continuous step estimate of P(T > t). Call it to evaluate it.

    Attributes
    ----------
    times : ndarray
        Where the curve may fall, in order.
    survival : ndarray
        Its value from each of `times` on.
    n : int
        The number of observations.

    Examples
    --------
    >>> es.kaplan_meier([1, 2, 4, 7]).cdf([0, 3])
    array([0. , 0.5])
    """

    times: Floats
    survival: Floats
    n: int

    # How far rounding or iteration may have left `survival` from its exact value.
    @property
    def _slack(self) -> float:
        return 4e-16 * (4 + math.sqrt(len(self.times)))

    def _at(self, t: Data, values: Floats, before: float) -> Values:
        """The step function with these values from each of `times` on."""
        if t is None:
            return values
        queries = checks.floats("t", t)
        flat, found = queries.ravel(), np.empty(queries.shape)
        if len(flat) < 1000 or not len(values):
            passed = self.times.searchsorted(flat, "right")
        else:
            passed = sorting.count_at_most(self.times, flat, None)
        _survival.step_values(values, before, flat, passed, found.ravel())
        return found[()]

    def __call__(self, t: Data) -> Values:
        """The estimate of P(T > t). Past the last of `times` it keeps its last value."""
        return self._at(t, self.survival, 1)

    def cdf(self, t: Data) -> Values:
        """The estimate of P(T <= t)."""
        return 1 - self(t)

    @cached_property
    def masses(self) -> Floats:
        """The fall of the curve at each of `times`."""
        return np.asarray(np.append(1, self.survival)[:-1] - self.survival)

    def _first_reaching(self, curve: Floats, p: Data) -> Values:
        """The first time at which a curve is at most 1 - p, or infinity."""
        levels = checks.reals("p", p)
        checks.require((levels >= 0) & (levels <= 1), "p", levels, "probabilities lie in [0, 1]")
        coarse = np.finfo(levels.dtype).eps if levels.dtype.kind == "f" else 0
        target = levels.astype(float) * (1 - float(coarse)) - 1 - self._slack
        index = np.searchsorted(-np.fmin.accumulate(np.nan_to_num(curve, nan=1)), target)
        return np.append(self.times, np.inf)[index]

    def quantile(self, p: Data) -> Values:
        """The first of `times` by which a share `p` has failed; NaN if the curve stops short."""
        found = self._first_reaching(self.survival, p)
        if np.isinf(found).any():
            lowest = self(np.finfo(float).max)
            warn(f"the curve falls only to {lowest:.4g}, so a quantile beyond that is NaN")
        return np.where(np.isinf(found), np.nan, found)[()]

    def __repr__(self) -> str:
        median = self._first_reaching(self.survival, 0.5)
        middle = f"median {median:.6g}" if median < np.inf else "median not reached"
        return f"{type(self).__name__}(n={self.n}, {len(self.times)} steps, {middle})"
