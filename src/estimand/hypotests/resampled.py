"""SciPy's method objects, carried out by the engines of `resampling`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from estimand._core import checks, streams
from estimand._core.typing import Floats, Key
from estimand.hypotests._score_sums import DISTANCE

if TYPE_CHECKING:
    from estimand.resampling import ResamplingTestResult

_SIDES = {-1: "less", 0: "two-sided", 1: "greater", DISTANCE: "two-sided"}


@dataclass(frozen=True, eq=False)
class Resampler:
    """Every part of a batch starts from the same key, and so gets what it would get alone."""

    n_resamples: float
    batch: int | None
    key: Key
    simulates: bool = False
    rvs: Any = None

    @classmethod
    def of(cls, method: Any, others: str, simulation: bool = False) -> Self:
        """From a `PermutationMethod` or, with `simulation`, also a `MonteCarloMethod`."""
        stats = import_module("scipy.stats")
        simulates = simulation and isinstance(method, stats.MonteCarloMethod)
        if not simulates and not isinstance(method, stats.PermutationMethod):
            raise ValueError(
                f"method must be {others} or a scipy.stats.PermutationMethod, not {method!r}"
            )
        count = method.n_resamples
        seed = getattr(method, "random_state", None) if method.rng is None else method.rng
        return cls(
            count if count == np.inf else checks.count("n_resamples", count),
            method.batch,
            streams.draw_key(seed),
            simulates,
            method.rvs if simulates else None,
        )

    @property
    def cost(self) -> int:
        return int(min(self.n_resamples, 1e9))

    def permute(
        self, data: list[Floats], statistic: Any, kind: str, side: int, workers: int | None
    ) -> "ResamplingTestResult":
        # Imported here, since it takes several times as long to load as this package.
        from estimand.resampling import permutation_test

        return permutation_test(
            data,
            statistic,
            permutation_type=kind,
            n_resamples=self.n_resamples,
            batch=self.batch,
            alternative=_SIDES[side],
            axis=-1,
            rng=self.key,
            workers=workers,
        )

    def simulate(self, data: list[Floats], statistic: Callable[..., Floats], side: int) -> Floats:
        """P-values against samples from `rvs`, by default normal ones."""
        from estimand.resampling import monte_carlo_test

        rvs = _normal if self.rvs is None else self.rvs
        result = monte_carlo_test(
            data,
            [rvs] * len(data) if callable(rvs) else rvs,
            statistic,
            n_resamples=int(self.n_resamples),
            batch=self.batch,
            alternative=_SIDES[side],
            axis=-1,
            rng=self.key if self.rvs is None else None,
        )
        return np.asarray(result.pvalue)


def _normal(size: tuple[int, int], rng: np.random.Generator) -> Floats:
    return rng.normal(size=size)


def centred_pvalues(result: "ResamplingTestResult", side: int) -> Floats:
    """The p-values of a permuted rank statistic whose null mean is 0."""
    if side != DISTANCE:
        return np.asarray(result.pvalue)
    sizes, extra = np.abs(result.null_distribution), ~np.asarray(result.exact)
    as_far = sizes >= np.abs(result.statistic) - 1e-11 * sizes.max(axis=0)
    return np.asarray((as_far.sum(axis=0) + extra) / (len(sizes) + extra))
