"""Regression fits: coefficient intervals, residual diagnostics and shrinkage paths."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from estimand._core.typing import Floats
from estimand.plotting import marks, thinning
from estimand.plotting.curves import curve_panel
from estimand.plotting.estimates import interval_panel
from estimand.plotting.panels import Axes, Panel, chosen, panels_of, require_single
from estimand.regression.coefficients import Coefficients
from estimand.regression.encoding import INTERCEPT
from estimand.regression.fit import GLMFit
from estimand.regression.linear.shrinkage_fit import ShrinkageFit
from estimand.regression.linear.spectral import Spectrum
from estimand.regression.nonlinear_fit import NonlinearFit
from estimand.regression.quantile import QuantileFit


def _slopes(names: list[str], select: Any) -> list[int]:
    """By default without the intercept, which would set the scale for all."""
    skip = select is None and len(names) > 1 and names[0] == INTERCEPT
    return chosen(names, select)[skip:]


@panels_of.register(Coefficients)
def _fit(
    fit: Any, select: Any = None, label: str | None = None, confidence_level: float = 0.95
) -> list[Panel]:
    require_single(fit.coef.shape[:-1])
    ends, shown = fit.confidence_interval(confidence_level), _slopes(fit.names, select)
    title = f"Coefficients, {marks.percent(confidence_level)} intervals"
    panels = [interval_panel(fit.names, fit.coef, ends, shown, label, title, zero=True)]
    # A pickled fit has no data.
    if getattr(fit, "_data", None) is None or not hasattr(fit, "residuals"):
        return panels
    if isinstance(fit, NonlinearFit) and np.ndim(x := fit._data.x) == 1:  # type: ignore[union-attr]
        curve = curve_panel(
            np.linspace(np.min(x), np.max(x), 500),
            lambda t: (fit.predict(t), fit.predict_interval(t, confidence_level=confidence_level)),
            (x, fit._data.y),  # type: ignore[union-attr]
            *(label, f"Fitted mean, {marks.percent(confidence_level)} pointwise band"),
        )
        panels.insert(0, curve)
    return panels + _diagnostics(fit)


def _diagnostics(fit: Any) -> list[Panel]:
    is_glm = isinstance(fit, GLMFit)
    name = "deviance residual" if is_glm and fit.family.name != "gaussian" else "residual"
    residuals: Callable[[], Floats] = cache(fit.residuals)
    standardized: Callable[[], Floats] = cache(lambda: fit.residuals("standardized"))

    def against_fitted(ax: Axes) -> None:
        # The residuals of a quantile do not average to zero.
        (marks.points if isinstance(fit, QuantileFit) else _with_trend)(ax, fit.fitted, residuals())
        marks.zero_line(ax.axhline)
        marks.finish(ax, "fitted value", name, "Residuals")

    def quantiles(ax: Axes) -> None:
        y = np.sort((values := residuals())[np.isfinite(values)])
        x = ndtri((np.arange(len(y)) + 0.5) / len(y))
        kept = thinning.monotone(x, y)
        ax.plot(x[kept], y[kept], ".", color="0.45", markersize=4)
        if len(y) > 1:
            first, third = np.interp(ndtri([0.25, 0.75]), x, y)
            line = (first + third) / 2 + (third - first) / (2 * ndtri(0.75)) * x[[0, -1]]
            ax.plot(x[[0, -1]], line, color=marks.MARK_COLOUR, linewidth=1)
        marks.finish(ax, "normal quantile", name, "Normal quantile plot")

    def scale(ax: Axes) -> None:
        _with_trend(ax, fit.fitted, np.sqrt(np.abs(standardized())))
        marks.finish(ax, "fitted value", "root of |standardized residual|", "Scale and location")

    def leverage(ax: Axes) -> None:
        x, y = fit.leverage(), standardized()
        marks.points(ax, x, y)
        marks.zero_line(ax.axhline)
        with np.errstate(all="ignore"):
            cooks = np.nan_to_num(y**2 * x / (1 - x), posinf=0)
        # Rows keep the user's numbers where some were omitted.
        numbers = range(len(x)) if fit._data.kept is None else np.flatnonzero(fit._data.kept)
        for row in np.argpartition(-cooks, min(3, len(x) - 1))[:3]:
            if cooks[row] > 0:
                offset = {"xytext": (3, 3), "textcoords": "offset points"}
                ax.annotate(str(numbers[row]), (x[row], y[row]), size="x-small", **offset)
        ax.margins(0.08)
        marks.finish(ax, "leverage", "standardized residual", "Most influential rows")

    panels = [Panel("residuals", against_fitted), Panel("qq", quantiles)]
    return panels + [Panel("leverage", leverage), Panel("scale", scale, False)] * is_glm


def _with_trend(ax: Axes, x: Floats, y: Floats) -> None:
    """Points, and a line through the means of groups of equal size."""
    marks.points(ax, x, y)
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if (count := min(int(len(x) ** 0.4), 30)) >= 4:
        cuts = np.quantile(x[:: len(x) // 10_000 + 1], np.arange(1, count) / count)
        groups = np.searchsorted(cuts, x)
        sizes = np.bincount(groups)
        means = [np.bincount(groups, values)[sizes > 0] / sizes[sizes > 0] for values in (x, y)]
        ax.plot(*means, color=marks.MARK_COLOUR, linewidth=1)


@panels_of.register(ShrinkageFit)
def _shrinkage(fit: ShrinkageFit, select: Any = None) -> list[Panel]:
    require_single(fit.batch_shape)
    shown, grid = _slopes(fit.names, select), np.ravel(fit.grid)

    def coefficients(ax: Axes) -> None:
        values = fit.coef[shown]
        marks.intervals(ax, [fit.names[j] for j in shown], values, (values, values))
        marks.zero_line(ax.axvline)
        marks.finish(ax, "estimate", "coefficient", f"Shrunken fit, edf {fit.edf:.3g}")

    if len(grid) < 2:
        return [Panel("coefficients", coefficients)]
    order = np.argsort(grid)[: np.isfinite(grid).sum()]

    def frame(ax: Axes, ylabel: str, title: str) -> None:
        positive = grid[order][grid[order] > 0]
        if len(positive) and positive[-1] > 100 * positive[0]:
            if len(positive) == len(order):
                ax.set_xscale("log")
            else:
                ax.set_xscale("symlog", linthresh=positive[0])
        ax.axvline(fit.parameter, color="0.2", linestyle=":", label=f"chosen: {fit.parameter:.3g}")
        marks.finish(ax, "lam" if hasattr(fit, "lam") else "filter parameter", ylabel, title)

    def path(ax: Axes) -> None:
        labels = [marks.plain(fit.names[j]) if len(shown) <= 10 else None for j in shown]
        for j, label in zip(shown, labels, strict=True):
            ax.plot(grid[order], fit_path()[order, j], label=label, linewidth=1)
        frame(ax, "coefficient", "Path")

    def criterion(ax: Axes) -> None:
        ax.plot(grid[order], fit.scores[order])
        frame(ax, str(fit.criterion), "Criterion")

    fit_path = cache(lambda: fit.path)
    single = Panel("coefficients", coefficients, by_default=False)
    return [Panel("path", path), Panel("criterion", criterion), single]


@panels_of.register(Spectrum)
def _spectrum(spectrum: Spectrum, label: str | None = None) -> list[Panel]:
    def draw(ax: Axes) -> None:
        values = spectrum.eigenvalues
        kept = thinning.trace(values)
        ax.semilogy(kept + 1, values[kept], ".-", label=marks.entry(label))
        marks.whole_ticks(ax.xaxis)
        marks.finish(ax, "direction", "eigenvalue", "Spectrum")

    return [Panel("eigenvalues", draw)]
