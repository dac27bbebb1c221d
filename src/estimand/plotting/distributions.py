"""Distribution functions, survival curves and densities."""

from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.bounds.chi2_sum import WeightedChi2
from estimand.empirical.curves import SurvivalCurve
from estimand.empirical.density import KernelDensity
from estimand.empirical.distribution import ECDF
from estimand.empirical.incomplete import Turnbull
from estimand.empirical.monotone import Grenander
from estimand.empirical.survival import KaplanMeier
from estimand.plotting import marks, thinning
from estimand.plotting.panels import Axes, Panel, panels_of


@panels_of.register(ECDF)
def _ecdf(F: ECDF, label: str | None = None, confidence_level: float = 0.95) -> list[Panel]:
    def draw(ax: Axes) -> None:
        x = checks.floats("points", F.points)
        finite = np.isfinite(x)
        if not finite.any():
            raise ValueError("the sample has no finite value to draw")
        x, y = x[finite], F.probabilities[finite]
        kept = thinning.monotone(x, y)
        margin = max(0.03 * (x[-1] - x[0]), 1e-12 * abs(x[0])) if len(x) > 1 else abs(x[0]) or 1
        t = np.r_[x[0] - margin, x[kept], x[-1] + margin]
        band, title = None, "Weighted empirical distribution"
        if F.n is not None:
            band = F.confidence_band(t, confidence_level=confidence_level)
            title = f"Empirical distribution, {marks.percent(confidence_level)} simultaneous band"
        marks.curve(ax, t, np.r_[F(t[0]), y[kept], y[-1]], band, label, steps=True)
        marks.finish(ax, "value", "cumulative probability", title)

    return [Panel("cdf", draw)]


@panels_of.register(SurvivalCurve)
def _survival(
    S: SurvivalCurve, label: str | None = None, confidence_level: float = 0.95
) -> list[Panel]:
    def draw(ax: Axes, simultaneous: bool = False) -> None:
        finite = np.isfinite(S.times)
        times = S.times[finite][thinning.monotone(S.times[finite], S.survival[finite])]
        others = [S.follow_up] if isinstance(S, KaplanMeier) else []
        if isinstance(S, Turnbull):
            others = S.intervals.low[thinning.monotone(np.arange(len(finite)) * 1.0, S.survival)]
        t = np.unique(np.r_[times, others])
        t = t[np.isfinite(t)]
        t = np.r_[0 if t[0] > 0 else np.nextafter(t[0], -np.inf), t]
        band, title, level = None, "Survival curve", marks.percent(confidence_level)
        if isinstance(S, KaplanMeier):
            method = S.confidence_band if simultaneous else S.confidence_interval
            band = method(t, confidence_level=confidence_level)
            title = f"Kaplan-Meier, {level} {'simultaneous' if simultaneous else 'pointwise'} band"
        elif isinstance(S, Turnbull):
            band = S.bounds(np.r_[(t[1:] + t[:-1]) / 2, t[-1]])
            title = "Survival curve, shaded where the data leave it open"
        marks.curve(ax, t, S(t), band, label, steps=True)
        ax.set_ylim(-0.03, 1.03)
        marks.finish(ax, "time", "survival probability", title)

    extra = Panel("simultaneous", lambda ax: draw(ax, True), by_default=False)
    return [Panel("survival", draw)] + [extra] * isinstance(S, KaplanMeier)


@panels_of.register(KernelDensity)
def _kernel_density(
    f: KernelDensity, data: Data = None, at: Floats | None = None, label: str | None = None
) -> list[Panel]:
    def draw(ax: Axes) -> None:
        if data is not None:
            marks.histogram(ax, marks.sample_of(data))
        if at is None:
            # A far outlier must not leave the bulk of the sample between two points of the grid.
            span = np.ptp(f.grid(2).points)
            x, y, _ = f.grid(int(np.clip(4 * span / f.bandwidth, 1024, 2**20)))
            kept = thinning.trace(y)
            marks.curve(ax, x[kept], y[kept], label=label)
        else:
            marks.curve(ax, at, f(at), label=label)
        title = f"Kernel density, bandwidth {f.bandwidth:.3g}"
        marks.finish(ax, marks.name_of(data, "value"), "density", title)

    return [Panel("density", draw)]


@panels_of.register(Grenander)
def _grenander(f: Grenander, data: Data = None, label: str | None = None) -> list[Panel]:
    def draw(ax: Axes) -> None:
        if data is not None:
            marks.histogram(ax, marks.sample_of(data))
        marks.curve(ax, f.knots, np.r_[f.heights, 0], label=label, steps=True)
        marks.finish(ax, marks.name_of(data, "value"), "density", "Monotone density")

    return [Panel("density", draw)]


@panels_of.register(WeightedChi2)
def _weighted_chi2(law: Any, at: Floats | None = None, label: str | None = None) -> list[Panel]:
    def draw(ax: Axes) -> None:
        x = np.linspace(law.ppf(1e-4), law.isf(1e-6), 400) if at is None else at
        marks.curve(ax, x, law.sf(x), label=label)
        ax.set_yscale("log")
        marks.finish(ax, "x", "probability of exceeding x", "Weighted chi-square law")

    return [Panel("tail", draw)]
