"""Targets that bring their own start and scale."""

from abc import ABC, abstractmethod

from estimand._core._callback import Callback
from estimand._core.typing import Floats


class Target(ABC):
    """A built-in density, sampled in working coordinates of its own choosing.

    Attributes
    ----------
    names : list of str
        A label for each parameter.
    start, covariance : ndarray
        The mode and a normal approximation's covariance, in working coordinates.
    """

    names: list[str]
    start: Floats
    covariance: Floats

    @abstractmethod
    def callback(self) -> Callback:
        """The log density of the working coordinates."""

    @abstractmethod
    def to_parameters(self, points: Floats) -> Floats:
        """From working coordinates, along the last axis."""

    @abstractmethod
    def from_parameters(self, parameters: Floats) -> Floats:
        """To working coordinates, along the last axis."""
