"""Priors and posteriors."""

from functools import partial
from typing import Any

import numpy as np
from scipy.stats import norm

from estimand._core.typing import Floats
from estimand.bayes.gaussian import GaussianPosterior
from estimand.bayes.grid import GridPosterior
from estimand.bayes.posterior import ScalarPosterior
from estimand.plotting import marks, thinning
from estimand.plotting.estimates import interval_panel
from estimand.plotting.panels import Axes, Panel, chosen, entry_names, panels_of, require_single

# Points at these quantiles follow a narrow peak and a long tail alike.
_LEVELS = np.linspace(0.001, 0.999, 101)


@panels_of.register(ScalarPosterior)
def _scalar(
    law: ScalarPosterior,
    at: Floats | None = None,
    label: str | None = None,
    confidence_level: float = 0.95,
) -> list[Panel]:
    low, high = law.credible_interval(confidence_level)
    require_single(np.shape(low))

    def draw(ax: Axes) -> None:
        x = at
        if x is None:
            quantiles, reach = law.quantile(_LEVELS), high - low
            ends = max(quantiles[0], low - reach), min(quantiles[-1], high + reach)
            x = np.union1d(np.linspace(*ends, 400), np.r_[quantiles.clip(*ends), low, high])
        y = law.pdf(x)
        colour = marks.curve(ax, x, y, label=label).get_color()
        ax.fill_between(x, y, where=(low <= x) & (x <= high), color=colour, alpha=0.25, linewidth=0)
        # A pole at an end of the range would flatten all the rest.
        if at is None and y.max() > 2 * (top := 1.5 * law.pdf(law.quantile(_LEVELS[4:-4])).max()):
            ax.set_ylim(0, top)
        title = f"Posterior, {marks.percent(confidence_level)} equal-tailed interval"
        marks.finish(ax, "parameter", "density", title)

    return [Panel("density", draw)]


@panels_of.register(GaussianPosterior)
def _gaussian(
    law: GaussianPosterior,
    select: Any = None,
    label: str | None = None,
    confidence_level: float = 0.95,
) -> list[Panel]:
    mean = law.mean()
    names = entry_names("theta", mean.shape)
    ends, shown = law.credible_interval(confidence_level), chosen(names, select)
    title = f"Posterior means, {marks.percent(confidence_level)} credible intervals"

    def density(j: int, ax: Axes) -> None:
        if not 0 < (sd := np.sqrt(law.cov()[j, j])) < np.inf:
            raise ValueError(f"{names[j]} has no density, since its standard deviation is {sd}")
        z = np.linspace(-4, 4, 401)
        marks.curve(ax, mean[j] + sd * z, norm.pdf(z) / sd, label=label)
        marks.finish(ax, names[j], "density", "Posterior")

    intervals = interval_panel(names, mean, ends, shown, label, title, kind="parameters")
    return [intervals, *(Panel("density", partial(density, j), False) for j in shown)]


@panels_of.register(GridPosterior)
def _grid(law: GridPosterior, select: Any = None, label: str | None = None) -> list[Panel]:
    names = entry_names("theta", law.points.shape[1:])

    def draw(j: int, ax: Axes) -> None:
        x, places = np.unique(law.points.reshape(len(law.points), -1)[:, j], return_inverse=True)
        y: Any = np.bincount(places, law.weights)
        kept = thinning.trace(y)
        line = marks.curve(ax, x[kept], y[kept], label=label)
        if len(x) <= 100:
            line.set(linestyle="", marker="o", markersize=4)
            ax.vlines(x, 0, y, color=line.get_color(), linewidth=1)
        marks.finish(ax, names[j], "probability", "Posterior on a grid")

    return [Panel("probabilities", partial(draw, j)) for j in chosen(names, select, 12)]
