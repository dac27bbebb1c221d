"""The ways to draw a bootstrap sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from estimand._core import checks, streams
from estimand._core.typing import Array, Data, Floats, Indices, Key
from estimand.resampling._resample import Law
from estimand.resampling.plans import AllResamples, DirichletWeights, Draws, Plan, resamples_wanted
from estimand.resampling.samples import Samples
from estimand.resampling.sources import VALUES_PER_BATCH, Run
from estimand.resampling.units import Layout

METHODS = ("bca", "percentile", "basic", "normal", "studentized")
_PERCENTILE_FIRST = ("percentile", "basic", "normal", "bca", "studentized")


@dataclass(frozen=True)
class Scheme:
    """Independent draws of the units with replacement, which other schemes depart from."""

    # The intervals that suit it, with the default first.
    _methods: ClassVar[tuple[str, ...]] = METHODS

    def _plans(self, layouts: Sequence[Layout], keys: Key) -> list[Plan]:
        return [self._plan(layout, key) for layout, key in zip(layouts, keys, strict=False)]

    def _plan(self, layout: Layout, key: Key) -> Plan:
        return Draws(layout, Law.REPLACEMENT, layout.stratum_sizes, key)

    def _independent(self, layout: Layout) -> Layout:
        """The units that a jackknife may treat as independent."""
        return layout

    def _rescaling(self, layouts: Sequence[Layout]) -> float:
        """The size of the estimate's error over that of a replicate's."""
        return 1.0


def plans_of(
    scheme: Scheme, layouts: Sequence[Layout], keys: Key, n_resamples: float
) -> tuple[list[Plan], int]:
    """The plans and the number of resamples; infinitely many stand for every ordinary one."""
    if n_resamples < math.inf:
        return scheme._plans(layouts, keys), int(n_resamples)
    plans: list[Plan] = []
    total = 1
    for layout in layouts:
        plans.append(AllResamples(layout, total))
        total *= math.prod(n ** min(n, 30) for n in layout.stratum_sizes.tolist())
    return plans, resamples_wanted(n_resamples, total)[0]


@dataclass(frozen=True)
class Bayesian(Scheme):
    """Rubin's (1981) Bayesian bootstrap: flat Dirichlet weights; also ``"bayesian"``.

    A statistic of your own must have a parameter `weights`. They have the shape of the sample and
    sum to 1; for several independent samples they come as a tuple.

    Examples
    --------
    >>> result = es.bootstrap((np.arange(50),), np.mean, scheme=es.resampling.Bayesian(), rng=1)
    >>> print(result.standard_error.round())
    2.0
    """

    _methods = ("percentile", "basic", "normal", "bca")

    def _plan(self, layout: Layout, key: Key) -> Plan:
        return DirichletWeights(layout, key)


@dataclass(frozen=True)
class _Blocks(Scheme):
    length: float
    _methods = _PERCENTILE_FIRST

    def _blocks(self, law: Law, layout: Layout, key: Key) -> Plan:
        if self.length >= (n := layout.stratum_sizes.min()):
            raise ValueError(f"length is {self.length}, but must be below the series' length, {n}")
        return Draws(layout, law, layout.stratum_sizes, key, self.length)

    def _independent(self, layout: Layout) -> Layout:
        return layout.in_blocks(round(self.length))


@dataclass(frozen=True)
class MovingBlocks(_Blocks):
    """Runs of `length` consecutive observations, for a stationary series (Künsch 1989).

    Each stratum is a series of its own, and clusters follow the order of their labels.

    Parameters
    ----------
    length : int
        Longer than the series' memory, and much shorter than the series.
    circular : bool
        Let blocks wrap around the end, so that all observations are drawn equally often.

    Examples
    --------
    >>> scheme = es.resampling.MovingBlocks(5)
    >>> result = es.bootstrap((np.arange(50),), np.mean, scheme=scheme, rng=1)
    >>> print(result.standard_error.round())
    4.0
    """

    _: KW_ONLY
    circular: bool = False

    def __post_init__(self) -> None:
        checks.count("length", self.length)

    def _plan(self, layout: Layout, key: Key) -> Plan:
        return self._blocks(Law.CIRCULAR if self.circular else Law.MOVING, layout, key)


@dataclass(frozen=True)
class StationaryBlocks(_Blocks):
    """Wrapping blocks of geometric lengths with the mean `length` (Politis and Romano 1994).

    Examples
    --------
    >>> scheme = es.resampling.StationaryBlocks(3)
    >>> result = es.bootstrap((np.arange(50),), np.mean, scheme=scheme, rng=1)
    >>> print(result.standard_error.round())
    4.0
    """

    def __post_init__(self) -> None:
        if not 1 <= checks.number("length", self.length) < math.inf:
            raise ValueError(f"length must be at least 1 and finite, not {self.length}")

    def _plan(self, layout: Layout, key: Key) -> Plan:
        return self._blocks(Law.STATIONARY, layout, key)


@dataclass(frozen=True)
class MOutOfN(Scheme):
    """Resamples of only m units, for extremes, cube-root estimators and the like.

    The estimate's error is taken to follow the law of ``rate(m) / rate(n) * (replicate -
    estimate)``, which gives the "basic" and "normal" intervals and the standard error.

    Parameters
    ----------
    m : int
        Large, yet small beside n. Strata and independent samples share it in proportion.
    rate : float or callable
        The rate of convergence as a function of the sample size, or its exponent.

    Examples
    --------
    >>> x = np.random.default_rng(1).uniform(0, 3, size=2000)
    >>> result = es.bootstrap((x,), np.max, scheme=es.resampling.MOutOfN(45, rate=1), rng=1)
    >>> bool(result.confidence_interval.low < 3 < result.confidence_interval.high)
    True
    """

    m: int
    _: KW_ONLY
    rate: float | Callable[[int], float] = 0.5
    _methods = ("basic", "normal")
    _law: ClassVar[Law] = Law.REPLACEMENT

    def __post_init__(self) -> None:
        checks.count("m", self.m)
        if not callable(self.rate) and not 0 < checks.number("rate", self.rate) < math.inf:
            raise ValueError(f"rate must be a function or a positive exponent, not {self.rate}")

    def _shares(self, sizes: Indices) -> Indices:
        m, n = int(self.m), int(sizes.sum())
        if m >= n:
            raise ValueError(f"m is {m}, but must be below the number of units, {n}")
        shares, remainders = np.divmod(m * sizes, n)
        shares[np.argsort(-remainders, kind="stable")[: m - shares.sum()]] += 1
        if not shares.all():
            raise ValueError(f"m is {m}, which is too small to give each stratum and sample a unit")
        return np.asarray(shares)

    def _plans(self, layouts: Sequence[Layout], keys: Key) -> list[Plan]:
        sizes = [layout.stratum_sizes for layout in layouts]
        shares = np.split(self._shares(np.concatenate(sizes)), np.cumsum(list(map(len, sizes))))
        return [Draws(layout, self._law, shares[j], keys[j]) for j, layout in enumerate(layouts)]

    def _rescaling(self, layouts: Sequence[Layout]) -> float:
        n = sum(layout.n_units for layout in layouts)
        if not callable(self.rate):
            return float((self.m / n) ** self.rate)
        rates = [checks.number("the value of rate", self.rate(size)) for size in (self.m, n)]
        if not 0 < rates[0] <= rates[1] < math.inf:
            raise ValueError(f"rate must be positive and rise, but gave {rates} at m and n")
        return rates[0] / rates[1]


@dataclass(frozen=True)
class Subsampling(MOutOfN):
    """`MOutOfN` without replacement (Politis and Romano 1994).

    The share m/n must be small: for a mean, the interval is too short by the root of 1 - m/n.

    Examples
    --------
    >>> scheme = es.resampling.Subsampling(10)
    >>> es.bootstrap((np.arange(50),), np.mean, scheme=scheme, rng=1).method
    'basic'
    """

    _law = Law.SUBSET


@dataclass(frozen=True)
class Parametric(Scheme):
    """Samples from a fitted law.

    Parameters
    ----------
    law : distribution, callable or a sequence of them
        A SciPy distribution, or ``law(rng, size)``, which returns an array of the shape `size`:
        (resamples, observations, then the data's other axes). Give one for each sample, or a single
        function that returns a tuple of them.
    truth : array_like, optional
        The value of the estimand under this law, if it is not the estimate itself. The bias and
        the basic and studentised intervals measure the replicates from it.

    Examples
    --------
    >>> x = np.array([1, 2, 4, 7, 11])
    >>> fitted = es.resampling.Parametric(scipy.stats.norm(x.mean(), x.std()))
    >>> print(es.bootstrap((x,), np.mean, scheme=fitted, rng=1).standard_error.round(1))
    1.6
    """

    law: Any
    _: KW_ONLY
    truth: Data = None
    _methods = _PERCENTILE_FIRST

    def _simulate(self, samples: Samples, rng: np.random.Generator, count: int) -> list[Array]:
        sizes = [(count, array.shape[-1], *samples.shape) for array in samples.arrays]
        laws = self.law if isinstance(self.law, tuple | list) else [self.law]
        drawn = [_draw(law, rng, size) for law, size in zip(laws, sizes, strict=False)]
        if len(laws) == 1 and isinstance(drawn[0], tuple):
            drawn = list(drawn[0])
        arrays = [checks.reals("the draws of law", each) for each in drawn]
        if len(laws) > len(sizes) or [array.shape for array in arrays] != sizes:
            raise ValueError(
                f"law must give an array for each sample, of the shapes {sizes}, "
                f"not {[array.shape for array in arrays]}"
            )
        return [np.moveaxis(array, (0, 1), (-2, -1)) for array in arrays]

    def _of_draws(
        self,
        evaluate: Callable[[Samples], Array],
        shape: tuple[int, ...],
        samples: Samples,
        key: Key,
        count: int,
        run: Run,
    ) -> Floats:
        per_stream = max(1, VALUES_PER_BATCH // sum(array.size for array in samples.arrays))

        def compute(block: slice) -> Array:
            size = block.stop - block.start
            drawn = self._simulate(samples, streams.generator(key, block.start), size)
            return run._replace(progress=None).fill(
                shape,
                size,
                run.batch or size,
                lambda some: evaluate(replace(samples, arrays=[a[..., some, :] for a in drawn])),
            )

        return run.fill(shape, count, per_stream, compute)


def _draw(law: Any, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
    if hasattr(law, "rvs"):
        return law.rvs(size=size, random_state=rng)
    if hasattr(law, "sample"):
        # This kind appends the shape of its parameters by itself.
        return law.sample(size[: len(size) - np.ndim(law.support()[0])], rng=rng)
    if not callable(law):
        raise TypeError(f"law must be a SciPy distribution or a function, not {law!r}")
    return law(rng, size)


@dataclass(frozen=True)
class Residual(Scheme):
    """For a fit: redraw the residuals over a fixed design; also ``"residual"``.

    They are Pearson residuals, corrected for leverage and centred within each stratum.

    Examples
    --------
    >>> fit = es.lm([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6])
    >>> es.bootstrap(fit, scheme=es.resampling.Residual(), rng=1).standard_error.round(1)
    array([0.7, 0.2])
    """

    _methods = ("percentile", "basic", "normal", "studentized")


@dataclass(frozen=True)
class Wild(Scheme):
    """For a fit: multiply each residual, or each cluster's, by a random factor; also ``"wild"``.

    Parameters
    ----------
    multipliers : {"rademacher", "mammen", "webb", "normal"}
        Random signs; two values with third moment 1; six values, for very few clusters; or normal.

    Examples
    --------
    >>> fit = es.lm([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6])
    >>> es.bootstrap(fit, scheme=es.resampling.Wild(), rng=1).standard_error.round(1)
    array([0.5, 0.2])
    """

    multipliers: str = "rademacher"
    _methods = Residual._methods

    def __post_init__(self) -> None:
        choices = ("rademacher", "mammen", "webb", "normal")
        object.__setattr__(
            self, "multipliers", checks.option("multipliers", self.multipliers, choices)
        )


_BY_NAME = {
    "iid": Scheme(),
    "pairs": Scheme(),
    "bayesian": Bayesian(),
    "residual": Residual(),
    "wild": Wild(),
}


def as_scheme(scheme: Scheme | str) -> Scheme:
    if isinstance(scheme, Scheme):
        return scheme
    if isinstance(scheme, str) and scheme.lower() in _BY_NAME:
        return _BY_NAME[scheme.lower()]
    raise ValueError(
        f"scheme must be one of {', '.join(map(repr, _BY_NAME))} or an object such as "
        f"estimand.resampling.MovingBlocks(length), not {scheme!r}"
    )
