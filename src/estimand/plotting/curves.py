"""Fitted curves, with their bands and data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.plotting import marks
from estimand.plotting.panels import Axes, Panel, chosen, entry_names, panels_of
from estimand.smoothing.fixed_knots import RegressionSpline
from estimand.smoothing.piecewise_fit import PiecewiseFit
from estimand.smoothing.series import SeriesFit
from estimand.smoothing.spline_fit import SmoothingSpline


def _pair(data: Data) -> tuple[Floats, Floats]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError("data must be the pair (x, y) of the fit")
    x, y = map(marks.sample_of, data)
    if len(x) != len(y):
        raise ValueError(f"data has {len(x)} values of x, but {len(y)} of y")
    return x, y


def curve_panel(
    grid: Floats,
    evaluate: Callable[[Floats], tuple[Floats, Any]],
    data: Data,
    label: str | None,
    title: str,
) -> Panel:
    """`evaluate` gives the curve, and its band or None."""
    pair = None if data is None else _pair(data)

    def draw(ax: Axes) -> None:
        if pair is not None:
            marks.points(ax, *pair)
        marks.curve(ax, grid, *evaluate(grid), label=label)
        x, y = (None, None) if data is None else data
        marks.finish(ax, marks.name_of(x, "x"), marks.name_of(y, "y"), title)

    return Panel("curve", draw)


def _grid(breaks: Floats, size: float = 0) -> Floats:
    """Even points, and some of the sorted breaks, which crowd where the curve can turn fastest."""
    count = int(np.clip(10 * np.nan_to_num(size), 500, 5000))
    return np.union1d(
        np.linspace(breaks[0], breaks[-1], count), breaks[:: len(breaks) // count + 1]
    )


def _title(name: str, has_band: bool, level: float, scope: str = "pointwise") -> str:
    return name + f", {marks.percent(level)} {scope} band" * bool(has_band)


@panels_of.register(SmoothingSpline)
def _smoothing_spline(
    fit: SmoothingSpline,
    select: Any = None,
    data: Data = None,
    at: Floats | None = None,
    label: str | None = None,
    confidence_level: float = 0.95,
) -> list[Panel]:
    smoother, edfs = fit._parts[0].smoother, np.ravel(fit.edf)
    names = entry_names("response", np.shape(fit.edf))
    has_band = bool(np.isfinite(fit.dispersion).any())

    def panel(j: int) -> Panel:
        def evaluate(t: Floats) -> tuple[Floats, Any]:
            band = fit.confidence_band(t, confidence_level) if has_band else ()
            mean, *ends = (np.reshape(values, (-1, len(t)))[j] for values in (fit(t), *band))
            return mean, ends or None

        # Under other families the fit keeps working responses, which are not the data.
        own = (smoother.x, smoother.y[j]) if data is None and fit.family is None else data
        name = names[j].capitalize() if np.ndim(fit.edf) else "Smoothing spline"
        grid = _grid(smoother.x, edfs[j]) if at is None else at
        return curve_panel(grid, evaluate, own, label, _title(name, has_band, confidence_level))

    return [panel(j) for j in chosen(names, select, 12)]


def _linear_smoother(
    fit: RegressionSpline | SeriesFit, grid: Floats, data: Data, label: str | None, level: float
) -> Panel:
    has_band = bool(np.isfinite(fit.dispersion))
    name = f"Series of {fit.n_terms} terms" if isinstance(fit, SeriesFit) else "Regression spline"
    return curve_panel(
        grid,
        lambda t: (fit(t), fit.confidence_band(t, level) if has_band else None),
        *(data, label, _title(name, has_band, level)),
    )


@panels_of.register(RegressionSpline)
def _regression_spline(
    fit: RegressionSpline,
    data: Data = None,
    at: Floats | None = None,
    label: str | None = None,
    confidence_level: float = 0.95,
) -> list[Panel]:
    grid = _grid(fit.basis.knots, fit.edf) if at is None else at
    return [_linear_smoother(fit, grid, data, label, confidence_level)]


@panels_of.register(SeriesFit)
def _series(
    fit: SeriesFit,
    data: Data = None,
    at: Floats | None = None,
    label: str | None = None,
    confidence_level: float = 0.95,
) -> list[Panel]:
    if at is None:
        ends = getattr(fit.basis, "domain", getattr(fit.basis, "knots", None))
        if data is not None:
            ends = np.sort((x := _pair(data)[0])[np.isfinite(x)])
        if ends is None:
            raise ValueError(f"{type(fit.basis).__name__} has no ends; pass data=(x, y) or at=")
        at = _grid(checks.floats("x", ends), fit.n_terms)

    def criterion(ax: Axes) -> None:
        ax.plot(np.arange(1, len(fit.scores) + 1), fit.scores, ".-")
        marks.observed_line(ax, fit.n_terms, "chosen")
        marks.whole_ticks(ax.xaxis)
        marks.finish(ax, "number of terms", "criterion")

    main = _linear_smoother(fit, at, data, label, confidence_level)
    return [main, Panel("criterion", criterion, by_default=False)]


@panels_of.register(PiecewiseFit)
def _piecewise(
    fit: PiecewiseFit, data: Data = None, label: str | None = None, confidence_level: float = 0.95
) -> list[Panel]:
    try:
        band = fit.confidence_band(None, confidence_level)
    except ValueError:  # the theory does not reach this family or degree
        band = None
    title = _title("Piecewise fit", band is not None, confidence_level, "simultaneous")
    if (edges := fit.partition.edges) is None:

        def by_cell(ax: Axes) -> None:
            names = [str(j) for j in range(len(fit.levels))]
            marks.intervals(ax, names, fit.levels, band or (fit.levels, fit.levels), label)
            marks.finish(ax, "level", "cell", title)

        return [Panel("levels", by_cell)]

    def evaluate(t: Floats) -> tuple[Floats, Any]:
        gaps = np.where(np.isnan(t), np.nan, 0)
        t = np.where(np.isnan(t), edges[0], t)
        ends = band and [end + gaps for end in fit.confidence_band(t, confidence_level)]
        return fit(t) + gaps, ends

    # A NaN after each cell breaks the line at its jump.
    count = 2 if fit.coef.shape[1] == 1 else max(1000 // len(edges), 5)
    cells = np.linspace(edges[:-1], np.nextafter(edges[1:], -np.inf), count, axis=1)
    grid = np.pad(cells, [(0, 0), (0, 1)], constant_values=np.nan).ravel()
    return [curve_panel(grid, evaluate, data, label, title)]
