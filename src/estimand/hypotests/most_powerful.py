"""Tests whose statistic is a sum over the observations: Neyman and Pearson's, and score tests."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from estimand._core import checks, streams
from estimand._core.typing import Data, Floats, Key, Seed, Values
from estimand.families import ExponentialFamily, Gaussian, Laplace, Law, as_model
from estimand.families.laws import as_law
from estimand.families.samples import positive
from estimand.families.sampling_laws import StatisticLaw
from estimand.hypotests import additive_laws
from estimand.hypotests.additive_laws import Draw, TooManyAtoms
from estimand.hypotests.arguments import samples
from estimand.hypotests.critical_regions import ExactTestResult, SampleTest
from estimand.hypotests.statistic_laws import Affine, Atoms, rounding_of


@dataclass(frozen=True, eq=False, kw_only=True)
class _AdditiveTest(SampleTest):
    """The statistic is the sum of constants times `_term` of the observations."""

    alternative: str = "greater"
    method: str = "auto"
    n_resamples: int = 99_999
    rng: Seed = field(default=None, repr=False)
    _key: Key | None = field(default=None, repr=False)
    model: Any = None

    _methods: ClassVar[tuple[str, ...]] = ("auto", "exact", "simulation")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(method=checks.option("method", self.method, self._methods))
        self._set(n_resamples=checks.count("n_resamples", self.n_resamples))
        self._set(n=None if self.n is None else checks.count("n", self.n))
        self._set(_key=streams.draw_key(self.rng) if self._key is None else self._key)

    @abstractmethod
    def _term(self, x: Floats) -> Floats:
        """The term of each of a vector of observations."""

    @abstractmethod
    def _line(self, family: ExponentialFamily) -> tuple[float, float]:
        """A term as a shift plus a slope times the family's natural statistic."""

    def _groups(self, theta: Any) -> list[tuple[float, int, Any]]:
        """For each distinct constant: itself, how many observations have it, and their law."""
        return [(1.0, self._n, theta)]

    def _population(self, theta: Any) -> tuple[Law, Draw]:
        if self.model is None:
            law = as_law(theta)
            return law, additive_laws.sampler(theta, law)
        return self.model(theta), lambda size, rng: self.model.sample(theta, size, rng)

    def _term_law(self, theta: Any) -> tuple[Floats, Floats] | None:
        """The values of one term and their probabilities, if they can be listed."""
        law = self._population(theta)[0]
        if not law.discrete:
            return None
        points, masses = additive_laws.outcomes(law)
        return self._term(points), masses

    def _exact_law(self, theta: Any) -> StatisticLaw | None:
        groups, family = self._groups(theta), self.model
        if len(groups) == 1 and isinstance(family, ExponentialFamily) and family._has_sum_law:
            (constant, n, mean), (shift, slope) = groups[0], self._line(family)
            law = family.sum_law(mean, n)
            return Affine(law, constant * n * shift, constant * slope, law.discrete)
        terms = []
        for constant, count, population in groups:
            if (table := self._term_law(population)) is None:
                return None
            values, masses = constant * table[0], table[1]
            terms.append((Atoms.pooled(values, masses, self._rounding(values)), count))
        return additive_laws.convolved(terms)

    def _rounding(self, values: Floats) -> float:
        return rounding_of(values)

    def _simulated_law(self, theta: Any, is_null: bool) -> StatisticLaw:
        groups = [(c, n, self._population(law)[1]) for c, n, law in self._groups(theta)]

        def statistic(size: int, rng: np.random.Generator) -> Floats:
            total = np.zeros(size)
            for constant, n, draw in groups:
                terms = self._term(np.asarray(draw((size, n), rng), dtype=float).ravel())
                with np.errstate(invalid="ignore"):
                    total += constant * terms.reshape(size, n).sum(axis=1)
            return np.where(np.isnan(total), -np.inf, total)

        key = np.asarray(self._key) + np.uint64(is_null)
        values = additive_laws.simulated(statistic, self._n, self.n_resamples, key)
        typical = np.abs(values[np.isfinite(values)])
        tolerance = self._rounding(np.median(typical, keepdims=True) if len(typical) else typical)
        share = 1 / (len(values) + is_null)
        law = Atoms.pooled(values, np.full(len(values), share), 10 * tolerance)
        return _WithData(law, share) if is_null else law

    def _law_at(self, theta: Any, is_null: bool) -> StatisticLaw:
        try:
            law = None if self.method == "simulation" else self._exact_law(theta)
        except TooManyAtoms:
            if self.method == "exact":
                raise
            law = None
        if law is None and self.method == "exact":
            raise ValueError("the statistic has no exact law here; use method='simulation'")
        return law or self._simulated_law(theta, is_null)

    def _law(self, theta: Any) -> StatisticLaw:
        return self._law_at(theta, False)

    @cached_property
    def _nulls(self) -> list[StatisticLaw]:
        return [self._law_at(self._null_ends()[0], True)]

    @property
    def simulated(self) -> bool:
        """Whether the null law of the statistic was simulated."""
        return isinstance(self._nulls[0], _WithData)

    def power(self, theta: Any) -> Values:
        if self.model is not None and np.ndim(theta) > (len(self.model.parameter_names) > 1):
            return np.array([self.power(each) for each in theta])
        return super().power(theta)

    @property
    def _most(self) -> int:
        return 10**8

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pair"}

    def _statistic(self, data: Floats) -> Values:
        return self._term(data.ravel()).reshape(data.shape).sum(axis=-1)

    def __call__(self, x: Data, *, axis: int = -1, nan_policy: str = "raise") -> ExactTestResult:
        """Test the observations."""
        data = samples("x", x, axis, nan_policy)
        if self.model is not None:
            self.model.check_sample(data.ravel())
        with np.errstate(invalid="ignore"):
            statistic = self._statistic(data)
        if np.isnan(statistic).any():
            raise ValueError("x is impossible under every hypothesis of the test")
        return self._for_data(data.shape[-1])._result(statistic)


