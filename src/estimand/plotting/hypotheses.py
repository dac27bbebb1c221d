"""Tests: null distributions, power functions, counts and analyses of variance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from estimand._core.typing import Floats
from estimand.hypotests import (
    Anova,
    ChiSquareResult,
    Comparisons,
    ExactTestResult,
    ExponentialFamilyTest,
    FTest,
    GoodnessOfFitResult,
    LinearHypothesis,
    LinearRankResult,
    LocallyBestTest,
    LogRankResult,
    NeymanPearsonTest,
    TTest,
    UniformEndpointTest,
    VarianceRatioTest,
    VarianceTest,
)
from estimand.plotting import marks
from estimand.plotting.estimates import interval_panel
from estimand.plotting.panels import Axes, Panel, chosen, entry_names, panels_of, require_single
from estimand.resampling.null_laws import ResamplingTestResult

_PARAMETERS = {
    TTest: "effect in standard deviations",
    FTest: "noncentrality",
    ExponentialFamilyTest: "mean of an observation",
    VarianceTest: "variance",
    VarianceRatioTest: "ratio of variances",
    UniformEndpointTest: "upper end",
    LocallyBestTest: "parameter",
}


@panels_of.register(ResamplingTestResult)
@panels_of.register(GoodnessOfFitResult)
def _resampled(result: Any, select: Any = None) -> list[Panel]:
    names = entry_names("statistic", np.shape(result.statistic))

    def draw(j: int, ax: Axes) -> None:
        heights = marks.histogram(ax, result.null_distribution.reshape(-1, len(names))[:, j])
        label = f"observed, p = {np.ravel(result.pvalue)[j]:.3g}"
        marks.observed_line(ax, np.ravel(result.statistic)[j], label)
        marks.finish(ax, names[j], heights, "Null distribution")

    return [Panel("distribution", partial(draw, j)) for j in chosen(names, select, 12)]


@panels_of.register(LinearRankResult)
def _ranks(result: LinearRankResult) -> list[Panel]:
    require_single(np.shape(result.statistic))
    if result._null is None:
        raise ValueError("this test has no p-value, and so no null law to draw")
    law, observed, unit = result._null

    def draw(ax: Axes) -> None:
        t = np.union1d(law.mean + law.sd * np.linspace(-4, 4, 801), observed)
        marks.curve(ax, result.statistic + (t - observed) * unit, law.tail(t, -1), steps=True)
        marks.observed_line(ax, result.statistic, f"observed, p = {result.pvalue:.3g}")
        title = f"Null distribution, {result.method.replace('_', ' ')}"
        marks.finish(ax, "statistic", "cumulative probability", title)

    return [Panel("distribution", draw)]


def _reach(is_changing: Callable[[float], bool], start: float, side: int) -> float:
    """How far to one side of `start` the condition holds."""
    near, far = 0.0, side * (abs(start) or 1) / 16
    for _ in range(100):
        if not is_changing(start + far):
            break
        near, far = far, 2 * far
    for _ in range(100):
        if abs(far - near) < 0.02 * min(abs(far), abs(start + near) + 0.02 * abs(far)):
            break
        middle = (near + far) / 2
        near, far = (middle, far) if is_changing(start + middle) else (near, middle)
    return start + near


def _power(test: Any, at: Floats | None = None, label: str | None = None) -> list[Panel]:
    null = np.ravel(0.0 if isinstance(test, TTest | FTest) else test.null)

    def is_changing(theta: float) -> bool:
        try:
            power = float(test.power(theta))
        except ValueError:  # outside the parameter space
            return False
        return bool(test.alpha / 20 < power < 0.998)

    def draw(ax: Axes) -> None:
        x = at
        test.power(null[0])  # an error here, as for a missing n, is the user's to see
        if x is None:
            low, high = _reach(is_changing, null[0], -1), _reach(is_changing, null[-1], 1)
            count = 41 if isinstance(test, LocallyBestTest) else 201
            by_ratio = low > 0 and high > 20 * null[-1]
            x = np.geomspace(low, high, count) if by_ratio else np.linspace(low, high, count)
            x = np.union1d(x, null)
            ax.set_xscale("log" if by_ratio else ax.get_xscale())
        marks.curve(ax, x, np.array([test.power(theta) for theta in x.tolist()]), label=label)
        marks.zero_line(ax.axhline, test.alpha)
        ax.set_ylim(0, 1.03)
        xlabel = next(name for kind, name in _PARAMETERS.items() if isinstance(test, kind))
        marks.finish(ax, xlabel, "probability of rejecting", f"Power at level {test.alpha:g}")

    return [Panel("power", draw)]


for _kind in _PARAMETERS:
    panels_of.register(_kind, _power)


@panels_of.register(NeymanPearsonTest)
def _most_powerful(
    test: NeymanPearsonTest, at: Floats | None = None, label: str | None = None
) -> list[Panel]:
    def draw(ax: Axes) -> None:
        levels = np.union1d(np.linspace(0.03, 0.995, 21) ** 2, test.alpha) if at is None else at
        powers = [replace(test, alpha=alpha).power(test.rival) for alpha in levels.tolist()]
        colour = marks.curve(ax, levels, np.array(powers), label=label).get_color()
        ax.plot(test.alpha, test.power(test.rival), "o", color=colour)
        ax.plot([0, 1], [0, 1], "--", color="0.4", linewidth=0.8)
        marks.finish(ax, "level", "power against the rival", "Most powerful tests")

    return [Panel("power", draw)]


@panels_of.register(ExactTestResult)
@panels_of.register(LinearHypothesis)
def _holder(result: Any, at: Floats | None = None, label: str | None = None) -> list[Panel]:
    return panels_of(result.test, at=at, label=label)


def _counts(names: list[str], observed: Floats, expected: Floats, xlabel: str, p: float) -> Panel:
    def draw(ax: Axes) -> None:
        places = np.arange(len(names))
        if len(names) <= 200:
            ax.bar(places, observed, color=marks.DATA_COLOUR, label="observed")
        else:
            ax.plot(places, observed, ".", color=marks.DATA_COLOUR, label="observed")
        ax.plot(places, expected, "o", color=marks.MARK_COLOUR, markersize=4, label="expected")
        marks.name_ticks(ax.xaxis, names)
        ax.margins(y=0.25)
        marks.finish(ax, xlabel, "count", f"Counts and their null means, p = {p:.3g}")

    return Panel("counts", draw)


@panels_of.register(ChiSquareResult)
def _chi_square(result: ChiSquareResult) -> list[Panel]:
    require_single(np.shape(result.statistic))
    names = [", ".join(map(str, index)) for index in np.ndindex(result.observed.shape)]
    observed, expected = result.observed.ravel(), np.ravel(result.expected)
    return [_counts(names, observed, expected, "cell", result.pvalue)]


@panels_of.register(LogRankResult)
def _log_rank(result: LogRankResult) -> list[Panel]:
    names = list(map(str, result.groups))
    return [_counts(names, result.observed, result.expected, "group", result.pvalue)]


@panels_of.register(Anova)
def _anova(table: Anova, select: Any = None, confidence_level: float = 0.95) -> list[Panel]:
    factor = -stdtrit(table.df_resid, (1 - confidence_level) / 2)

    def draw(j: int, ax: Axes) -> None:
        means = table.means(table.terms[j])
        centre, radius = means["mean"], factor * means["se"]
        marks.intervals(ax, means.rows, centre, (centre - radius, centre + radius))
        title = f"Means, {marks.percent(confidence_level)} intervals; p = {table.pvalue[j]:.3g}"
        marks.finish(ax, "mean", table.terms[j], title)

    return [Panel("means", partial(draw, j)) for j in chosen(table.terms, select, 12)]


@panels_of.register(Comparisons)
def _comparisons(result: Comparisons, select: Any = None, label: str | None = None) -> list[Panel]:
    title = f"{marks.percent(result.confidence_level)} intervals, {result.method.capitalize()}"
    values, shown = (result.estimate, result.confidence_interval), chosen(result.names, select)
    return [interval_panel(result.names, *values, shown, label, title, zero=True, kind="contrasts")]
