"""Random draws: resampled statistics, Markov chains and other samples."""

from functools import partial
from typing import Any

import numpy as np

from estimand._core.typing import Array, Floats
from estimand.plotting import marks, thinning
from estimand.plotting.panels import Axes, Panel, chosen, entry_names, panels_of
from estimand.resampling.bootstrap_result import BootstrapResult
from estimand.resampling.jackknifing import JackknifeResult
from estimand.resampling.linearisation import InfluenceResult
from estimand.sampling.chains import Chains
from estimand.sampling.draws import AcceptRejectResult
from estimand.sampling.importance import ImportanceSample

_MOST = 12


@panels_of.register(BootstrapResult)
def _bootstrap(
    result: BootstrapResult, select: Any = None, confidence_level: float | None = None
) -> list[Panel]:
    names = [f"statistic[{row}]" if row.isdigit() else row for row in result.summary().rows]
    ends = result.interval(confidence_level) if confidence_level else result.confidence_interval
    method = "BCa" if result.method.lower() == "bca" else result.method
    label = f"{marks.percent(confidence_level or result.confidence_level)} {method} interval"

    def draw(j: int, ax: Axes) -> None:
        heights = marks.histogram(ax, result.bootstrap_distribution.reshape(len(names), -1)[j])
        marks.observed_line(ax, np.ravel(result.statistic)[j], "estimate")
        marks.interval_span(ax, np.ravel(ends.low)[j], np.ravel(ends.high)[j], label)
        marks.finish(ax, names[j] or "statistic", heights, "Bootstrap distribution")

    return [Panel("distribution", partial(draw, j)) for j in chosen(names, select, _MOST)]


@panels_of.register(JackknifeResult)
@panels_of.register(InfluenceResult)
def _influence(result: JackknifeResult | InfluenceResult, select: Any = None) -> list[Panel]:
    names = entry_names("statistic", np.shape(result.statistic))

    def draw(j: int, ax: Axes) -> None:
        values = result.influence.reshape(len(names), -1)[j]
        marks.points(ax, np.arange(len(values)) * 1.0, values)
        marks.zero_line(ax.axhline)
        marks.whole_ticks(ax.xaxis)
        marks.finish(ax, "observation or unit", f"influence on the {names[j]}", "Influence")

    return [Panel("influence", partial(draw, j)) for j in chosen(names, select, _MOST)]


@panels_of.register(Chains)
def _chains(run: Chains, select: Any = None) -> list[Panel]:
    # Of many parameters, those that mix worst are the ones to look at.
    shown = chosen(run.names, select)
    if select is None and len(shown) > 8:
        shown = sorted(np.argsort(-np.nan_to_num(run.rhat, nan=np.inf))[:8].tolist())
    aside = f" (the 8 highest of {len(run.names)})" * (select is None and len(run.names) > 8)

    def density(j: int, ax: Axes) -> None:
        draws = run.draws[:, :, j]
        heights = marks.histogram(ax, draws, color="0.85")
        if heights == "density" and 1 < len(draws) <= 16:
            edges = ax.patches[-1].get_data().edges[::2]
            for chain in draws:
                shares = np.histogram(chain, edges)[0] / len(chain) / np.diff(edges)
                ax.plot((edges[1:] + edges[:-1]) / 2, shares, linewidth=1)
        marks.finish(ax, run.names[j], heights)

    def trace(j: int, ax: Axes) -> None:
        for chain in run.draws[:32, :, j]:
            kept = thinning.trace(chain)
            ax.plot(kept, chain[kept], linewidth=0.5, alpha=0.7)
        title = f"R-hat {run.rhat[j]:.3f}{aside}, effective size {run.ess[j]:,.0f}"
        ax.set_title(title + ", first 32 chains" * (len(run.draws) > 32), size="medium")
        marks.finish(ax, "draw", run.names[j])

    def autocorrelation(j: int, ax: Axes) -> None:
        centred = run.draws[:32, :, j] - run.draws[:32, :, j].mean(axis=1, keepdims=True)
        n = centred.shape[1]
        sums = np.array([np.vecdot(centred[:, k:], centred[:, : n - k]) for k in range(min(n, 51))])
        ax.plot(sums / np.where(sums[0] > 0, sums[0], np.nan), linewidth=1)
        marks.zero_line(ax.axhline)
        marks.finish(ax, "lag", "autocorrelation", run.names[j])

    kinds = {"density": density, "trace": trace, "autocorrelation": autocorrelation}
    return [
        Panel(kind, partial(draw, j), kind != "autocorrelation")
        for j in shown
        for kind, draw in kinds.items()
    ]


def _margins(draws: Array, weights: Floats | None, select: Any, title: str) -> list[Panel]:
    names = entry_names("x", draws.shape[1:])

    def draw(j: int, ax: Axes) -> None:
        heights = marks.histogram(ax, draws.reshape(len(draws), -1)[:, j], weights)
        marks.finish(ax, names[j], heights, title)

    return [Panel("distribution", partial(draw, j)) for j in chosen(names, select, _MOST)]


@panels_of.register(AcceptRejectResult)
def _accepted(result: AcceptRejectResult, select: Any = None) -> list[Panel]:
    # The number of draws tells the axes of `size` from those of one draw.
    count, draws = round(result.acceptance_rate * result.n_proposals), np.asarray(result.draws)
    draws = draws.reshape(count, -1) if draws.size > count else draws.ravel()
    return _margins(draws, None, select, f"Draws, {result.acceptance_rate:.1%} accepted")


@panels_of.register(ImportanceSample)
def _importance(sample: ImportanceSample, select: Any = None) -> list[Panel]:
    def weights(ax: Axes) -> None:
        shares = np.r_[0, np.sort(sample.weights)[::-1].cumsum()]
        x = np.linspace(0, 1, len(shares))
        kept = thinning.monotone(x, shares)
        ax.plot(x[kept], shares[kept])
        ax.plot([0, 1], [0, 1], "--", color="0.4", linewidth=0.8, label="equal weights")
        title = f"Effective size {sample.effective_size:,.0f} of {len(sample.weights):,}"
        marks.finish(ax, "share of the draws, heaviest first", "share of the weight", title)

    margins = _margins(sample.draws, sample.weights, select, "Weighted draws")
    return [*margins, Panel("weights", weights)]
