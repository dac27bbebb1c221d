"""Simulation studies: each measure along the grid, with its Monte Carlo error."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from estimand._core.results import Table
from estimand._core.typing import Array
from estimand.plotting import marks
from estimand.plotting.panels import Axes, Panel, chosen, panels_of
from estimand.simulation import Study
from estimand.simulation.settings import label

_MEASURES = ("rejection_rate", "coverage", "bias", "rmse", "width", "mean", "variance")


@panels_of.register(Study)
def _study(
    study: Study, select: Any = None, truth: Any = None, confidence_level: float = 0.95
) -> list[Panel]:
    table = study.summary(truth)
    names = list(dict.fromkeys(table.rows))
    shown = [names[j] for j in chosen(names, select)]
    rows = np.array(table.rows)
    has = {
        measure: np.isin(rows, shown) & ~np.isnan(table[measure].astype(float))
        for measure in _MEASURES
        if measure in table.columns and f"{measure}_se" in table.columns
    }
    # A mean says little where there is a bias or a rejection rate.
    none = np.zeros(len(rows), dtype=bool)
    told = has.get("bias", none) | has.get("rejection_rate", none)
    if (untold := has.get("mean", none) & ~told).any():
        has["mean"] = untold
    settings = [{key: label(value) for key, value in s.items()} for s in study.settings]
    settings = [setting for setting in settings for _ in range(len(rows) // len(settings))]
    draw = partial(_draw, table, settings, confidence_level)
    panels = [
        Panel(
            measure,
            partial(draw, measure, np.flatnonzero(used)),
            measure != "variance" and (measure != "mean" or not (used & told).any()),
        )
        for measure, used in has.items()
        if used.any()
    ]
    if not panels:
        raise ValueError("every result of this study is NaN, so there is nothing to draw")
    return panels


def _draw(
    table: Table, settings: list[dict[str, Any]], level: float, measure: str, rows: Array, ax: Axes
) -> None:
    values, errors = table[measure], -ndtri((1 - level) / 2) * table[f"{measure}_se"]
    title = f"{table.title}, {marks.percent(level)} error bars"
    ylabel = {"rmse": "RMSE", "rejection_rate": "rejection rate at 0.05"}.get(measure, measure)
    keys = dict.fromkeys(key for setting in settings for key in setting)
    levels = {key: list(dict.fromkeys(s.get(key, "") for s in settings)) for key in keys}
    levels = {key: found for key, found in levels.items() if len(found) > 1}
    if not levels:
        names, centre = [table.rows[i] for i in rows], values[rows]
        marks.intervals(ax, names, centre, (centre - errors[rows], centre + errors[rows]))
        marks.finish(ax, ylabel, "result", title)
        return

    def is_number(key: str) -> bool:
        return all(type(value) in (int, float) and np.isfinite(value) for value in levels[key])

    along = max(levels, key=lambda key: (is_number(key), len(levels[key])))
    several = len({table.rows[i] for i in rows}) > 1
    lines: dict[str, list[int]] = {}
    for i in rows:
        parts = [f"{key}={settings[i].get(key, '')}" for key in levels if key != along]
        lines.setdefault(", ".join([table.rows[i]] * several + parts), []).append(i)
    for k, (name, own) in enumerate(lines.items()):
        x = np.array([settings[i].get(along, "") for i in own], dtype=object)
        if not is_number(along):
            dodge = 0.4 * ((k + 0.5) / len(lines) - 0.5)
            x = np.array([levels[along].index(value) + dodge for value in x])
        order = np.argsort(x := x.astype(float))
        ax.errorbar(
            *(x[order], values[own][order], errors[own][order]),
            fmt="o-" if is_number(along) else "o",
            label=marks.plain(name) if name and len(lines) <= 16 else None,
            markersize=4,
            capsize=2,
        )
    if not is_number(along):
        marks.name_ticks(ax.xaxis, levels[along])
        ax.set_xlim(-0.5, len(levels[along]) - 0.5)
    elif 0 < 20 * min(levels[along]) <= max(levels[along]):
        ax.set_xscale("log")
        if len(levels[along]) <= 8:
            ax.set_xticks(levels[along], [f"{value:g}" for value in levels[along]])
            ax.set_xticks([], minor=True)
    if measure in ("bias", "rejection_rate"):
        marks.zero_line(ax.axhline, 0 if measure == "bias" else 0.05)
    marks.finish(ax, along, ylabel, title if several else f"{table.rows[rows[0]]}: {title}")
