"""What a family is, and how compiled ones answer in Python."""

from typing import NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families import _families
from estimand.families.exponential import ExponentialFamily
from estimand.families.links import LINKS, Link, central_difference


class RowTerms(NamedTuple):
    """Each row's part in the likelihood, at unit weight and dispersion; derivatives are in eta."""

    mean: Floats
    deviance: Floats
    score: Floats
    expected: Floats
    observed: Floats
    expected_slope: Floats


class Family(ExponentialFamily):
    """A law for a response with a given mean and the variance ``dispersion * variance(mean)``.

    To define one, subclass it, write `variance` and `unit_deviance` for arrays, and override any of
    the attributes. As an `ExponentialFamily` it has dispersion 1; see `with_dispersion`.

    Attributes
    ----------
    default_link, canonical_link : str or None
        Names of links.
    mean_range : tuple of float
        The open interval in which the mean lies.
    includes_ends : bool
        Whether a response may equal a finite end of that interval.
    estimates_dispersion : bool
        Whether the dispersion is unknown; otherwise it is 1.
    has_likelihood : bool
        False for a quasi-family, which states only a mean and a variance.

    Examples
    --------
    >>> class Geometric(es.families.Family):
    ...     default_link, mean_range, estimates_dispersion = "log", (0, np.inf), False
    ...     def variance(self, mean):
    ...         return mean * (1 + mean)
    ...     def unit_deviance(self, y, mean):
    ...         xlogy = scipy.special.xlogy
    ...         return 2 * (xlogy(y, y / mean) - xlogy(1 + y, (1 + y) / (1 + mean)))
    >>> es.glm([0, 0, 1, 1], [0, 2, 3, 5], family=Geometric()).predict([0, 1])
    array([1., 4.])
    """

    default_link: str = "identity"
    canonical_link: str | None = None
    estimates_dispersion: bool = True
    has_likelihood: bool = False

    def variance_derivative(self, mean: Data) -> Values:
        """The derivative of the variance function. By default it is found numerically."""
        return central_difference(self.variance, checks.floats("mean", mean))

    def loglik(self, deviance: Floats, saturated: Floats, count: Floats, weight: Floats) -> Floats:
        """A fit's log-likelihood from its deviance, the kernel's sum of saturated terms, the
        number of observations and their total weight."""
        if not self.has_likelihood:
            return np.full_like(deviance, np.nan)
        return saturated - deviance / 2

    def kernel(self) -> _families.FamilyKernel:
        """The compiled form, for kernels."""
        return _families.PythonFamily(self)

    def row_terms(self, link: Link, y: Floats, eta: Floats) -> RowTerms:
        """The likelihood's terms for contiguous vectors of responses and linear predictors."""
        out = np.empty((6, len(y)))
        self.kernel().apply(link.kernel(), y, eta, out)
        return RowTerms(*out)

    def check_response(self, y: Floats, name: str = "y") -> None:
        """Raise an error that names the first response which the family cannot produce."""
        low, high = self.mean_range
        closed_low, closed_high = (self.includes_ends and abs(end) < np.inf for end in (low, high))

        def inside(values: Floats) -> Values:
            above = values >= low if closed_low else values > low
            return above & (values <= high if closed_high else values < high)

        if not (inside(y.min()) and inside(y.max())):
            checks.no_nan(name, y)
            allowed = f"{'[' if closed_low else '('}{low:g}, {high:g}{']' if closed_high else ')'}"
            advice = "; give proportions, with the trials as weights" if high == 1 else ""
            checks.require(inside(y), name, y, f"a {self.name} response lies in {allowed}{advice}")


class CompiledFamily(Family):
    """A family whose formulas are written once, in its kernel."""

    has_likelihood = True

    def _terms_at(self, y: Data, mean: Data) -> RowTerms:
        y, mean = np.broadcast_arrays(checks.floats("y", y), checks.floats("mean", mean))
        flat_y, flat_mean = (np.array(values).ravel() for values in (y, mean))
        terms = self.row_terms(LINKS["identity"], flat_y, flat_mean)
        return RowTerms(*(term.reshape(y.shape) for term in terms))

    def _at_end(self, mean: Data) -> Values:
        mean = checks.floats("mean", mean)
        return np.isin(mean, self.mean_range) & np.isfinite(mean)

    def variance(self, mean: Data) -> Values:
        return np.where(self._at_end(mean), 0, 1 / self._terms_at(mean, mean).expected)[()]

    def unit_deviance(self, y: Data, mean: Data) -> Values:
        limit = np.where(checks.floats("y", y) == checks.floats("mean", mean), 0, np.inf)
        return np.where(self._at_end(mean), limit, self._terms_at(y, mean).deviance)[()]
