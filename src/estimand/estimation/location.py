"""Estimates of location: robust, weighted, and of a proportion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from estimand._core import checks, threads
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Values
from estimand.empirical.density import density_at, rule_of_thumb
from estimand.empirical.quantiles import quantile
from estimand.estimation import _location
from estimand.estimation.result import Estimate
from estimand.families.roots import last_inside
from estimand.families.samples import positive

NORMAL_QUARTILE = 0.6744897501960817
Psi = Callable[[Floats], Values]


def _clip(threshold: float, e: Floats) -> Values:
    return np.clip(e, -threshold, threshold)


def _signed_power(exponent: float, e: Floats) -> Values:
    return np.sign(e) * np.abs(e) ** exponent


@dataclass(frozen=True, repr=False, eq=False)
class LocationEstimate(Estimate):
    """An `Estimate` of location. `scale` is the unit in which residuals were measured.

    Examples
    --------
    >>> print(round(es.estimation.robust_location([1, 2, 4, 7, 50]).scale, 3))
    4.448
    """

    scale: Values = 1.0
    _psi: Psi = np.sign
    _slope: Values = 1.0

    def influence(self, x: Data) -> Values:
        """The influence function at points along the last axis.

        An observation at x moves the estimate by about ``influence(x) / n``.
        """
        scale, slope = np.expand_dims(self.scale, -1), np.expand_dims(self._slope, -1)
        return scale * self._psi((checks.floats("x", x) - self.coef) / scale) / slope


def _general(x: Floats, scale: Floats, psi: Psi) -> tuple[Floats, Floats]:
    """The middle of the roots of a non-decreasing psi, and its mean slope there."""

    def force(t: Floats) -> Values:
        return psi((x - t[..., None]) / scale[:, None]).sum(axis=-1)

    low, high = x.min(axis=1), x.max(axis=1)
    if (force(low) < 0).any() or (force(high) > 0).any():
        raise ValueError("psi must not decrease, and must have the sign of its argument")
    root = (
        last_inside(lambda t: force(t) > 0, low, high, x.shape[1]) / 2
        + last_inside(lambda t: force(t) < 0, high, low, x.shape[1]) / 2
    )
    # A window that holds many points steadies the slope of a psi that is steep at zero.
    window = 0.1 * np.abs(x - root[:, None]).mean(axis=1) / np.sqrt(x.shape[1])
    window = np.minimum(window, 0.1 * scale)
    return root, (force(root - window) - force(root + window)) * scale / (2 * window * x.shape[1])


def _locate(x: Floats, scale: Floats | None, method: Any, psi: Psi, threshold: float) -> Floats:
    """Rows of the estimate, its variance, the scale and the mean slope of psi."""
    n, median = x.shape[1], quantile(x, 0.5, axis=1)
    if method == "median":
        slope = 2 * density_at(x, median, rule_of_thumb(x))
        return np.array([median, 1 / (n * slope**2), np.ones(len(x)), slope])
    if scale is None:
        gaps = x - median[:, None]
        np.abs(gaps, out=gaps)
        scale = (
            gaps.max(axis=1) if method == "lp" else quantile(gaps, 0.5, axis=1) / NORMAL_QUARTILE
        )
    if method == "huber":
        out = np.empty((4, len(x)))
        _location.huber(x, median, threshold * scale, out[0], out[1], out[3])
        out[2] = scale
        return out
    root, slope = _general(x, np.where(scale > 0, scale, 1), psi)
    pulls = scale[:, None] * psi((x - root[:, None]) / scale[:, None])
    variance = (pulls * pulls).sum(axis=1) / (n * slope) ** 2
    return np.array([np.where(scale > 0, root, median), variance, scale, slope])


def robust_location(
    x: Data,
    method: str | Psi = "huber",
    *,
    threshold: float = 1.345,
    power: float = 1.5,
    scale: Data = None,
    axis: int = -1,
    nan_policy: str = "raise",
    workers: int | None = None,
) -> LocationEstimate:
    """An M-estimate of location, for one sample or for each of a batch.

    Where a whole interval minimises the loss, the estimate is its middle.

    Parameters
    ----------
    x : array_like
    method : {"huber", "median", "lp"} or callable
        A callable is the derivative psi of a convex loss, for an array of scaled residuals.
    threshold : float
        Where Huber's loss turns linear, in units of `scale`. The default is 95% efficient for
        normal data.
    power : float
        The exponent, above 1, of the "lp" loss; 2 gives the mean.
    scale : array_like, optional
        By default the median absolute deviation, scaled to estimate a normal standard deviation.
        If over half the values are tied that is 0, and the estimate is the median.
    axis : int
        The axis of the observations. By default a single column counts as one sample.
    nan_policy : {"raise", "omit"}
    workers : int, optional

    Returns
    -------
    LocationEstimate
        Its `coef` has the shape of the batch and a last axis of length 1.

    Examples
    --------
    >>> fit = es.estimation.robust_location([1, 2, 4, 7, 50], threshold=4, scale=1)
    >>> print(fit.coef, fit.cov)
    [4.5] [[2.5625]]
    """
    policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    threads.check_workers(workers)
    threshold = float(positive("threshold", checks.number("threshold", threshold)))
    if not 1 < checks.number("power", power) < np.inf:
        raise ValueError(f"power must be above 1, not {power}; method='median' is the power 1")
    named: dict[str, Psi] = {
        "huber": partial(_clip, threshold),
        "median": np.sign,
        "lp": partial(_signed_power, power - 1),
    }
    method = method if callable(method) else checks.option("method", method, named)
    psi = method if callable(method) else named[method]
    data, mask = checks.floats("x", x), checks.mask_of(x)
    if data.ndim == 2 and data.shape[1] == 1 and axis == -1:
        data, mask = data[:, 0], None if mask is None else mask[:, 0]
    if data.ndim == 0 or data.shape[axis] == 0:
        raise ValueError("x has no observations")
    complete = mask is None and policy == "raise"
    missing = np.isnan(data) if policy == "omit" else mask
    checks.finite("x", data if missing is None else np.where(missing, 0, data))
    data = np.moveaxis(data, axis, -1)
    batch, table = data.shape[:-1], checks.contiguous(data).reshape(-1, data.shape[-1])
    scales = None if scale is None else np.broadcast_to(positive("scale", scale), batch).ravel()
    out = np.full((4, len(table)), np.nan)

    def task(part: Any) -> None:
        block = (
            table[part] if complete else table[part][~np.isnan(table[part])].reshape(len(part), -1)
        )
        out[:, part] = _locate(
            block, None if scales is None else scales[part], method, psi, threshold
        )

    size = max(1, 2**17 // table.shape[1])
    parts: list[Any] = list(threads.split(len(table), size))
    if not complete:
        counts = (~np.isnan(table)).sum(axis=1)
        groups = [np.flatnonzero(counts == count) for count in np.unique(counts[counts > 0])]
        parts = [group[part] for group in groups for part in threads.split(len(group), size)]
    with np.errstate(all="ignore"):
        threads.run(task, parts, 1 if callable(method) and workers is None else workers, "location")
    degenerate = ~((out[1] > 0) & (out[1] < np.inf))
    if degenerate.any():
        warn(
            f"{degenerate.sum()} of {len(table)} samples are empty, mostly tied, or have no value "
            "near the estimate, so their standard errors are NaN"
        )
        out[1, degenerate] = np.nan
    location, variance, unit, slope = out.reshape(4, *batch)
    return LocationEstimate(
        location[..., None],
        variance[..., None, None],
        ["location"],
        "M-estimate of location",
        scale=unit,
        _psi=psi,
        _slope=slope,
    )


def weighted_mean(x: Data, variances: Data, *, nan_policy: str = "raise") -> Estimate:
    """The efficient mean of independent measurements whose variances are known.

    Examples
    --------
    >>> fit = es.estimation.weighted_mean([1, 6], [1, 4])
    >>> print(fit.coef, fit.cov)
    [2.] [[0.8]]
    """
    policy = checks.option("nan_policy", nan_policy, ("raise", "omit"))
    values, spreads = checks.finite_rows({"x": x, "variances": variances}, policy).values()
    if not len(values):
        raise ValueError("x has no observations")
    if not (least := spreads.min()) > 0:
        positive("variances", spreads)
    total = (weights := least / spreads).sum()
    weights *= values
    return Estimate(weights.sum(keepdims=True) / total, least / total, ["mean"], "Weighted mean")


def proportion(successes: Data, n: Data) -> Estimate:
    """The sample proportion with its large-sample error. The arguments broadcast.

    Its Wald interval covers poorly near 0 and 1, where it collapses to a point with a warning;
    `estimand.finite_sample_interval` holds at every n.

    Examples
    --------
    >>> print(np.round(es.estimation.proportion(40, 100).confidence_interval(), 6).ravel())
    [0.303982 0.496018]
    """
    count, trials = np.broadcast_arrays(checks.floats("successes", successes), positive("n", n))
    checks.require((count >= 0) & (count <= trials), "successes", count, "it must lie in [0, n]")
    share = count / trials
    variance = np.asarray(share * (1 - share) / trials)
    if not variance.all():
        warn("a proportion of 0 or 1 has a Wald interval of no width; use finite_sample_interval")
    return Estimate(np.expand_dims(share, -1), variance[..., None, None], ["p"], "Proportion")
