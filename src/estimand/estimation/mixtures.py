"""Finite mixtures of any model, or of known laws."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.typing import Data, Floats, Seed
from estimand.estimation import newton, restarts
from estimand.estimation.likelihood import model_objective
from estimand.estimation.mixture_fit import MixtureFit, normalise
from estimand.families import Binomial, Multinomial
from estimand.families.laws import Law, as_law
from estimand.families.model import Model
from estimand.families.numerical import as_model
from estimand.families.samples import weighted_rows


def _log_joint(components: Model | Sequence[Law], x: Floats, table: Floats) -> Floats:
    with np.errstate(all="ignore"):
        if isinstance(components, Model):
            logs = [components._log_densities(x, row[1:]) for row in table]
        else:
            logs = [law.log_density(x) for law in components]
        return np.asarray(np.log(table[:, :1] / table[:, 0].sum()) + logs)


@dataclass(frozen=True, repr=False, eq=False)
class Mixture(MixtureFit):
    """A `MixtureFit` whose `parameters` have a row for each component, in increasing order.

    `components` is the model, or the known laws.

    Examples
    --------
    >>> fit = es.estimation.mixture("poisson", [0, 1, 2, 48, 50, 52], 2, rng=1)
    >>> fit.parameters.ravel().round(3)
    array([ 1., 50.])
    """

    parameters: Floats
    components: Model | Sequence[Law]

    def _table(self) -> tuple[Floats, list[str]]:
        names = getattr(self.components, "parameter_names", [])
        return np.column_stack([self.weights, self.parameters]), ["weight", *names]

    def _sums_to_one(self) -> bool:
        return isinstance(self.components, Multinomial)

    def _log_joint(self, x: Floats, table: Floats) -> Floats:
        check = getattr(self.components, "check_sample", lambda x: checks.vector("x", x))
        return _log_joint(self.components, check(x), table)

    def _draw(self, component: int, size: int, rng: np.random.Generator) -> Floats:
        if isinstance(model := self.components, Model):
            return np.asarray(model.sample(model._unpack(self.parameters[component]), size, rng))
        return model[component].quantile(rng.random(size))


class _Problem(restarts.MixtureProblem):
    weights: Floats

    def __init__(self, model: Model | Sequence[Law], x: Floats, weights: Floats, k: int) -> None:
        self.model, self.x, self.weights, self.size = model, x, weights, float(weights.sum())
        natural = getattr(model, "statistic", np.asarray)(x)
        self.columns = natural.reshape(len(x), -1).T
        self.shape = (k, 1 + len(getattr(model, "bounds", ())))
        self.known = None if isinstance(model, Model) else _log_joint(model, x, np.ones((k, 1)))

    def subset(self, rows: Data, weights: Floats) -> "_Problem":
        return _Problem(self.model, self.x[rows], weights, self.shape[0])

    def log_joint(self, point: Floats) -> Floats:
        return _log_joint(self.model, self.x, point.reshape(self.shape))

    def _refit(self, shares: Floats, previous: Floats | None) -> Floats:
        table = np.full(self.shape, np.nan)
        table[:, 0] = shares.sum(axis=1) / self.size
        for j, share in enumerate(shares):
            if not isinstance(model := self.model, Model) or not table[j, 0] > 0:
                continue
            x, weights = (self.x, share) if share.all() else (self.x[share > 0], share[share > 0])
            if model.has_closed_mle:
                table[j, 1:] = model._reduce(x, weights).mle()
                continue
            if previous is None:
                raise ValueError(f"a mixture of the {model.name} model needs a start")
            with suppress(ConvergenceError):
                table[j, 1:] = newton.climb(
                    model_objective(model, x, weights), previous[j, 1:]
                ).point
        return table.ravel()

    def step(self, point: Floats) -> tuple[Floats, float]:
        table = point.reshape(self.shape)
        if not (table[:, 0] >= 0).all():
            return point, np.nan
        if self.known is None:
            joint = self.log_joint(point)
        else:
            joint = self.known + np.log(table * len(table) / table.sum())
        posterior, terms = normalise(joint)
        if not np.isfinite(loglik := float(terms @ self.weights)):
            return point, np.nan
        return self._refit(posterior * self.weights, table), loglik

    def from_labels(self, labels: Data, shared: bool) -> Floats:
        k, model = self.shape[0], self.model
        # EM never leaves an edge of the parameter space, so every point counts a little everywhere.
        leak = 0.3 if shared else 0.02
        shares = (1 - leak) * (labels == np.arange(k)[:, None]) + leak / k
        previous = None
        if isinstance(model, Model) and not model.has_closed_mle:
            previous = np.tile(np.append(1, model._guess(self.x)), (k, 1))
        return self._refit(shares * self.weights, previous)


def _check_mixable(model: Model, k: int, theta: Floats) -> None:
    if isinstance(model, Binomial | Multinomial) and getattr(model, "trials", 1) < 2 * k - 1:
        raise ValueError(f"{k} components are identified only by {2 * k - 1} or more trials each")
    inside = all(low < v < high for v, (low, high) in zip(theta, model.bounds, strict=True))
    if inside and not model.is_regular(model._unpack(theta)):
        raise ValueError(f"the {model.name} model is not regular: EM cannot move its support")


def _warn_if_redundant(problem: _Problem, table: Floats) -> None:
    joint = problem.log_joint(table)
    shares = normalise(joint)[0] * problem.weights
    profiles = shares / (shares.sum(axis=1, keepdims=True) + 1e-300)
    for j in range(len(table)):
        alike = np.abs(profiles[:j] - profiles[j]).sum(axis=1) < 1e-4
        if alike.any() or shares[j].sum() < 1e-6:
            warn(f"component {j} is empty or repeats another, so it is not identified; use fewer")
            return


def mixture(
    model: Any,
    x: Data,
    n_components: int | None = None,
    rng: Seed = None,
    *,
    frequencies: Data = None,
    start: Data = None,
    n_starts: int = 10,
    nan_policy: str = "raise",
    progress: bool = True,
) -> Mixture:
    """Fit a finite mixture by maximum likelihood. For normal laws see `gaussian_mixture`.

    Parameters
    ----------
    model : Model, str or SciPy distribution; or a list of laws
        The components' model. Given frozen SciPy distributions, only their weights are fitted.
    x : array_like
    n_components : int
        Not needed with known laws or a `start`.
    rng : seed or Generator, optional
        Draws the starts.
    frequencies : array_like, optional
        Counts of repeated observations.
    start : array_like, optional
        The one start to use: the parameter of each component.
    n_starts : int
    nan_policy : {"raise", "omit"}
    progress : bool

    Returns
    -------
    Mixture

    Examples
    --------
    >>> notices = [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]
    >>> fit = es.estimation.mixture("poisson", range(10), 2, rng=1, frequencies=notices)
    >>> print(fit.weights.round(4), fit.parameters.ravel().round(4))
    [0.3599 0.6401] [1.2561 2.6634]
    """
    data, counts = weighted_rows(x, frequencies, nan_policy, "frequencies")
    components: Model | list[Law]
    first = None
    if isinstance(model, list | tuple):
        components = [as_law(law, f"model[{j}]") for j, law in enumerate(model)]
        data, first = checks.vector("x", data), np.ones((len(components), 1))
        possible = (_log_joint(components, data, first) > -np.inf).any(axis=0)
        checks.require(possible, "x", data, "no component can produce it")
    else:
        components = as_model(model)
        data = components.check_sample(data)
        if start is not None:
            thetas = [np.append(1, components._single(theta, "start")) for theta in start]
            first = np.array(thetas)
    k = checks.count("n_components", n_components) if first is None else len(first)
    if n_components not in (None, k):
        raise ValueError(f"n_components is {n_components}, but {k} components are given")
    if isinstance(components, Model):
        _check_mixable(components, k, components._guess(data) if first is None else first[0, 1:])
    if first is not None:
        first[:, 0] /= k
    # Tied observations, of which counts have many, share their work.
    data, index = np.unique(data, axis=0 if data.ndim > 1 else None, return_inverse=True)
    problem = _Problem(components, data, np.bincount(index.ravel(), counts) * 1.0, k)

    def describe(point: Floats) -> str:
        table = point.reshape(k, -1)
        row = table[np.isfinite(_log_joint(components, data, table)).any(axis=1).argmin()]
        return (
            f"the component of weight {row[0]:.3g} collapsed to the parameter {row[1:]}, at the "
            "edge of its space; use fewer components"
        )

    tries = checks.count("n_starts", n_starts)
    begin = None if first is None else first.ravel()
    ascent = restarts.best_ascent(problem, begin, tries, rng, describe, progress)
    table = ascent.point.reshape(k, -1)
    if table.shape[1] > 1:
        table = table[np.lexsort(table.T[:0:-1])]
        _warn_if_redundant(problem, table)
    weights = table[:, 0] / table[:, 0].sum()
    return Mixture(weights, ascent.value, ascent.trace, problem.size, table[:, 1:], components)
