"""The call `plot`: its options, and the layout of panels."""

import inspect
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.extras import require
from estimand._core.typing import Data

# Importing these modules registers their results.
from estimand.plotting import (  # noqa: F401
    curves,
    distributions,
    draws,
    estimates,
    hypotheses,
    mixtures,
    posteriors,
    regressions,
    studies,
)
from estimand.plotting.panels import Panel, panels_of


def plot(
    result: object,
    ax: Any = None,
    *,
    kind: str | None = None,
    select: Any = None,
    data: Data = None,
    at: Data = None,
    label: str | None = None,
    confidence_level: float | None = None,
    truth: Any = None,
) -> Any:
    """Draw what a statistician would look at in a result.

    It takes distribution functions, survival curves and densities; smoothers; regression fits and
    other estimates; bootstrap, jackknife and null distributions; chains and other samples;
    posteriors; mixtures; power and risk functions; analyses of variance; and simulation studies.
    Large data are thinned to what a picture can show, and keep their extremes.

    Parameters
    ----------
    result : object
    ax : matplotlib.axes.Axes or sequence of them, optional
        Where to draw. Each gets one of the result's panels, the most important first. By default
        a new pyplot figure gets them all.
    kind : str, optional
        Only the panels of this kind, such as "residuals" or "trace". An unknown one gets the list.
    select : str, int or sequence of them, optional
        Which coefficients, parameters or quantities to show, by name or position.
    data : array_like or (x, y), optional
        The observations, to be drawn under a curve, density or mixture that does not keep them.
    at : array_like, optional
        Where to evaluate a curve, a density or a power function.
    label : str, optional
        The entry in the legend, for several results on one Axes.
    confidence_level : float, optional
        Of bands and intervals; by default 0.95, or the result's own.
    truth : optional
        For a study, as in its `summary`.

    Returns
    -------
    Axes or ndarray of Axes
        One for each panel.

    Raises
    ------
    TypeError
        If the result has no picture, or an option does not apply to it.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = es.plot(es.ecdf([3, 1, 4, 1, 5]), Figure().subplots())
    >>> ax.get_ylabel()
    'cumulative probability'
    """
    require("matplotlib", "plot")
    if confidence_level is not None:
        confidence_level = checks.confidence_level(confidence_level)
    if at is not None:
        at = np.sort(checks.vector("at", checks.floats("at", at)))
        checks.finite("at", at)
        if not len(at):
            raise ValueError("at is empty, so there is nothing to draw")
    given = {"select": select, "data": data, "at": at, "label": label, "truth": truth}
    given |= {"confidence_level": confidence_level}
    panels = _panels(result, {name: value for name, value in given.items() if value is not None})
    if kind is None:
        panels = [panel for panel in panels if panel.by_default]
    else:
        kind = checks.option("kind", kind, dict.fromkeys(panel.kind for panel in panels))
        panels = [panel for panel in panels if panel.kind == kind]

    axes = _new_axes(len(panels)) if ax is None else _given_axes(ax, len(panels))
    try:
        for panel, own in zip(panels, axes, strict=False):
            panel.draw(own)
    except BaseException:
        if ax is None:
            require("matplotlib.pyplot", "plot").close(axes[0].figure)
        raise
    return axes[0] if len(axes) == 1 else np.array(axes, dtype=object)


def _panels(result: object, options: dict[str, Any]) -> list[Panel]:
    function = panels_of.dispatch(type(result))
    known = list(inspect.signature(function).parameters)[1:]
    if function is not panels_of.dispatch(object) and (extra := options.keys() - known):
        raise TypeError(
            f"{min(extra)} does not apply to a plot of {type(result).__name__}, which takes "
            f"{', '.join(['kind', *known])}"
        )
    return function(result, **options)


def _new_axes(count: int) -> list[Any]:
    columns = min(count, 3 if count == 3 else 2)
    rows = -(-count // columns)
    size = None if count == 1 else (4.8 * columns, rows * (3.6 if rows < 3 else 2.2))
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, j + 1) for j in range(count)]


def _given_axes(ax: Any, count: int) -> list[Any]:
    axes = list(np.asarray(ax, dtype=object).ravel())
    if not axes or not all(isinstance(a, require("matplotlib.axes", "plot").Axes) for a in axes):
        raise TypeError(f"ax must be a matplotlib Axes or a sequence of them, not {ax!r}")
    return axes[:count]
