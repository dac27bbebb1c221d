"""The posterior of one continuous parameter, by numerical integration."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.bayes.interpolant import NoDensity, TabulatedLaw, tabulate
from estimand.bayes.likelihoods import LogLikelihood, Predictive, as_log_likelihood, predictive_of
from estimand.bayes.posterior import ScalarPosterior
from estimand.families import ExponentialFamily, as_model
from estimand.families.cumulant import NotIntegrable
from estimand.families.laws import as_law
from estimand.families.numerical import as_bounds
from estimand.families.samples import positive
from estimand.sampling.density import LogDensity
from estimand.sampling.inversion import CdfInverse


class NumericalPosterior(ScalarPosterior):
    """The law of one continuous parameter under any prior and any likelihood.

    Parameters
    ----------
    prior : SciPy distribution or callable, optional
        A function gives the log density, up to a constant, of an array of values. By default the
        prior is flat. An improper one is allowed, if the posterior is proper.
    model : Model, str or SciPy distribution, optional
        The law of an observation. Without it, `update` takes a log-likelihood.
    support : (low, high), optional
        By default the prior's own, or else the range of the model's parameter.
    landmarks : array_like, optional
        Places near narrow peaks. Those of a density with a few wide basins are found without help.

    Examples
    --------
    >>> prior = es.bayes.NumericalPosterior(scipy.stats.lognorm(1), model="poisson")
    >>> print(*np.round(prior.update([2, 0, 3, 1]).credible_interval(), 4))
    0.5746 2.7093
    """

    def __init__(
        self, prior: Any = None, *, model: Any = None, support: Data = None, landmarks: Data = ()
    ) -> None:
        self.model = None if model is None else as_model(model)
        if self.model is not None and len(self.model.bounds) > 1:
            raise ValueError(
                f"the {self.model.name} model has several parameters; use GridPosterior, or "
                "sample with metropolis_hastings"
            )
        allowed = (-np.inf, np.inf) if self.model is None else self.model.bounds[0]
        self.support = allowed if support is None else as_bounds(support, 1)[0]
        self._landmarks = checks.floats("landmarks", landmarks).ravel()
        checks.finite("landmarks", self._landmarks)
        self._terms: tuple[Callable[[Floats], Floats], ...] = ()
        self._is_normalised = False
        if callable(prior) and not hasattr(prior, "cdf"):
            self._terms = (LogDensity(prior, None, "prior"),)
        elif prior is not None:
            law = as_law(getattr(prior, "distribution", prior), "prior")
            if law.discrete:
                raise ValueError("the prior is discrete; use GridPosterior")
            self._terms, self._is_normalised = (law.logpdf,), support is None
            first, _, last = law.landmarks
            self._landmarks = np.r_[self._landmarks, np.linspace(first, last, 65)]
            ends = law.support if support is None else np.clip(self.support, *law.support)
            self.support = (float(ends[0]), float(ends[1]))
        if not allowed[0] <= self.support[0] < self.support[1] <= allowed[1]:
            raise ValueError(
                f"the prior lives on {self.support}, but the parameter lies in {allowed}; "
                "pass support= to cut it"
            )
        self.log_evidence = 0.0

    @classmethod
    def conjugate(cls, model: Any, total: float, n: float) -> Self:
        """The conjugate prior of any exponential family, with the weight of n observations whose
        statistics sum to `total`: ``exp(total * canonical - n * cumulant)`` over the mean."""
        family, size = as_model(model), float(positive("n", n))
        if not isinstance(family, ExponentialFamily):
            raise ValueError(f"the {family.name} model is not a one-parameter exponential family")
        mean = family.check_parameter(checks.number("total", total) / size, "total / n")
        return cls(partial(_conjugate_density, family, mean, size), model=family)

    def _joint(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return sum((term(theta) for term in self._terms), np.zeros(len(theta)))

    @cached_property
    def _table(self) -> tuple[TabulatedLaw, float]:
        return tabulate(self._joint, self.support, self._landmarks)

    @property
    def _law(self) -> TabulatedLaw:
        return self._table[0]

    def _log_mass(self) -> float:
        try:
            return 0.0 if self._is_normalised else self._table[1]
        except NotIntegrable:
            return np.nan

    def update(
        self, x: Data = None, *, log_likelihood: Any = None, nan_policy: str = "raise"
    ) -> Self:
        """The posterior after observations x of the model, or after a `log_likelihood`, which is a
        function of an array of parameter values."""
        term = as_log_likelihood(self.model, x, log_likelihood, nan_policy)
        posterior = copy.copy(self)
        if isinstance(term, LogLikelihood):
            if not term.data.size:
                return posterior
            # The peaks of a location's likelihood lie among the data.
            seen = np.quantile(term.data, np.linspace(0, 1, 65), method="nearest")
            posterior._landmarks = np.union1d(self._landmarks, seen)
        else:
            term = LogDensity(term, None, "log_likelihood")
        posterior._terms, posterior._is_normalised = (*self._terms, term), False
        posterior._table = tabulate(posterior._joint, self.support, posterior._landmarks)
        posterior.log_evidence = self.log_evidence + posterior._table[1] - self._log_mass()
        return posterior

    def logpdf(self, theta: Data) -> Values:
        points = checks.floats("theta", theta)
        inside = (points >= self.support[0]) & (points <= self.support[1]) & np.isfinite(points)
        out = np.where(np.isnan(points), np.nan, -np.inf)
        if inside.any():
            mass = 0 if self._is_normalised else self._table[1]
            out[inside] = self._joint(points[inside]) - mass
        return out[()]

    def cdf(self, theta: Data) -> Values:
        return self._law.cdf(checks.floats("theta", theta))[()]

    @cached_property
    def _inverter(self) -> CdfInverse:
        return CdfInverse(self._law.cdf, self._law._table[0])

    def _inverse(self, levels: Floats) -> Floats:
        inner = self._inverter(np.clip(levels, 2.0**-60, 1 - 2.0**-53).ravel()).reshape(
            levels.shape
        )
        return np.where(levels <= 0, self.support[0], np.where(levels >= 1, self.support[1], inner))

    def _log_probability(self, low: float, high: float, inside: bool) -> Values:
        # Each part has a table of its own, so that a far tail keeps its digits.
        masses = [-np.inf]
        for ends in [(low, high)] if inside else [(-np.inf, low), (high, np.inf)]:
            a, b = np.clip(ends, *self.support)
            if a < b:
                try:
                    masses.append(tabulate(self._joint, (a, b), self._landmarks)[1])
                except NoDensity:
                    continue
        return np.minimum(np.logaddexp.reduce(masses) - self._table[1], 0)

    def mean(self) -> Values:
        mode = self._law._mode
        return mode + self.expect(lambda theta: theta - mode)

    def cov(self) -> Values:
        mean = self.mean()
        return self.expect(lambda theta: (theta - mean) ** 2) if np.isfinite(mean) else abs(mean)

    def predictive(self) -> Predictive:
        return predictive_of(self, self.model)

    def __repr__(self) -> str:
        return f"NumericalPosterior(support={self.support})"


def _conjugate_density(family: ExponentialFamily, mean: Values, n: float, theta: Floats) -> Floats:
    return np.asarray(-n * family.kl_divergence(mean, theta))
