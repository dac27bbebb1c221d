"""Pictures of results. They need the ``plot`` extra."""

from estimand.plotting.figure import plot

__all__ = ["plot"]
