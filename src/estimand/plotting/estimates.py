"""Estimates with intervals, profile likelihoods, confidence regions and risk functions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri

from estimand._core.typing import Data, Floats
from estimand.bayes.risks import MinimaxRisk
from estimand.estimation.annealing import AnnealingResult
from estimand.estimation.decision import Risk
from estimand.estimation.likelihood import LikelihoodFit
from estimand.estimation.result import Estimate
from estimand.plotting import marks, thinning
from estimand.plotting.panels import Axes, Panel, chosen, entry_names, panels_of, require_single
from estimand.regression.hypotheses import Ellipsoid


def interval_panel(
    names: Sequence[str],
    centre: Data,
    ends: Any,
    shown: list[int],
    label: str | None,
    title: str,
    *,
    zero: bool = False,
    kind: str = "coefficients",
) -> Panel:
    def draw(ax: Axes) -> None:
        middle, *limits = (np.ravel(values)[shown] for values in (centre, *ends))
        marks.intervals(ax, [names[j] for j in shown], middle, limits, label)
        if zero:
            marks.zero_line(ax.axvline)
        marks.finish(ax, "estimate", kind.removesuffix("s"), title)

    return Panel(kind, draw)


def trace_panel(values: Floats, xlabel: str, ylabel: str, by_default: bool = False) -> Panel:
    def draw(ax: Axes) -> None:
        kept = thinning.trace(values)
        ax.plot(kept, values[kept])
        marks.whole_ticks(ax.xaxis)
        marks.finish(ax, xlabel, ylabel)

    return Panel("trace", draw, by_default)


@panels_of.register(Estimate)
def _estimate(
    fit: Estimate,
    select: Any = None,
    at: Floats | None = None,
    label: str | None = None,
    confidence_level: float = 0.95,
) -> list[Panel]:
    require_single(fit.coef.shape[:-1])
    names = list(fit.names) or entry_names("theta", fit.coef.shape)
    shown, level = chosen(names, select), marks.percent(confidence_level)
    ends, title = fit.confidence_interval(confidence_level), f"{fit.method}, {level} intervals"
    wald = interval_panel(names, fit.coef, ends, shown, label, title, kind="parameters")
    steps = [trace_panel(fit.trace, "step", "log-likelihood")] if hasattr(fit, "trace") else []
    if not isinstance(fit, LikelihoodFit) or fit._objective is None:
        return [wald, *steps]

    def profile(j: int, ax: Axes) -> None:
        pieces = fit.profile_set(j, confidence_level)
        grid = at
        if grid is None:
            centre, span = fit.coef[j], np.array([pieces[0][0], pieces[-1][1]])
            reach = np.abs(np.where(np.isfinite(span), span - centre, 0)).max() or abs(centre) or 1
            low, high = np.where(np.isfinite(span), 1.5 * (span - centre), [-3 * reach, 3 * reach])
            grid = centre + np.union1d(np.linspace(low, 0, 21), np.linspace(0, high, 21))
        marks.curve(ax, grid, fit.profile(grid, j) - fit.loglik, label=label)
        cut = chdtri(1, 1 - confidence_level) / 2
        marks.zero_line(ax.axhline, -cut)
        for k, (low, high) in enumerate(pieces):
            marks.interval_span(ax, low, high, f"{level} set" * (k == 0))
        if at is None:
            ax.set_ylim(-3 * cut, 0.15 * cut)
        marks.finish(ax, names[j], "log-likelihood less its maximum", "Profile likelihood")

    few = len(shown) <= 4
    profiles = [Panel("profile", partial(profile, j), few) for j in shown]
    return [*profiles, wald._replace(by_default=not few), *steps]


@panels_of.register(Ellipsoid)
def _ellipsoid(region: Ellipsoid, select: Any = None, label: str | None = None) -> list[Panel]:
    require_single(region.centre.shape[:-1])
    names = entry_names("coordinate", region.centre.shape)
    if len(pair := chosen(names, select)) != 2:
        raise ValueError(f"a region is drawn in 2 coordinates, not {len(pair)}; pass select=(0, 1)")

    def draw(ax: Axes) -> None:
        cov = region.cov[np.ix_(pair, pair)]
        marks.ellipse(ax, region.centre[pair], cov, region.threshold, label)
        title = "Joint region" + ", projected" * (len(names) > 2)
        marks.finish(ax, names[pair[0]], names[pair[1]], title)

    return [Panel("region", draw)]


def _along_theta(theta: Floats) -> tuple[Floats, Any, str]:
    """The places and order on the x axis: the one coordinate that varies, or else the position."""
    columns = np.reshape(theta, (len(np.atleast_1d(theta)), -1))
    varying = np.flatnonzero(np.ptp(columns, axis=0))
    if len(varying) > 1:
        return np.arange(len(columns)) * 1.0, slice(None), "position in the grid"
    j = varying[0] if len(varying) else 0
    order = np.argsort(columns[:, j], kind="stable")
    return columns[order, j], order, "theta" if columns.shape[1] == 1 else f"theta[{j}]"


@panels_of.register(Risk)
def _risk(risk: Risk, label: str | None = None) -> list[Panel]:
    x, order, xlabel = _along_theta(risk.theta)

    def total(ax: Axes) -> None:
        y, error = np.ravel(risk.risk)[order], 2 * np.ravel(risk.monte_carlo_se)[order]
        line = marks.curve(ax, x, y, (y - error, y + error) if error.any() else None, label)
        line.set_marker("." if len(x) < 20 else "")
        title = "Risk" + ", with two Monte Carlo errors" * bool(error.any())
        marks.finish(ax, xlabel, "risk", title)

    def parts(ax: Axes) -> None:
        squares = (np.reshape(risk.bias, (len(x), -1)) ** 2).sum(axis=1)
        for name, y in {"squared bias": squares, "variance": np.ravel(risk.variance)}.items():
            marks.curve(ax, x, y[order], label=name if label is None else f"{label}: {name}")
        marks.finish(ax, xlabel, "part of the mean squared error")

    return [Panel("risk", total), Panel("parts", parts, by_default=False)]


@panels_of.register(MinimaxRisk)
def _minimax(found: MinimaxRisk) -> list[Panel]:
    x, order, xlabel = _along_theta(found.theta)

    def risk(ax: Axes) -> None:
        marks.curve(ax, x, found.risk[order], label="risk of the rule")
        ax.axhline(found.bracket.low, color="0.4", linestyle="--", label="lower bound")
        ax.set_ylim(0, 1.15 * found.bracket.high)
        marks.finish(ax, xlabel, "risk", "Minimax risk")

    def prior(ax: Axes) -> None:
        ax.vlines(x, 0, found.prior[order])
        marks.finish(ax, xlabel, "probability", "Least favourable prior")

    return [Panel("risk", risk), Panel("prior", prior)]


@panels_of.register(AnnealingResult)
def _annealing(result: AnnealingResult) -> list[Panel]:
    return [trace_panel(result.trace, "stage", "best value so far", by_default=True)]