@dataclass(frozen=True, eq=False)
class _WithData(StatisticLaw):
    """Simulated values, with the data as one more in either tail, which keeps the level."""

    law: Atoms
    share: float

    def _added(self, tail: Values, empty: Values) -> Values:
        return np.minimum(tail + self.share * ~empty, 1)

    def cdf(self, t: Data) -> Values:
        return self._added(self.law.cdf(t), np.isneginf(t))

    def below(self, t: Data) -> Values:
        return self._added(self.law.below(t), np.isneginf(t))

    def sf(self, t: Data) -> Values:
        return self._added(self.law.sf(t), np.isposinf(t))

    def at_least(self, t: Data) -> Values:
        return self._added(self.law.at_least(t), np.isposinf(t))

    def cut(self, level: float, upper: bool) -> Values:
        if level < self.share:
            raise ValueError(f"a level of {level:g} needs n_resamples of at least {1 / level:.0f}")
        return self.law.cut(level - self.share, upper)

    def snap(self, t: Data) -> Values:
        return self.law.snap(t)


class WeightedErrors(NamedTuple):
    """The test that rejects above `critical_value`, its two error rates, and their weighted sum.

    Examples
    --------
    >>> test = es.hypotests.NeymanPearsonTest([0.8, 0.2], [0.5, 0.5], n=1)
    >>> round(test.minimise_errors().risk, 9)
    0.7
    """

    critical_value: float
    size: float
    miss: float
    risk: float


