"""Mixtures over their data."""

from typing import Any

import numpy as np
from scipy.special import chdtri

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.estimation.mixture_fit import MixtureFit
from estimand.estimation.normal_mixture import GaussianMixture
from estimand.plotting import marks
from estimand.plotting.estimates import trace_panel
from estimand.plotting.panels import Axes, Panel, chosen, panels_of


@panels_of.register(MixtureFit)
def _mixture(
    fit: MixtureFit,
    select: Any = None,
    data: Data = None,
    at: Floats | None = None,
    confidence_level: float = 0.95,
) -> list[Panel]:
    labels = [f"component {j}: {weight:.1%}" for j, weight in enumerate(fit.weights)]
    ascent = trace_panel(fit.trace, "step", "log-likelihood")
    if isinstance(fit, GaussianMixture) and fit.means.size > len(labels):
        return [_ellipses(fit, labels, select, data, confidence_level), ascent]
    # Draws show where the law lies, and whether it is discrete, whatever its components are.
    draws = np.sort(fit.sample(4000, rng=0), axis=0)
    if draws.size > len(draws):
        raise ValueError("of mixtures in several dimensions only normal ones can be drawn")

    def draw(ax: Axes) -> None:
        values, discrete = draws.ravel(), bool((draws == np.round(draws)).all())
        if data is not None:
            marks.histogram(ax, marks.sample_of(data), label="data")
        x = at
        if x is None:
            low, high = values[[4, -5]]
            x = np.union1d(np.linspace(low, high, 400), values[4:-4:5])
            x = np.unique(x.round()) if discrete else x
        total = np.exp(fit.logpdf(x))
        style = {"marker": "o", "markersize": 3} if discrete and len(x) < 100 else {}
        for part, label in zip(fit.responsibilities(x).T * total, labels, strict=True):
            ax.plot(x, part, linewidth=1, label=label if len(labels) <= 10 else None, **style)
        ax.plot(x, total, color="black", linewidth=1.2, linestyle="--", label="mixture")
        ax.margins(y=0.3)
        heights = "probability" if discrete else "density"
        marks.finish(ax, marks.name_of(data, "value"), heights, "Mixture")

    return [Panel("density", draw), ascent]


def _ellipses(
    fit: GaussianMixture, labels: list[str], select: Any, data: Data, level: float
) -> Panel:
    size = fit.means.shape[1]
    columns = getattr(data, "column_names", getattr(data, "columns", None))
    names = [f"x[{j}]" for j in range(size)] if columns is None else list(map(str, columns))
    rows = None if data is None else checks.floats("data", data)
    if rows is not None and rows.shape[1:] != (size,):
        raise ValueError(f"data must have shape (n, {size}), not {rows.shape}")
    if len(pair := chosen(names, (0, 1) if select is None else select)) != 2:
        raise ValueError(f"select must give 2 coordinates, not {len(pair)}")

    def draw(ax: Axes) -> None:
        if rows is not None:
            marks.points(ax, rows[:, pair[0]], rows[:, pair[1]])
        for mean, cov, label in zip(fit.means, fit.covariances, labels, strict=True):
            marks.ellipse(ax, mean[pair], cov[np.ix_(pair, pair)], chdtri(2, 1 - level), label)
        title = f"Mixture, {marks.percent(level)} of each component"
        marks.finish(ax, names[pair[0]], names[pair[1]], title)

    return Panel("density", draw)
