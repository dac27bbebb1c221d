"""What every posterior distribution can do. A prior is a posterior that has seen no data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import brentq, minimize

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.results import Interval, Table, Tabular
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.families.laws import Law
from estimand.families.roots import last_inside
from estimand.sampling.diagnostics import INTERVAL_METHODS
from estimand.sampling.draws import shape_of
from estimand.sampling.inversion import open_uniforms

Loss = Callable[[Values, Floats], Values]


class BayesEstimate(NamedTuple):
    """The action that minimises the posterior expected loss, and that minimum.

    Examples
    --------
    >>> print(es.bayes.BetaBinomial(9, 5).estimate("absolute").estimate.round(8))
    0.64983661
    """

    estimate: Values
    expected_loss: Values


class Posterior(Tabular, ABC):
    """A law for a parameter, which `update` turns into the law given more data.

    Attributes
    ----------
    log_evidence : float
        The log marginal density of all the data so far: 0 for a prior, and NaN if it was improper.

    Examples
    --------
    >>> posterior = es.bayes.BetaBinomial(2, 2).update([1, 1, 0, 1])
    >>> print(posterior.mean(), posterior.probability(0.5, None))
    0.625 0.7734375
    """

    log_evidence: Values

    @abstractmethod
    def update(self, *data: Any, **options: Any) -> Self:
        """The posterior after more data. This object stays as it is."""

    @abstractmethod
    def mean(self) -> Values:
        """The mean; infinite or NaN where it does not exist."""

    @abstractmethod
    def cov(self) -> Values:
        """The covariance matrix, or for one parameter its variance."""

    @abstractmethod
    def logpdf(self, theta: Data) -> Values:
        """The log density, or on a grid the log probability."""

    @abstractmethod
    def _quantile(self, levels: Floats) -> Values:
        """With the axes of `levels` first."""

    @abstractmethod
    def _log_probability(self, low: float, high: float, inside: bool) -> Values:
        """Of a closed interval, or of the rest, with relative accuracy."""

    @abstractmethod
    def expect(self, function: Callable[[Floats], Data]) -> Values:
        """The mean of a function of an array of parameter values."""

    @abstractmethod
    def sample(self, size: Data, *, rng: Seed = None) -> Floats:
        """Independent draws."""

    @abstractmethod
    def credible_set(self, confidence_level: float = 0.95) -> Any:
        """The smallest set with at least this probability: that of highest density."""

    @abstractmethod
    def predictive(self, *design: Any, **options: Any) -> Any:
        """The law of a new observation: a SciPy distribution, or else a `Predictive`."""

    @abstractmethod
    def _shortest(self, level: float) -> Interval: ...

    @abstractmethod
    def _absolute_deviation(self, centre: Values) -> Values: ...

    def _variances(self) -> Values:
        cov = self.cov()
        return np.diag(cov) if np.ndim(cov) == 2 else cov

    def _total(self, by_coordinate: Values) -> Values:
        return np.sum(by_coordinate)

    def quantile(self, q: Data) -> Values:
        """The least value with probability at least `q` up to it, for each coordinate."""
        levels = checks.floats("q", q)
        checks.require((levels >= 0) & (levels <= 1), "q", levels, "it must lie in [0, 1]")
        return np.asarray(self._quantile(levels))[()]

    def probability(self, low: float | None = None, high: float | None = None) -> Values:
        """The probability that a single parameter lies in [low, high]. None is no bound."""
        return np.exp(self._log_probability(*closed_interval((low, high)), True))

    def credible_interval(
        self, confidence_level: float = 0.95, *, method: str = "equal_tailed"
    ) -> Interval:
        """The "equal_tailed" or "shortest" interval with this probability, for each coordinate."""
        level = checks.confidence_level(confidence_level)
        if checks.option("method", method, INTERVAL_METHODS) == "shortest":
            return self._shortest(level)
        return Interval(*self._quantile(np.array([(1 - level) / 2, (1 + level) / 2])))

    def estimate(self, loss: str | Loss = "squared") -> BayesEstimate:
        """The Bayes estimate.

        Parameters
        ----------
        loss : {"squared", "absolute"} or callable
            The first two give the mean and the median, the least one if there are several.
            ``loss(action, theta)`` takes one action and an array of parameter values.
        """
        if callable(loss):
            return self._minimise(loss)
        if checks.option("loss", loss, ("squared", "absolute")) == "squared":
            centre, expected = self.mean(), self._variances()
        else:
            centre = self.quantile(0.5)
            expected = self._absolute_deviation(centre)
        if not np.isfinite(expected).all():
            raise ValueError(f"the tails are so heavy that every {loss.lower()} loss is infinite")
        return BayesEstimate(centre, self._total(expected))

    def _expected_loss(self, loss: Loss, action: Values) -> float:
        return float(self.expect(lambda theta: loss(action, theta)))

    def _candidates(self) -> Floats:
        return np.asarray(self._quantile((np.arange(25) + 0.5) / 25))

    def _minimise(self, loss: Loss) -> BayesEstimate:
        """A simplex search, which needs no smoothness, from the best of some likely values."""
        trials = self._candidates()
        values = np.array([self._expected_loss(loss, action) for action in trials])
        if not np.isfinite(values).any():
            raise ValueError("the expected loss is not finite at any likely value")
        start, unit = trials[np.nanargmin(values)], np.ptp(trials, axis=0)
        unit = np.where(unit > 0, unit, np.where(start, np.abs(start), 1))
        size = np.ptp(values[np.isfinite(values)]) or np.nanmin(np.abs(values)) or 1

        def action(step: Floats) -> Values:
            return start + unit * step.reshape(np.shape(start))

        simplex = np.eye(np.size(start) + 1, np.size(start), -1) / 20
        options = {"initial_simplex": simplex, "xatol": 1e-9, "fatol": 1e-9, "maxfev": 20_000}
        with np.errstate(all="ignore"):
            found = minimize(  # type: ignore[call-overload]
                lambda step: np.nan_to_num(
                    self._expected_loss(loss, action(step)) / size, nan=np.inf
                ),
                simplex[0],
                method="Nelder-Mead",
                options=options,
            )
        if not (found.success and np.abs(found.x).max() < 1e12):
            raise ConvergenceError("the expected loss has no minimum that could be found")
        return BayesEstimate(action(found.x)[()], found.fun * size)

    def summary(self, confidence_level: float = 0.95, *, method: str = "equal_tailed") -> Table:
        """A table of means, standard deviations, medians and credible intervals."""
        low, high = self.credible_interval(confidence_level, method=method)
        columns = {"mean": self.mean(), "sd": np.sqrt(self._variances())}
        columns |= {"median": self.quantile(0.5), "low": low, "high": high}
        labels = [f"theta{list(index) or ''}" for index in np.ndindex(np.shape(low))]
        notes = [] if np.ndim(self.log_evidence) else [f"log evidence {self.log_evidence:.8g}"]
        return Table(repr(self), labels, {k: np.ravel(v) for k, v in columns.items()}, notes)


def closed_interval(ends: Data) -> tuple[float, float]:
    low, high = (
        infinity if end is None else checks.number("an end of the interval", end)
        for end, infinity in zip(ends, (-np.inf, np.inf), strict=True)
    )
    if low > high:
        raise ValueError(f"the interval [{low}, {high}] is empty; give its lower end first")
    return low, high


class ScalarPosterior(Posterior):
    """The law of one continuous parameter, or a batch of such laws."""

    @property
    @abstractmethod
    def _law(self) -> Law: ...

    @abstractmethod
    def cdf(self, theta: Data) -> Values:
        """The distribution function."""

    def pdf(self, theta: Data) -> Values:
        """The density."""
        return np.exp(self.logpdf(theta))

    def _variances(self) -> Values:
        return self.cov()

    def _total(self, by_coordinate: Values) -> Values:
        return by_coordinate

    def expect(self, function: Callable[[Floats], Data]) -> Values:
        return self._law.expect(function)

    def _expected_loss(self, loss: Loss, action: Values) -> float:
        return float(self._law.expect(lambda theta: loss(action, theta), marks=(float(action),)))

    def _absolute_deviation(self, centre: Values) -> Values:
        return self._law.expect(lambda theta: np.abs(theta - centre), marks=(float(centre),))

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return ()

    @abstractmethod
    def _inverse(self, levels: Floats) -> Floats:
        """Quantiles at levels that broadcast with the batch."""

    def _quantile(self, levels: Floats) -> Values:
        return self._inverse(levels.reshape(levels.shape + (1,) * len(self._batch_shape)))

    def sample(self, size: Data, *, rng: Seed = None) -> Floats:
        return self._inverse(open_uniforms(rng, shape_of(size) + self._batch_shape))

    def _shortest(self, level: float) -> Interval:
        def ends(tail: Floats) -> Floats:
            return self._inverse(np.stack([tail, np.where(tail < 1 - level, tail + level, 1)]))

        def shrinking(tail: Floats) -> Values:
            low, high = self.logpdf(ends(tail))
            return low < high

        # The width may have several local minima, or its least at an end.
        tails = np.linspace(0, 1 - level, 17)
        widths = np.diff(ends(tails.reshape(-1, *[1] * len(self._batch_shape))), axis=0)[0]
        best = widths.argmin(axis=0)
        before, after = tails[np.maximum(best - 1, 0)], tails[np.minimum(best + 1, 16)]
        # The shift keeps the search, which goes by the rank of a float, out of the tiniest tails.
        shifted = last_inside(lambda t: shrinking(t - 1), 1 + before, 1 + after)
        found, coarse = ends(np.clip(shifted - 1, before, after)), ends(tails[best])
        better = found[1] - found[0] <= (coarse[1] - coarse[0]) * (1 + 1e-12)
        return Interval(*np.where(better, found, coarse))

    def credible_set(self, confidence_level: float = 0.95) -> list[Interval]:
        """The set of highest density with this probability, as disjoint intervals."""
        level, law = checks.confidence_level(confidence_level), self._law
        points = np.union1d(law.quantile((np.arange(200) + 0.5) / 200), law._table[0])
        points = points[np.isfinite(law.log_density(points)) | np.isin(points, law.support)]
        points = np.union1d(points, points[1:] / 2 + points[:-1] / 2)
        heights = law.log_density(points)

        def edges(height: float) -> Floats:
            changes = np.flatnonzero(np.diff(np.r_[False, heights > height, False])).reshape(-1, 2)
            inner = changes - np.array([0, 1])
            outer = np.clip(changes - np.array([1, 0]), 0, len(points) - 1)
            return last_inside(lambda x: law.log_density(x) > height, points[inner], points[outer])

        def surplus(height: float) -> float:
            return float(np.diff(law.cdf(edges(height))).sum()) - level

        finite = heights[np.isfinite(heights)]
        low = np.sort(law.log_density(law.quantile(np.array([0.25, 0.5, 0.75]))))[0]
        while surplus(low) < 0 and low > finite.min() - 1:
            low -= 4 + abs(low - finite.max())
        height = brentq(surplus, low, finite.max(), xtol=1e-13)
        if abs(surplus(height)) > 1e-6:
            # The density is flat at that height, so no one set is the smallest.
            return [self._shortest(level)]
        return [Interval(*ends) for ends in edges(height)]