@dataclass(frozen=True, eq=False)
class NeymanPearsonTest(_AdditiveTest):
    """The most powerful test of one law against another, from independent observations.

    The statistic is the log of the likelihood ratio of `rival` over `null`. `power` and
    `sample_size` take any law of an observation, given as these two are.

    Parameters
    ----------
    null, rival
        Frozen SciPy distributions, `families.Law` objects or the probabilities of 0, 1, 2, ...; or
        with `model`, two values of its parameter.
    model : Model or str, optional
    n : int, optional
    method : {"auto", "exact", "simulation"}
        The law of the statistic is exact within an exponential family, and for discrete laws while
        it has up to about a million values. Otherwise it is simulated; see `simulated`.
    n_resamples : int
    rng : optional
    alpha, randomised
        See `ExactTest`.

    Examples
    --------
    >>> test = es.hypotests.NeymanPearsonTest([0.8, 0.2], [0.5, 0.5], n=13)
    >>> print(test.power(test.rival).round(8))
    0.75486708
    """

    null: Any
    rival: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alternative != "greater":
            raise ValueError("a large ratio is what rejects; to reverse it, swap the two laws")
        if self.model is not None:
            model = as_model(self.model)
            null, rival = model._single(self.null, "null"), model._single(self.rival, "rival")
            self._set(model=model, null=null, rival=rival)
            if np.array_equal(null, rival):
                raise ValueError("null and rival are the same law")
        if self._pair[0].discrete != self._pair[1].discrete:
            raise ValueError("null and rival must be both discrete or both continuous")

    @cached_property
    def _pair(self) -> list[Law]:
        return [self._population(theta)[0] for theta in (self.null, self.rival)]

    def _null_ends(self) -> tuple[Any, ...]:
        return (self.null,)

    def _line(self, family: ExponentialFamily) -> tuple[float, float]:
        slope = float(family.canonical(self.rival) - family.canonical(self.null))
        return -float(family.kl_divergence(self.null, self.rival)) - slope * self.null, slope

    def _exact_law(self, theta: Any) -> StatisticLaw | None:
        if isinstance(self.model, ExponentialFamily) and {self.null, self.rival} & {
            *self.model.mean_range
        }:
            raise ValueError("a mean at the end of its range is a sure outcome; give it as a table")
        return super()._exact_law(theta)

    def _rounding(self, values: Floats) -> float:
        # A difference of logarithms errs by the rounding of those, however small it is itself.
        return rounding_of(np.append(values, 1))

    def _term(self, x: Floats) -> Floats:
        if isinstance(self.model, ExponentialFamily):
            shift, slope = self._line(self.model)
            return shift + slope * self.model.statistic(x)
        with np.errstate(invalid="ignore"):
            return self._pair[1].log_density(x) - self._pair[0].log_density(x)

    def _term_law(self, theta: Any) -> tuple[Floats, Floats] | None:
        table = super()._term_law(theta)
        return table and (np.where(np.isnan(table[0]), -np.inf, table[0]), table[1])

    def minimise_errors(self, weights: Data = (1, 1)) -> WeightedErrors:
        """The test, of whatever size, with the least weighted sum of the two error probabilities.

        The weights are those of a false rejection and of a miss.
        """
        pair = positive("weights", weights)
        if pair.shape != (2,):
            raise ValueError(f"weights must be two numbers, not {weights!r}")
        cut = float(np.log(pair[0] / pair[1]))
        size, miss = float(self._nulls[0].sf(cut)), float(self._law(self.rival).cdf(cut))
        return WeightedErrors(cut, size, miss, float(pair @ [size, miss]))


