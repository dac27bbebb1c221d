"""The risk of a decision rule, and the comparison of rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, streams, threads
from estimand._core.results import Table, Tabular
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.estimation.unbiased import apply
from estimand.families.laws import Law
from estimand.families.numerical import as_model, is_model
from estimand.families.samples import positive

Loss = Callable[[Floats, Floats], Values]
MOST_OUTCOMES = 2**17

# Functions of the absolute errors, one row for each sample, and of the loss's own parameter.
_LOSSES: dict[str, Callable[[Floats, float], Values]] = {
    "squared": lambda e, _: (e * e).sum(axis=1),
    "absolute": lambda e, _: e.sum(axis=1),
    "sup": lambda e, _: e.max(axis=1),
    "zero_one": lambda e, _: e.any(axis=1),
    "power": lambda e, p: (e**p).sum(axis=1),
    "huber": lambda e, k: np.where(e <= k, e * e, k * (2 * e - k)).sum(axis=1),
    "truncated": lambda e, d: np.minimum((e * e).sum(axis=1), d * d),
}


def _as_loss(loss: str | Loss, parameter: float | None) -> Loss:
    if callable(loss):
        return loss
    name = checks.option("loss", loss, [*_LOSSES, "noncoverage"])
    if name == "noncoverage":
        return lambda ends, truth: ~((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
    if (parameter is None) == (name in ("power", "huber", "truncated")):
        raise ValueError(
            f"the {name} loss takes {'a' if parameter is None else 'no'} loss_parameter"
        )
    value = 0.0 if parameter is None else float(positive("loss_parameter", parameter))
    return lambda estimates, truth: _LOSSES[name](np.abs(estimates - truth), value)


def _prior(prior: Data, size: int) -> Floats:
    weights = np.ones(size) if prior is None else checks.floats("prior", prior)
    checks.weights("prior", weights)
    if weights.shape != (size,) or not weights.sum() > 0:
        raise ValueError(f"prior must give a weight to each of the {size} parameter values")
    return np.asarray(weights / weights.sum())


@dataclass(frozen=True, repr=False, eq=False)
class Risk(Tabular):
    """A rule's expected loss at each parameter value of a grid.

    Attributes
    ----------
    theta, risk : ndarray
    monte_carlo_se : ndarray
        The error of `risk`; 0 after summation or quadrature.
    bias : ndarray
        The estimator's mean less the target.
    variance : ndarray
        Its variance, summed over coordinates.
    exact : ndarray
        Whether it was summed or integrated, not simulated.

    Examples
    --------
    >>> print(round(es.estimation.risk(lambda x: x, "bernoulli", [0.1, 0.5]).worst_case, 9))
    0.25
    """

    theta: Floats
    risk: Values
    monte_carlo_se: Values
    bias: Values
    variance: Values
    exact: Values

    @property
    def worst_case(self) -> float:
        """The largest risk on the grid."""
        return float(np.max(self.risk))

    def bayes(self, prior: Data = None) -> float:
        """The mean risk under weights on the grid, by default equal ones."""
        return float(np.ravel(self.risk) @ _prior(prior, np.size(self.risk)))

    def dominates(self, other: "Risk") -> bool:
        """Whether this risk is nowhere above the other and somewhere below it, by more than
        rounding and three Monte Carlo errors."""
        if not np.array_equal(self.theta, other.theta):
            raise ValueError("the two risks must be on the same grid")
        slack = 1e-9 * np.abs(other.risk) + 3 * np.hypot(self.monte_carlo_se, other.monte_carlo_se)
        return bool(
            np.all(self.risk <= other.risk + slack) and np.any(self.risk < other.risk - slack)
        )

    def summary(self) -> Table:
        """A table with a row for each parameter value."""
        columns = {
            name: np.ravel(getattr(self, name)) for name in ("risk", "monte_carlo_se", "variance")
        }
        labels = [str(theta.squeeze()) for theta in self.theta.reshape(np.size(self.risk), -1)]
        return Table("Risk", labels, columns)

    def __repr__(self) -> str:
        return repr(self.summary())


def _outcomes(law: Law, n: int) -> tuple[Floats, Floats] | None:
    """Every sample of a discrete law and its probability, if they are few."""
    if not law.discrete or n > 17:
        return None
    points = law._table[0] if law.points is None else law.points
    masses = np.exp(law.log_density(points))
    kept = masses > 1e-20
    if float(kept.sum()) ** n > MOST_OUTCOMES:
        return None
    index = np.indices((int(kept.sum()),) * n).reshape(n, -1).T
    return points[kept][index], masses[kept][index].prod(axis=1)


def risk(
    estimator: Callable[[Floats], Data],
    model: Any,
    theta: Data,
    n: int | None = None,
    *,
    loss: str | Loss = "squared",
    loss_parameter: float | None = None,
    target: Callable[[Values], Data] | None = None,
    vectorized: bool = False,
    n_replicates: int = 20_000,
    rng: Seed = None,
) -> Risk:
    """The expected loss of an estimator, a test or an interval, with its bias and variance.

    It is exact for one observation, which may be a sufficient statistic, and for discrete samples
    with few outcomes. Otherwise it is simulated, on the same random numbers at every theta.

    Parameters
    ----------
    estimator : callable
        Of one sample; if `vectorized`, of an array with a sample in each row.
    model : Model, str, SciPy distribution or callable
        A callable ``sampler(theta, size, rng)`` returns `size` samples along its first axis.
    theta : array_like
        One parameter, or a grid along the first axis. For a sampler a vector is a grid.
    n : int, optional
        The sample size. Without it the estimator gets a single observation.
    loss : str or callable
        "squared", "absolute", "sup"; "power", "huber" or "truncated" with a `loss_parameter`;
        "zero_one" for a decision; "noncoverage" for a rule that returns (low, high); or
        ``loss(estimates, target)`` for a matrix with a row for each sample.
    loss_parameter : float, optional
    target : callable, optional
        What is estimated, as a function of theta; by default theta.
    vectorized : bool
    n_replicates : int
    rng : seed or Generator, optional

    Returns
    -------
    Risk

    Examples
    --------
    >>> successes = es.families.ScipyModel(scipy.stats.binom, n=16)
    >>> es.estimation.risk(lambda s: (s + 2) / 20, successes, [0.1, 0.5]).risk.round(12)
    array([0.01, 0.01])
    """
    measure, grid = _as_loss(loss, loss_parameter), checks.floats("theta", theta)
    replicates, key = checks.count("n_replicates", n_replicates, 2), streams.draw_key(rng)
    shape: tuple[int, ...] = () if n is None else (checks.count("n", n),)
    law = as_model(model) if is_model(model) else None
    single = grid.ndim == int(law is not None and len(law.bounds) > 1)
    listed: dict[bytes, Floats] = {}

    def evaluate(samples: Floats) -> Floats:
        return apply(estimator, samples, vectorized).reshape(len(samples), -1)

    def assess(point: Values) -> tuple[float, float, Floats, float, bool]:
        truth = np.ravel(point if target is None else target(point)).astype(float)

        def table(estimates: Floats) -> Floats:
            losses = np.reshape(measure(estimates, truth), len(estimates))
            return np.column_stack([losses, estimates - truth])

        if law is not None and shape in ((), (1,)):
            member = law(point)

            def terms(x: Floats) -> Floats:
                return table(evaluate(x[:, None] if shape else x))

            # Nothing is known about where a rule jumps, so the panels start fine.
            marks = () if member.discrete else tuple(member.typical_points()[[0, 8]])
            mean = member.expect(terms, marks=marks, tolerance=1e-11)
            spread = member.expect(
                lambda x: (terms(x) - mean)[:, 1:] ** 2, marks=marks, tolerance=1e-11
            )
            return mean[0], 0.0, mean[1:], spread.sum(), True
        if law is not None and (outcomes := _outcomes(law(point), max(shape))) is not None:
            samples, weights = outcomes
            if (label := samples.tobytes()) not in listed:
                listed.clear()
                listed[label] = evaluate(samples)
            values, error, exact = table(listed[label]), 0.0, True
        else:
            generator, parts = streams.generator(key, 0), []
            for part in threads.split(replicates, min(4096, 10**6 // max(shape, default=1))):
                size = part.stop - part.start
                draws = (
                    law.sample(point, (size, *shape), generator)
                    if law
                    else model(point, size, generator)
                )
                parts.append(table(evaluate(np.asarray(draws))))
            values, weights = np.concatenate(parts), np.full(replicates, 1 / replicates)
            error, exact = values[:, 0].std(ddof=1) / np.sqrt(replicates), False
        mean = weights @ values
        variance = float(weights @ ((values - mean)[:, 1:] ** 2).sum(axis=1))
        return mean[0], error, mean[1:], variance, exact

    with np.errstate(invalid="ignore"):
        results = threads.run(assess, [grid[()]] if single else list(grid), 1, "risk")
    risks, errors, bias, variance, exact = map(np.array, zip(*results, strict=True))
    columns = (risks, errors, bias[:, 0] if bias.shape[1] == 1 else bias, variance, exact)
    return Risk(grid, *(column[0] if single else column for column in columns))


class RuleComparison(NamedTuple):
    """Each rule's worst-case and Bayes risk, by name, and the names of the best rules.

    Examples
    --------
    >>> es.estimation.compare_rules({"bold": [0, 3], "safe": [2, 2]}).worst_case
    {'bold': 3.0, 'safe': 2.0}
    """

    worst_case: dict[str, float]
    bayes: dict[str, float]
    minimax_rule: str
    bayes_rule: str


def compare_rules(risks: Mapping[str, Any], prior: Data = None) -> RuleComparison:
    """The minimax and the Bayes rule among those given.

    Parameters
    ----------
    risks : dict
        For each rule's name, its `Risk` or its risks on a common grid.
    prior : array_like, optional
        Weights on the grid; by default equal.

    Examples
    --------
    >>> best = es.estimation.compare_rules({"bold": [0, 3], "safe": [2, 2]})
    >>> best.minimax_rule, best.bayes_rule
    ('safe', 'bold')
    """
    table = checks.floats("risks", [np.ravel(getattr(r, "risk", r)) for r in risks.values()])
    if not table.size or np.isnan(table).any():
        raise ValueError("risks must hold at least one rule, and no NaN")
    weights = _prior(prior, table.shape[1])
    worst, mean = table.max(axis=1), table[:, weights > 0] @ weights[weights > 0]
    names = list(risks)
    return RuleComparison(
        dict(zip(names, worst.tolist(), strict=True)),
        dict(zip(names, mean.tolist(), strict=True)),
        names[worst.argmin()],
        names[mean.argmin()],
    )
