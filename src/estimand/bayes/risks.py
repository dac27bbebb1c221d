"""Risk averaged over a prior, and the least worst-case risk."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.integrate import quad
from scipy.special import expit, softmax

from estimand._core import checks
from estimand._core.errors import ConvergenceError
from estimand._core.results import Interval
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.bayes.grid import GridPosterior
from estimand.bayes.priors import as_distribution, is_continuous, quadrature, quantiles
from estimand.estimation import Risk, risk
from estimand.families import Model, as_model
from estimand.families.laws import probabilities
from estimand.families.numerical import is_model
from estimand.sampling import MonteCarloEstimate

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


class _Simulated(Exception):
    """The risk at some parameter value is not exact."""


def bayes_risk(
    estimator: Callable[[Floats], Data],
    model: Any,
    prior: Any,
    n: int | None = None,
    *,
    n_replicates: int = 100_000,
    rng: Seed = None,
    **options: Any,
) -> MonteCarloEstimate:
    """An estimator's risk, averaged over a prior.

    It is integrated wherever `estimation.risk` is exact, and its standard error is then 0.
    Otherwise samples are simulated at some hundreds of quadrature nodes, between which the risk
    should not jump.

    Parameters
    ----------
    estimator, model, n, n_replicates, rng, **options
        As for `estimation.risk`, which also gives the risk at each value and its worst case.
    prior : SciPy distribution, prior of `es.bayes`, or a list of independent ones

    Examples
    --------
    >>> successes = es.families.ScipyModel(scipy.stats.binom, n=10)
    >>> found = es.bayes.bayes_risk(lambda s: (s + 3) / 16, successes, scipy.stats.beta(3, 3))
    >>> print(round(found.estimate * 224, 9))
    3.0
    """
    generator, law = np.random.default_rng(rng), as_distribution(prior)
    replicates = checks.count("n_replicates", n_replicates, 2)

    def at(theta: Values, count: int) -> Risk:
        grid = np.asarray(theta)[None]
        return risk(estimator, model, grid, n, n_replicates=count, rng=generator, **options)

    def exactly(level: float) -> float:
        found = at(quantiles(law, np.array(level)), 2)
        if not found.exact[0]:
            raise _Simulated
        return float(found.risk[0])

    points, weights = quadrature(law, 1 / 24)
    if is_continuous(law):
        with contextlib.suppress(_Simulated):
            value, error, *_ = quad(exactly, 0, 1, epsabs=0, epsrel=1e-9, limit=100, full_output=1)
            if not error <= 1e-4 * abs(value):
                raise ConvergenceError("the risk's integral does not settle; it may be infinite")
            return MonteCarloEstimate(value, 0.0)
    points, weights = points[weights > 1e-12], weights[weights > 1e-12]
    risks = [at(p, max(int(w * replicates), 20)) for p, w in zip(points, weights, strict=True)]
    values, errors = np.transpose([(found.risk[0], found.monte_carlo_se[0]) for found in risks])
    return MonteCarloEstimate(weights @ values, np.linalg.norm(weights * errors))


@dataclass(frozen=True, repr=False, eq=False)
class MinimaxRisk:
    """Bounds on the minimax risk over a grid, made by `minimax_risk`.

    Attributes
    ----------
    bracket : Interval
        The Bayes risk of `prior`, which bounds the minimax risk of any larger parameter set too,
        and the worst risk of `rule` on the grid.
    theta, prior : ndarray
        The grid, and the least favourable weights that were found.
    outcomes, rule : ndarray
        The observations, or quadrature nodes among them, and the estimate at each.
    risk : ndarray
        That of `rule` at each theta.

    Examples
    --------
    >>> es.bayes.minimax_risk("bernoulli", np.linspace(0, 1, 11)).rule.round(3)
    array([0.25, 0.75])
    """

    bracket: Interval
    theta: Floats
    prior: Floats
    outcomes: Floats
    rule: Floats
    risk: Floats

    def __repr__(self) -> str:
        return "MinimaxRisk(between {:.8g} and {:.8g})".format(*self.bracket)


def _outcome_table(model: Model, grid: Floats) -> tuple[Floats, Floats]:
    """The outcomes, and a row of their probabilities for each parameter value."""
    laws = [model(theta) for theta in grid]
    widths: Values
    if model.discrete:
        outcomes, widths = np.unique(np.concatenate([law._table[0] for law in laws]), axis=0), 1.0
    else:
        levels = expit(np.linspace(-32, 32, 33))
        cuts = [
            law._table[0][law._table[1].searchsorted(levels * law._table[1][-1])] for law in laws
        ]
        ends = [end for law in laws for end in law.support if np.isfinite(end)]
        edges = np.unique(np.concatenate(cuts))
        edges = np.union1d(edges[:: 1 + len(edges) // 400], [*ends, edges[-1]])
        halves = np.diff(edges)[:, None] / 2
        outcomes = (edges[:-1, None] + halves * (_NODES + 1)).ravel()
        widths = (halves * _WEIGHTS).ravel()
    table = np.exp([law.log_density(outcomes) for law in laws]) * widths
    kept = table.max(axis=0) > 1e-18
    return outcomes[kept], table[:, kept] / table.sum(axis=1, keepdims=True)


def minimax_risk(
    model: Any,
    theta: Data,
    *,
    loss: str = "squared",
    target: Callable[[Values], float] | None = None,
    prior: Data = None,
    tolerance: float = 1e-6,
    max_steps: int = 3000,
) -> MinimaxRisk:
    """Bracket the least worst-case risk on a grid, by seeking the least favourable prior.

    The bracket holds however far the search has got.

    Parameters
    ----------
    model : Model, str, SciPy distribution or array_like
        The law of one observation, which may be a sufficient statistic; or a matrix with a row of
        outcome probabilities for each theta.
    theta : array_like
        The grid, along the first axis.
    loss : {"squared", "absolute"}
    target : callable, optional
        The number that is estimated, as a function of theta; by default theta.
    prior : array_like, optional
        The weights to start from; by default equal. With ``max_steps=0`` they stay.
    tolerance : float
        The relative width of the bracket at which the search stops.
    max_steps : int

    Returns
    -------
    MinimaxRisk

    Examples
    --------
    >>> successes = es.families.ScipyModel(scipy.stats.binom, n=4)
    >>> low, high = es.bayes.minimax_risk(successes, np.linspace(0, 1, 41)).bracket
    >>> print(round(1 / low, 3), round(1 / high, 3))
    36.0 36.0
    """
    squared = checks.option("loss", loss, ("squared", "absolute")) == "squared"
    start = GridPosterior(theta, prior)
    grid, log_weights = start.points, start.log_weights
    truth = checks.floats("target", grid if target is None else [target(t) for t in grid])
    if truth.ndim != 1:
        raise ValueError("with several parameters, give a target that returns one number")
    checks.finite("target", truth)
    if is_model(model) and np.ndim(model) == 0:
        outcomes, table = _outcome_table(as_model(model), grid)
    else:
        table = probabilities("each row of model", model)
        if table.ndim != 2 or len(table) != len(grid):
            raise ValueError(f"model needs a row for each of the {len(grid)} values of theta")
        outcomes = np.arange(table.shape[1], dtype=float)
    order = np.argsort(truth)

    def respond(log_weights: Floats) -> MinimaxRisk:
        """The Bayes rule. An outcome that the prior rules out is answered as by equal weights."""
        weights = softmax(log_weights)
        joint = (weights + 1e-200)[:, None] * (table + 1e-100)
        if squared:
            rule = truth @ joint / joint.sum(axis=0)
        else:
            below = joint[order].cumsum(axis=0)
            rule = truth[order][(below < below[-1] / 2).sum(axis=0)]
        risks = (table * np.abs(rule - truth[:, None]) ** (1 + squared)).sum(axis=1)
        bracket = Interval(float(weights @ risks), float(risks.max()))
        return MinimaxRisk(bracket, grid, weights, outcomes, rule, risks)

    # Weights grow with their point's risk, by a power that adapts so that the Bayes risk rises.
    lower = upper = current = respond(log_weights)
    power = 0.5
    for _ in range(checks.count("max_steps", max_steps, 0)):
        if lower.bracket.low >= upper.bracket.high * (1 - tolerance):
            break
        moved = log_weights + power * np.log(current.risk / current.bracket.high + 1e-12)
        trial = respond(moved)
        rose = trial.bracket.low >= current.bracket.low
        if rose or power < 0.01:
            current, log_weights = trial, np.maximum(moved - moved.max(), -40)
        power = min(power * 1.3, 1e6) if rose else max(power / 2, 0.005)
        lower = max(lower, trial, key=lambda found: found.bracket.low)
        upper = min(upper, trial, key=lambda found: found.bracket.high)
    bracket = Interval(lower.bracket.low, max(upper.bracket.high, lower.bracket.low))
    return replace(upper, bracket=bracket, prior=lower.prior)
