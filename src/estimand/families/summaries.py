"""Sufficient statistics that merge across chunks of data."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from estimand._core.typing import Data, Floats, Values

if TYPE_CHECKING:
    from estimand.families.model import Model


@dataclass(frozen=True, eq=False)
class SufficientStatistic:
    """All that a sample says about a model's parameter. Add two to merge their samples.

    Attributes
    ----------
    model : Model
    n : float
        The number of observations, or their total weight.
    value : ndarray
        The statistic; see the model. Without a reduction it is the sorted sample.

    Examples
    --------
    >>> model = es.families.Poisson()
    >>> print((model.sufficient_statistic([1, 2]) + model.sufficient_statistic([6])).mle())
    3.0
    """

    model: "Model"
    n: float
    value: Floats

    def __add__(self, other: "SufficientStatistic") -> "SufficientStatistic":
        if not isinstance(other, SufficientStatistic):
            return NotImplemented
        if other.model != self.model:
            raise ValueError(f"statistics of {self.model} and {other.model} cannot be merged")
        return replace(self, n=self.n + other.n, value=np.asarray(self.model._merge(self, other)))

    def __radd__(self, zero: int) -> "SufficientStatistic":
        """So that the built-in `sum` works."""
        return self if zero == 0 else NotImplemented

    def mle(self) -> Values:
        """The maximum-likelihood estimate, for a model that has it in closed form."""
        return self.model._estimate(self)

    def log_likelihood(self, theta: Data) -> Values:
        """The log-likelihood, up to a term that is free of the parameter."""
        return self.model._reduced_loglik(self, self.model.check_parameter(theta))
