"""The marks that pictures are made of: text, points, curves, histograms and intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.plotting import thinning
from estimand.plotting.panels import Axes

DATA_COLOUR, MARK_COLOUR = "0.75", "C3"
MOST_NAMES = 30


def plain(text: object) -> str:
    """Text that matplotlib shows as it is: not as mathematics, nor hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * escaped.startswith("_") + escaped


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def name_of(data: Data, otherwise: str) -> str:
    name = getattr(data, "name", None)
    return name if isinstance(name, str) and name else otherwise


def finish(ax: Axes, xlabel: str, ylabel: str, title: str = "") -> None:
    """Label the axes, but for what the user or an earlier plot has labelled."""
    for key, text in {"xlabel": xlabel, "ylabel": ylabel, "title": title}.items():
        if not getattr(ax, f"get_{key}")():
            getattr(ax, f"set_{key}")(plain(text))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small")


def entry(label: object) -> str | None:
    return None if label is None else plain(label)


def zero_line(line: Any, value: Data = 0) -> None:
    line(value, color="0.4", linewidth=0.8, linestyle="--", zorder=1.5)


def whole_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True)


def points(ax: Axes, x: Floats, y: Floats, colour: str = "0.45") -> None:
    """A scatter plot. Of many points a mark stands for its neighbours, and is darker for more."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = (x, y) if finite.all() else (x[finite], y[finite])
    if len(x) <= thinning.FEW:
        size, alpha = (16, 0.8) if len(x) <= 300 else (6, 0.45)
        ax.scatter(x, y, s=size, color=colour, alpha=alpha, linewidths=0)
        return
    from matplotlib.colors import to_rgb

    kept, counts = thinning.cloud(x, y)
    order = np.argsort(counts, kind="stable")
    depth = 0.4 + 0.6 * np.log(counts[order, None]) / np.log(max(counts.max(), 2))
    shades = 1 - depth * (1 - np.array(to_rgb(colour)))
    ax.scatter(x[kept[order]], y[kept[order]], s=7, c=shades, linewidths=0, rasterized=True)


def curve(
    ax: Axes, x: Floats, y: Floats, band: Any = None, label: object = None, steps: bool = False
) -> Any:
    """A line, or steps that hold from each x on, with a band of its colour."""
    style = "steps-post" if steps else "default"
    (line,) = ax.plot(x, y, label=entry(label), drawstyle=style, zorder=3)
    if band is not None:
        step = "post" if steps else None
        ax.fill_between(x, *band, step=step, color=line.get_color(), alpha=0.25, linewidth=0)
    return line


def histogram(ax: Axes, values: Data, weights: Floats | None = None, **style: Any) -> str:
    """Draw a sample's distribution, note what is off the picture, and say what the heights are."""
    values = np.asarray(values, dtype=float).ravel()
    total = len(values) if weights is None else weights.sum()
    usable = np.isfinite(values)
    notes = [] if usable.all() else [f"{(~usable).sum():,} not finite"]
    if weights is None:
        values = np.sort(values[usable])
    else:
        order = np.flatnonzero(usable & (weights > 0))
        order = order[np.argsort(values[order])]
        values, weights = values[order], weights[order]
    heights = "density"
    if len(values):
        places, discrete = thinning.bins(values, weights)
        starts = np.searchsorted(values, places)
        if discrete:
            starts = np.r_[starts, len(values)]
        else:
            starts[-1] = np.searchsorted(values, places[-1], side="right")
        masses = np.diff(starts if weights is None else np.r_[0, weights.cumsum()][starts]) / total
        style = {"color": DATA_COLOUR} | style
        if discrete:
            heights = "probability"
            width = 0.8 * np.diff(places).min() if len(places) > 1 else 0
            ax.bar(places, masses, width, edgecolor=style["color"], linewidth=1.5, **style)
        else:
            ax.stairs(masses / np.diff(places), places, fill=True, **style)
            if below := starts[0]:
                notes.append(f"{below:,} lower, to {values[0]:.3g}")
            if above := len(values) - starts[-1]:
                notes.append(f"{above:,} higher, to {values[-1]:.3g}")
    if notes:
        # As an entry of the legend it keeps clear of all else.
        ax.scatter([], [], marker="none", label="\n".join(["not shown:", *notes]))
    return heights


def interval_span(ax: Axes, low: float, high: float, label: str) -> None:
    """Shade an interval of x; an infinite end reaches the edge."""
    if not np.isnan([low, high]).any():
        left, right = ax.get_xlim()
        ends = (
            min(left, high) if np.isinf(low) else low,
            max(right, low) if np.isinf(high) else high,
        )
        if np.isfinite(ends).all():
            ax.axvspan(*ends, color="C0", alpha=0.15, linewidth=0, label=label)


def observed_line(ax: Axes, value: float, label: str) -> None:
    ax.axvline(value if np.isfinite(value) else np.nan, color=MARK_COLOUR, label=plain(label))


def name_ticks(axis: Any, names: Sequence[object]) -> None:
    """A name at each of 0, 1, ...; of very many, at some."""
    places = range(0, len(names), -(-len(names) // MOST_NAMES))
    crowded = axis.axis_name == "x" and sum(len(str(names[j])) + 2 for j in places) > 50
    style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    size = "small" if len(places) <= 20 else "xx-small"
    axis.set_ticks(places, [plain(names[j]) for j in places], fontsize=size, **style)


def intervals(
    ax: Axes, names: Sequence[str], centre: Data, ends: Any, label: object = None
) -> None:
    """A row for each estimate, the first on top. One that is not finite is written out."""
    centre, low, high = (np.ravel(values) for values in (centre, *ends))
    # Each further result on these axes sits a little lower.
    rows = np.arange(len(centre)) + 0.15 * sum(line.get_gid() == "estimates" for line in ax.lines)
    (dots,) = ax.plot(centre, rows, "o", markersize=4, label=entry(label), gid="estimates")
    bounded = np.isfinite(low) & np.isfinite(high)
    ax.hlines(rows[bounded], low[bounded], high[bounded], color=dots.get_color())
    for j in np.flatnonzero(~np.isfinite(centre)):
        place, side = {np.inf: (0.99, "right"), -np.inf: (0.01, "left")}.get(
            centre[j], (0.5, "center")
        )
        text = "undetermined" if np.isnan(centre[j]) else f"{centre[j]:+}"
        style = {"ha": side, "va": "center", "color": MARK_COLOUR, "size": "small"}
        ax.text(place, rows[j], text, transform=ax.get_yaxis_transform(), **style)
    name_ticks(ax.yaxis, names)
    ax.set_ylim(rows[-1] + 0.6, -0.6)


def ellipse(ax: Axes, centre: Floats, cov: Floats, threshold: Data, label: object = None) -> None:
    """The points at this squared Mahalanobis distance."""
    scale = np.sqrt(np.diag(cov))
    first = np.linspace(0, 2 * np.pi, 200)
    lag = np.arccos(np.clip(cov[0, 1] / (scale.prod() or 1), -1, 1))
    x, y = centre[:, None] + np.sqrt(threshold) * scale[:, None] * np.cos([first, first + lag])
    ax.plot(*centre, "+", color=curve(ax, x, y, label=label).get_color(), zorder=3)


def sample_of(data: Data) -> Floats:
    return checks.vector("data", checks.floats("data", data))
