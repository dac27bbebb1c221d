"""Targets that bring their own start and scale."""

from abc import ABC, abstractmethod

import numpy as np

from estimand._core import checks
from estimand._core._callback import Callback
from estimand._core.typing import Data, Floats, Values


class Target(ABC):
    """A built-in density, sampled in working coordinates of its own choosing.

    Call it with parameters, along the last axis, for their log density up to a constant.

    Attributes
    ----------
    names : list of str
        A label for each parameter.
    start, covariance : ndarray
        The mode and a normal approximation's covariance, in working coordinates.

    Examples
    --------
    >>> target = es.glm_posterior([0, 1, 2, 3], [1, 0, 4, 6], family="poisson")
    >>> isinstance(target, es.sampling.Target), bool(target([0, 0.5]) > target([0, -0.5]))
    (True, True)
    """

    names: list[str]
    start: Floats
    covariance: Floats

    @abstractmethod
    def callback(self) -> Callback:
        """The log density of the working coordinates, for use by one thread at a time."""

    @abstractmethod
    def to_parameters(self, points: Floats) -> Floats:
        """From working coordinates, along the last axis."""

    @abstractmethod
    def from_parameters(self, parameters: Floats) -> Floats:
        """To working coordinates, along the last axis."""

    @abstractmethod
    def log_jacobian(self, points: Floats) -> Values:
        """What the log density of working coordinates has above that of their parameters."""

    def __call__(self, parameters: Data) -> Values:
        given = checks.floats("parameters", parameters)
        if given.shape[-1:] != (len(self.names),):
            raise ValueError(f"parameters must be {self.names}, but have shape {given.shape}")
        checks.require(np.isfinite(given), "parameters", given, "they must be finite")
        points = checks.contiguous(self.from_parameters(given).reshape(-1, len(self.names)))
        values = np.empty(len(points))
        self.callback().evaluate_rows(points, values)
        values -= np.where(values > -np.inf, self.log_jacobian(points), 0)
        return values.reshape(given.shape[:-1])[()]
