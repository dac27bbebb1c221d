"""Mixtures of normal laws."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from estimand._core import checks, threads
from estimand._core.typing import Data, Floats, Seed
from estimand.estimation import _normal_mixture as kernel
from estimand.estimation import restarts
from estimand.estimation.mixture_fit import MixtureFit
from estimand.families.samples import weighted_rows

# Multiply-adds in one task of the thread pool.
TASK = 4_000_000


def _pack(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    rows, columns = np.tril_indices(means.shape[1])
    return checks.contiguous(np.column_stack([weights, means, covariances[:, rows, columns]]))


def _unpack(theta: Floats, d: int) -> tuple[Floats, Floats, Floats]:
    covariances = np.empty((len(theta), d, d))
    rows, columns = np.tril_indices(d)
    covariances[:, rows, columns] = covariances[:, columns, rows] = theta[:, 1 + d :]
    return theta[:, 0] / theta[:, 0].sum(), theta[:, 1 : 1 + d], covariances


def _log_joint(columns: Floats, theta: Floats) -> Floats:
    joint = np.full((len(theta), columns.shape[1]), np.nan)
    kernel.expect(columns, None, 0, columns.shape[1], theta, np.empty_like(theta), joint)
    return joint


@dataclass(frozen=True, repr=False, eq=False)
class GaussianMixture(MixtureFit):
    """A fitted normal mixture, with its components in the order of their (first) means.

    It has the attributes and methods of `MixtureFit`, and these.

    Attributes
    ----------
    means, covariances : ndarray
        Of shapes (k, d) and (k, d, d); both (k,) if the data were one-dimensional.

    Examples
    --------
    >>> es.gaussian_mixture([0.9, 1.0, 1.1, 4.0, 5.0, 6.0], 2, rng=1).means.round(3)
    array([1., 5.])
    """

    means: Floats
    covariances: Floats

    @property
    def _dimension(self) -> int:
        return self.means.size // len(self.weights)

    def _table(self) -> tuple[Floats, list[str]]:
        k, d = len(self.weights), self._dimension
        theta = _pack(self.weights, self.means.reshape(k, d), self.covariances.reshape(k, d, d))
        if d == 1:
            return theta, ["weight", "mean", "variance"]
        pairs = [f"cov{a + 1},{b + 1}" for a in range(d) for b in range(a + 1)]
        return theta, ["weight", *(f"mean{a + 1}" for a in range(d)), *pairs]

    def _log_joint(self, x: Floats, table: Floats) -> Floats:
        columns = checks.contiguous(x.reshape(len(x), -1).T)
        if x.ndim > 2 or len(columns) != self._dimension:
            raise ValueError(f"x has shape {x.shape}, but the fit has {self._dimension} columns")
        return _log_joint(columns, table)

    def _draw(self, component: int, size: int, rng: np.random.Generator) -> Floats:
        factor = np.linalg.cholesky(np.atleast_2d(self.covariances[component]))
        noise = rng.standard_normal((size, len(factor))) @ factor.T
        return np.asarray(self.means[component] + noise.reshape(size, *self.means.shape[1:]))


class _Problem(restarts.MixtureProblem):
    """The EM map on centred and scaled data, one observation in each column."""

    def __init__(
        self,
        columns: Floats,
        weights: Floats | None,
        k: int,
        floor: Floats | None,
        workers: int | None,
    ) -> None:
        self.columns, self.weights, self.floor, self.workers = columns, weights, floor, workers
        self.d, n = columns.shape
        self.shape = (k, 1 + self.d * (self.d + 3) // 2)
        self.size = float(n if weights is None else weights.sum())
        self.tasks = threads.split(n, max(1024, TASK // (k * (2 * self.shape[1] + 20))))

    def subset(self, rows: Data, weights: Floats) -> "_Problem":
        columns = checks.contiguous(self.columns[:, rows])
        return _Problem(columns, weights, self.shape[0], self.floor, self.workers)

    def _expect(self, theta: Floats, part: slice) -> tuple[Floats, float]:
        sums = np.empty(self.shape)
        return sums, kernel.expect(self.columns, self.weights, part.start, part.stop, theta, sums)[
            0
        ]

    def step(self, point: Floats) -> tuple[Floats, float]:
        theta = point.reshape(self.shape)
        if len(self.tasks) == 1:
            sums, loglik = self._expect(theta, self.tasks[0])
        else:
            parts = threads.run(lambda part: self._expect(theta, part), self.tasks, self.workers)
            sums, loglik = np.sum([s for s, _ in parts], axis=0), sum(value for _, value in parts)
        kernel.maximise(theta, sums, self.d)
        if self.floor is not None and loglik == loglik:
            if (self._spectrum(theta)[0] < 1 - 1e-6).any():
                return point, np.nan
            sums = self.floored(sums)
        return sums.ravel(), loglik

    def _spectrum(self, theta: Floats) -> tuple[Floats, Floats]:
        assert self.floor is not None
        return np.linalg.eigh(_unpack(theta, self.d)[2] / self.floor)

    def floored(self, theta: Floats) -> Floats:
        """Raising the small eigenvalues to the floor is the M step under that constraint."""
        if self.floor is None:
            return theta
        values, vectors = self._spectrum(theta)
        raised = (vectors * np.maximum(values, 1)[:, None]) @ vectors.transpose(0, 2, 1)
        return _pack(theta[:, 0], theta[:, 1 : 1 + self.d], raised * self.floor)

    def from_labels(self, labels: Data, shared: bool) -> Floats:
        k = self.shape[0]
        share = (labels == np.arange(k)[:, None]) * (1.0 if self.weights is None else self.weights)
        counts = share.sum(axis=1)
        means = share @ self.columns.T / counts[:, None]
        gaps = self.columns - means.T[:, labels]
        scatter = np.array([(gaps * row) @ gaps.T for row in share])
        pooled = scatter.sum(axis=0) / self.size
        # Shrinking towards the pooled covariance keeps a small cluster from starting degenerate.
        prior = self.size * (1e3 if shared else (self.d + 1) / len(labels))
        covariances = (scatter + prior * pooled) / (counts + prior)[:, None, None]
        return self.floored(_pack(counts / self.size, means, covariances)).ravel()

    def log_joint(self, point: Floats) -> Floats:
        return _log_joint(self.columns, point.reshape(self.shape))

    def scale(self, point: Floats) -> Floats:
        weights, _, covariances = _unpack(point.reshape(self.shape), self.d)
        sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        return _pack(np.sqrt(weights), sd, sd[:, :, None] * sd[:, None]).ravel()

    def culprit(self, point: Floats) -> int:
        theta = point.reshape(self.shape)
        return max(kernel.expect(self.columns, None, 0, 0, theta, np.empty(self.shape))[1], 0)


def _given_start(start: Mapping[str, Data], k: int, d: int) -> tuple[Floats, Floats, Floats]:
    shapes = {"weights": (k,), "means": (k, d), "covariances": (k, d, d)}
    if not isinstance(start, Mapping) or "means" not in start or set(start) - set(shapes):
        raise ValueError("start must be a dict with 'means', and perhaps 'weights', 'covariances'")
    given = {"weights": np.full(k, 1 / k), "covariances": np.full((k, d, d), np.nan)}
    for name, value in start.items():
        array = checks.floats(f"start[{name!r}]", value)
        checks.finite(f"start[{name!r}]", array)
        if array.shape != shapes[name] and (d > 1 or array.shape != (k,)):
            raise ValueError(f"start[{name!r}] must have shape {shapes[name]}, not {array.shape}")
        given[name] = array.reshape(shapes[name])
    checks.require(given["weights"] > 0, "start['weights']", given["weights"], "it must be > 0")
    for j, covariance in enumerate(given["covariances"] if "covariances" in start else []):
        checks.covariance_factor(f"start['covariances'][{j}]", covariance)
    return given["weights"] / given["weights"].sum(), given["means"], given["covariances"]


def gaussian_mixture(
    x: Data,
    n_components: int,
    rng: Seed = None,
    *,
    frequencies: Data = None,
    start: Mapping[str, Data] | None = None,
    n_starts: int = 10,
    min_variance: float = 0.0,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> GaussianMixture:
    """Fit a mixture of normal laws, each with its own mean and covariance, by maximum likelihood.

    Parameters
    ----------
    x : array_like, shape (n,) or (n, d)
    n_components : int
    rng : seed or Generator, optional
        Draws the starts.
    frequencies : array_like, optional
        Counts of repeated rows.
    start : dict, optional
        The one start to use: "means", and optionally "weights" and "covariances".
    n_starts : int
        The number of random starts. On large data they compete on a weighted subsample, and the
        winner goes on to the maximum for all the data.
    min_variance : float
        A floor for each component's variance in every direction. Without one the likelihood is
        unbounded, and the fit is the best local maximum at which no component has collapsed.
    nan_policy : {"raise", "omit"}
    workers : int, optional
    progress : bool

    Returns
    -------
    GaussianMixture

    Raises
    ------
    ConvergenceError
        If a component collapses from every start.

    Examples
    --------
    >>> fit = es.gaussian_mixture([0.9, 1.0, 1.1, 4.0, 5.0, 6.0], 2, rng=1)
    >>> fit.weights.round(3), fit.means.round(3), fit.covariances.round(3)
    (array([0.5, 0.5]), array([1., 5.]), array([0.007, 0.667]))
    """
    k, n_starts = checks.count("n_components", n_components), checks.count("n_starts", n_starts)
    threads.check_workers(workers)
    if not 0 <= (floor := checks.number("min_variance", min_variance)) < np.inf:
        raise ValueError(f"min_variance must be finite and >= 0, not {min_variance}")
    data, counts = weighted_rows(x, frequencies, nan_policy, "frequencies")
    if data.ndim > 2:
        raise ValueError(f"x must have shape (n,) or (n, d), not {data.shape}")
    if not floor and data.ndim == 2 and len(data) <= data.shape[1]:
        raise ValueError(f"x has shape {data.shape}, but needs more rows than columns")
    columns = np.array(data.reshape(len(data), -1).T, order="C")
    d = len(columns)
    if d == 1 and counts is None:
        columns.sort()  # so that the subsample is stratified
    # A median of the data as origin, and a power of two as unit, lose no digits.
    probe = np.sort(columns[:, :: max(1, len(data) // 101)])
    centre = probe[:, probe.shape[1] // 2]
    columns -= centre[:, None]
    extent = np.maximum(columns.max(axis=1), -columns.min(axis=1))
    if not floor and not extent.all():
        raise ValueError(
            f"{'x' if d == 1 else f'column {extent.argmin()} of x'} is constant, so every "
            "component would collapse; drop it, or pass min_variance"
        )
    unit = np.ldexp(1.0, np.frexp(extent)[1])
    columns /= unit[:, None]
    units = np.outer(unit, unit)
    problem = _Problem(columns, counts, k, floor / units if floor else None, workers)

    first = None
    if start is not None:
        weights, means, covariances = _given_start(start, k, d)
        if "covariances" not in start:
            covariances[:] = np.cov(columns, aweights=counts, ddof=0) * units
        first = problem.floored(
            _pack(weights, (means - centre) / unit, covariances / units)
        ).ravel()

    def describe(point: Floats) -> str:
        row = point.reshape(k, -1)[problem.culprit(point)]
        return (
            f"the component of weight {row[0]:.3g} at {(centre + unit * row[1 : 1 + d]).squeeze()} "
            f"collapsed onto {'one value' if d == 1 else 'a point or a plane'}, where the "
            "likelihood is unbounded; use fewer components, or pass min_variance"
        )

    with threads.serial_blas:
        ascent = restarts.best_ascent(problem, first, n_starts, rng, describe, progress)
    theta = ascent.point.reshape(k, -1)
    weights, means, covariances = _unpack(theta[np.argsort(theta[:, 1])], d)
    trace = ascent.trace - problem.size * np.log(unit).sum()
    return GaussianMixture(
        weights=weights,
        loglik=float(trace[-1]),
        trace=trace,
        n=problem.size,
        means=(centre + unit * means).reshape(k, *data.shape[1:]),
        covariances=(covariances * units).reshape(k, *2 * data.shape[1:]),
    )
