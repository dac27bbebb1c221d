"""The proposals that a user can choose."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core._callback import Flat
from estimand._core.algebra import gram_root
from estimand._core.typing import Data, Floats, Indices
from estimand.families.samples import positive
from estimand.sampling import adaptation
from estimand.sampling._chain import Chain
from estimand.sampling._transitions import Independent, PythonMove, Transition, Walk
from estimand.sampling.density import NO_OVERLAP, Distribution
from estimand.sampling.driver import Driver

_STOCK = 4096


class Tuned(NamedTuple):
    """`setting` is all that the warm-up learned, as plain data."""

    setting: Any
    warmup: int
    thin: int


class Proposal(ABC):
    """How a chain chooses its next point: a `RandomWalk`, `Independence` or `CustomProposal`.

    Examples
    --------
    >>> isinstance(es.sampling.RandomWalk(df=3), es.sampling.Proposal)
    True
    """

    # The steps of the chain that count as one.
    _unit = 1

    @abstractmethod
    def _transition(self, setting: Any, chain: Chain, places: Indices) -> Transition:
        """A move of these coordinates of one chain."""

    def _transitions(self, setting: Any, driver: Driver) -> list[Transition]:
        return [self._transition(setting, chain, np.arange(driver.dim)) for chain in driver.chains]

    def _identity(self) -> Any:
        """Plain data that a resumed run must share."""
        return type(self).__name__

    def _require_cover(self, bounds: Floats) -> None:  # noqa: B027
        """Refuse lower and upper bounds of its coordinates between which it cannot reach all."""

    def _scatter(self, driver: Driver) -> None:
        """Spread the starts by a few steps on a flattened density."""
        for chain in driver.chains:
            chain.coldness = 0.25
        driver.discard(self._transitions(None, driver), 10)
        for chain in driver.chains:
            chain.coldness = 1

    def _warm_up(self, driver: Driver, warmup: int | None, disperse: bool) -> Tuned:
        if disperse:
            self._scatter(driver)
        steps = adaptation.default_warmup(driver.dim, True) if warmup is None else warmup
        driver.discard(self._transitions(None, driver), steps)
        return Tuned(None, steps, adaptation.default_thin(driver.dim))


@dataclass(frozen=True, eq=False)
class RandomWalk(Proposal):
    """Steps from a normal, Student's t or split t law.

    Parameters
    ----------
    step : float or array_like, optional
        The scale of a step, one for each coordinate, or a scale matrix, which for normal steps is
        their covariance. By default the warm-up learns it.
    df : float
        The degrees of freedom. Few give an occasional long step, which helps with heavy tails.
    split : (float or array_like, float or array_like), optional
        Factors on the scale of negative and of positive steps, for all coordinates or for each.

    Examples
    --------
    >>> walk = es.sampling.RandomWalk(df=4, split=(1, 1.5))
    >>> run = es.metropolis_hastings(lambda x: -abs(x[0] - 3), 0.0, proposal=walk, rng=1)
    >>> round(float(run.draws.mean()))
    3
    """

    step: Data = None
    _: KW_ONLY
    df: float = np.inf
    split: Data = None

    def __post_init__(self) -> None:
        if not checks.number("df", self.df) > 0:
            raise ValueError(f"df must be positive, not {self.df}")
        if self.split is not None:
            if not hasattr(self.split, "__len__") or len(self.split) != 2:
                raise ValueError(f"split must be a pair (negative, positive), not {self.split!r}")
            sides = np.broadcast_arrays(*(positive("split", side) for side in self.split))
            object.__setattr__(self, "split", np.reshape(sides, (2, -1)))

    def _walk(self, factor: Floats, log_scale: float = 0, gain: float = 0, aim: float = 0) -> Walk:
        sides = self.split
        if sides is not None:
            if sides.shape[1] not in (1, len(factor)):
                raise ValueError(f"split is for {sides.shape[1]} coordinates, not {len(factor)}")
            sides = checks.contiguous(np.broadcast_to(sides, (2, len(factor))))
        return Walk(factor, self.df, sides, log_scale, gain, aim)

    def _transition(self, setting: Any, chain: Chain, places: Indices) -> Transition:
        return self._walk(setting)

    def _identity(self) -> Any:
        return [np.asarray(part).tolist() for part in (self.step, self.df, self.split)]

    def _factor(self, dim: int) -> Floats:
        """The lower Cholesky factor of the given step."""
        step = checks.floats("proposal", self.step)
        checks.require(np.isfinite(step), "proposal", step, "it must be finite")
        if step.shape in ((), (dim,)):
            checks.require(step > 0, "proposal", step, "a standard deviation must be positive")
            return np.diag(np.broadcast_to(step, dim))
        if step.shape != (dim, dim):
            raise ValueError(
                f"proposal must be a number or have shape ({dim},) or ({dim}, {dim}), "
                f"not {step.shape}"
            )
        return checks.contiguous(checks.covariance_factor("proposal", step))

    def _tuner(self, places: Indices, factor: Floats, trusted: bool) -> adaptation.Tuner:
        ease = 1.0
        if self.split is not None:
            # Even the shortest split steps are refused at times, so the aim is a share of the rest.
            ease = _acceptance_of_short_steps(self._walk(factor), len(places))
        return adaptation.Tuner(self._walk, places, factor, trusted, ease)

    def _warm_up(self, driver: Driver, warmup: int | None, disperse: bool) -> Tuned:
        dim, target, places = driver.dim, driver.space.built_in, np.arange(driver.dim)
        if self.step is not None:
            factor = self._factor(dim)
            if target is not None:
                # Map each step at the start; the small multiple keeps a dispersion in range.
                origin = target.to_parameters(target.start)
                moved = (target.from_parameters(origin + 1e-3 * factor.T) - target.start) * 1e3
                factor = checks.contiguous(gram_root(moved).T)
        elif target is not None:
            factor = np.linalg.cholesky(target.covariance)
        else:
            factor = np.diag(adaptation.find_scales(driver, places))
        if disperse:
            driver.disperse(2 * factor)
        known = self.step is not None or target is not None
        steps = adaptation.default_warmup(dim, known) if warmup is None else warmup
        if self.step is not None:
            driver.discard(self._transitions(factor, driver), steps)
            return Tuned(factor, steps, adaptation.default_thin(dim))
        tuner = self._tuner(places, factor, trusted=known)
        adaptation.tune(driver, [tuner], steps)
        return Tuned(tuner.step, steps, adaptation.default_thin(dim))


def _acceptance_of_short_steps(walk: Walk, dim: int) -> float:
    chain = Chain(Flat(), dim, np.zeros(4, np.uint64), 0)
    chain.position[:], chain.log_density = 0, 0
    chain.advance(walk, 4000, np.empty((1, dim)), np.empty(1))
    return max(chain.accepted, 1) / chain.tested


class Independence(Proposal):
    """Proposals from one distribution, wherever the chain is. It needs no envelope constant, but
    its tails should be heavier than the target's.

    Parameters
    ----------
    distribution : SciPy distribution
        As for `accept_reject`. Passing it as a `proposal` by itself means the same.

    Examples
    --------
    >>> proposal = es.sampling.Independence(scipy.stats.norm(0, 2))
    >>> run = es.metropolis_hastings(lambda x: -x[0] ** 2 / 2, proposal=proposal, rng=1)
    >>> round(run.acceptance_rate, 1)
    0.6
    """

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self._law = Distribution(distribution)

    def _require_cover(self, bounds: Floats) -> None:
        self._law.require_cover(bounds)

    def _stock(self, rng: np.random.Generator, size: int = _STOCK) -> tuple[Floats, Floats]:
        points = self._law.draw(size, rng)
        densities = self._law.log_density(points)
        checks.require(np.isfinite(densities), "proposal.logpdf", densities, "it drew that point")
        return checks.contiguous(points).reshape(size, -1), densities

    def _transition(self, setting: Any, chain: Chain, places: Indices) -> Transition:
        rng, here = chain.generator(), chain.position[places]
        shape = self._law.draw(2, np.random.default_rng(0)).shape[1:]
        if int(np.prod(shape)) != len(places):
            raise ValueError(
                f"the proposal draws shape {shape}, but moves {len(places)} coordinates"
            )
        density = self._law.log_density(np.reshape([here, here], (2, *shape)))[0]
        if not np.isfinite(density):
            raise ValueError(
                f"the proposal's log density is {density} at {here}, so a chain could never leave; "
                "its support must cover the target's"
            )
        return Independent(lambda: self._stock(rng), density)

    def _scatter(self, driver: Driver) -> None:
        self._transitions(None, driver)  # The given start must be within the proposal's reach.
        points = iter(self._stock(driver.rng)[0])
        for chain in driver.chains:
            for point in points:
                if (value := driver.evaluate(point)) > -np.inf:
                    chain.position[:], chain.log_density = point, value
                    break

    def _start(self, log_density: Callable[[Floats], float]) -> Floats:
        """Some draw at which the target is positive."""
        for point in self._stock(np.random.default_rng(0))[0]:
            if log_density(point) != -np.inf:
                return np.asarray(point)
        raise ValueError(NO_OVERLAP)

    def __repr__(self) -> str:
        return f"Independence({self.distribution!r})"


@dataclass(frozen=True, eq=False)
class CustomProposal(Proposal):
    """Your own proposal, with the Hastings ratio found from its density.

    Parameters
    ----------
    draw : callable
        ``draw(x, rng)`` gives the proposed point, using only the generator that it is passed.
    log_density : callable, optional
        ``log_density(y, x)`` of proposing y from x. The entries of an array are added.
    symmetric : bool
        Your word that y from x is as likely as x from y, in place of a density.

    Examples
    --------
    >>> stretch = es.sampling.CustomProposal(
    ...     draw=lambda x, rng: x * np.exp(rng.normal()),
    ...     log_density=lambda y, x: -np.log(y) - np.log(y / x) ** 2 / 2,
    ... )
    >>> run = es.metropolis_hastings(lambda x: 2 * np.log(x) - x, 1.0, proposal=stretch, rng=1)
    >>> round(float(run.draws.mean()))
    3
    """

    draw: Callable[[Floats, np.random.Generator], Any]
    log_density: Callable[[Floats, Floats], Any] | None = None
    _: KW_ONLY
    symmetric: bool = False

    def __post_init__(self) -> None:
        if not callable(self.draw) or callable(self.log_density) == self.symmetric:
            raise TypeError(
                "a custom proposal is a function draw(x, rng), with either its log_density(y, x) "
                "or symmetric=True"
            )

    def _transition(self, setting: Any, chain: Chain, places: Indices) -> Transition:
        size = len(places)
        return PythonMove(self.draw, self.log_density, chain.generator(), size, size, False)


def as_proposal(proposal: Any) -> Proposal:
    if isinstance(proposal, Proposal):
        return proposal
    if Distribution.describes(proposal):
        return Independence(proposal)
    if callable(proposal):
        raise TypeError("wrap your proposal in es.sampling.CustomProposal, with its density")
    return RandomWalk(proposal)
