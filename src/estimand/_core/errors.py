"""The library's exception and warning."""

import sys
import warnings
from types import FrameType


class ConvergenceError(RuntimeError):
    """An iteration stopped before its optimality condition held.

    Examples
    --------
    >>> issubclass(es.ConvergenceError, RuntimeError)
    True
    """


class EstimandWarning(RuntimeWarning):
    """A result is degenerate, or does not deserve its usual interpretation.

    Examples
    --------
    >>> issubclass(es.EstimandWarning, RuntimeWarning)
    True
    """


def warn(message: str) -> None:
    """Warn at the line where the user entered the library."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("estimand."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, EstimandWarning, stacklevel=level)