@dataclass(frozen=True, eq=False)
class LocallyBestTest(_AdditiveTest):
    """The score test: the one-sided test whose power rises most steeply at the null value.

    The statistic is the sum of the scores at `null`, each times its constant. Far from the null
    its power may be poor, as for the Cauchy location.

    Parameters
    ----------
    model : Model or str
        A regular model with one parameter, such as ``ScipyModel(stats.logistic, scale=1)``.
    null : float
    n : int, optional
    constants : array_like, optional
        For a trend or two samples: observation i has the parameter
        ``null + constants[i] * (theta - null)``. `sample_size` then repeats them in turn.
    method : {"auto", "exact", "simulation", "asymptotic"}
        The law is exact for exponential families, discrete models and the Laplace location, whose
        test is the sign test. "asymptotic" is the normal law, with the power of near alternatives.
    n_resamples : int
    rng : optional
    alternative, alpha, randomised
        See `ExactTest`. The default is "greater"; a two-sided test has equal tails.

    Examples
    --------
    >>> sign_test = es.hypotests.LocallyBestTest(es.families.Laplace(1), 0, n=10)
    >>> sign_test.critical_values.high, round(sign_test.randomisation[1], 6)
    (6.0, 0.893333)
    """

    model: Any = field()
    null: float
    constants: Data = field(default=None, kw_only=True, repr=False)

    _methods = (*_AdditiveTest._methods, "asymptotic")

    def __post_init__(self) -> None:
        super().__post_init__()
        model = as_model(self.model)
        if len(model.parameter_names) != 1:
            raise ValueError(f"the model must have one parameter, not {model.parameter_names}")
        self._set(model=model, null=float(model._single(self.null, "null")))
        model._require_regular(self.null)
        if self.null in model.bounds[0]:
            raise ValueError(f"null is {self.null}, but there is no score at the end of the range")
        if self.constants is not None:
            constants = checks.vector("constants", samples("constants", self.constants)).copy()
            if not constants.any():
                raise ValueError("constants are all zero, so no observation depends on theta")
            self._set(constants=constants, n=self.n or len(constants))
            self._set(_fewest=int(np.argmax(constants != 0)) + 1)

    def _null_ends(self) -> tuple[Any, ...]:
        return (self.null,)

    @cached_property
    def _multipliers(self) -> Floats:
        return np.resize(self.constants, self._n)

    def _groups(self, theta: Any) -> list[tuple[float, int, Any]]:
        theta = self.model._single(theta)
        if self.constants is None:
            return [(1.0, self._n, theta)]
        distinct, counts = np.unique(self._multipliers, return_counts=True)
        pairs = zip(distinct.tolist(), counts.tolist(), strict=True)
        return [(c, n, self.null + c * (theta - self.null)) for c, n in pairs if c]

    @cached_property
    def _steps(self) -> Floats | None:
        if isinstance(self.model, ExponentialFamily | Laplace):
            return None
        points = self.model(self.null).typical_points()
        return np.asarray(self.model._steps(points, np.array([self.null]), 1e-4))

    def _term(self, x: Floats) -> Floats:
        return np.asarray(self.model._score(x, np.array([self.null]), self._steps)[:, 0])

    def _rounding(self, values: Floats) -> float:
        # A numerical score has about ten digits.
        return rounding_of(values) * (1 if self._steps is None else 1e4)

    def _line(self, family: ExponentialFamily) -> tuple[float, float]:
        information = float(family.fisher_information(self.null))
        return -self.null * information, information

    def _term_law(self, theta: Any) -> tuple[Floats, Floats] | None:
        if not isinstance(self.model, Laplace):
            return super()._term_law(theta)
        # By symmetry, each side is a lower tail, which keeps its digits.
        masses = [self.model.cdf(self.null, theta), self.model.cdf(theta, self.null)]
        return np.array([-1, 1]) / self.model.scale, np.array(masses)

    def _law_at(self, theta: Any, is_null: bool) -> StatisticLaw:
        gaussian = isinstance(getattr(self.model, "family", None), Gaussian)
        if self.method != "asymptotic" and (not gaussian or self.method == "simulation"):
            return super()._law_at(theta, is_null)
        squares = self._n if self.constants is None else self._multipliers @ self._multipliers
        variance = float(squares * self.model.fisher_information(self.null))
        mean = (self.model._single(theta) - self.null) * variance
        return Gaussian().with_dispersion(variance).sum_law(mean, 1)

    def _statistic(self, data: Floats) -> Values:
        if self.constants is None:
            return super()._statistic(data)
        self._for_data(data.shape[-1])
        return self._term(data.ravel()).reshape(data.shape) @ self._multipliers
