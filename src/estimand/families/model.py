"""A parametric model for independent observations. All but its log density has a default."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.families import differences, divergences
from estimand.families.laws import Law
from estimand.families.samples import weighted_rows
from estimand.families.summaries import SufficientStatistic


class Model(ABC):
    """A family of laws indexed by `theta`: a number for one parameter, else a vector.

    Divergences and information are those of one observation. Built-in models answer in closed
    form, and the others by quadrature or summation. To define a model, use `DensityModel`.

    Attributes
    ----------
    discrete : bool
        Whether observations are integers.
    has_closed_mle : bool
        Whether `mle` is available; `estimation.maximum_likelihood` fits any model.

    Examples
    --------
    >>> print(round(es.families.as_model("normal").entropy((0, 1)), 4))
    1.4189
    """

    discrete = False
    has_closed_mle = False
    # The number of axes in one observation.
    _event_ndim = 0

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    @abstractmethod
    def parameter_names(self) -> Sequence[str]:
        """The name of each parameter."""

    @property
    @abstractmethod
    def bounds(self) -> Sequence[tuple[float, float]]:
        """The range of each parameter."""

    @abstractmethod
    def _logpdf(self, x: Floats, theta: Values) -> Values:
        """The log density on the support, without checks."""

    def support(self, theta: Data) -> tuple[float, float]:
        """The smallest and largest possible observation."""
        return (-np.inf, np.inf)

    def check_parameter(self, theta: Data, name: str = "theta") -> Values:
        """`theta` as a number or vector, or an error that names the entry outside its range."""
        value, names = checks.floats(name, theta), self.parameter_names
        if value.ndim > 1 or value.size != len(names):
            raise ValueError(f"{name} must hold {', '.join(names)}, but has shape {value.shape}")
        for label, entry, (low, high) in zip(names, value.flat, self.bounds, strict=True):
            if not low < entry < high:
                raise ValueError(f"{label} is {entry} in {name}, but must lie in ({low}, {high})")
        return self._unpack(value.ravel())

    def _unpack(self, vector: Floats) -> Values:
        return vector[0] if len(vector) == 1 else vector

    def check_sample(self, x: Floats) -> Floats:
        """The observations, or an error that names the first which no parameter can produce."""
        x = checks.vector("x", x)
        if self.discrete:
            checks.require(x == np.floor(x), "x", x, f"{self.name} data are whole numbers")
        return x

    def __call__(self, theta: Data) -> Law:
        """The law at one parameter."""
        return self._law(self._single(theta))

    def _single(self, theta: Data, name: str = "theta") -> Values:
        value = self.check_parameter(theta, name)
        if np.size(value) != len(self.parameter_names):
            raise ValueError(f"{name} must be one parameter here, not shape {np.shape(value)}")
        return self._unpack(np.ravel(value))

    def _law(self, theta: Values) -> Law:
        return Law(lambda x: self._logpdf(x, theta), self.support(theta), self.discrete)

    def _log_densities(self, x: Floats, vector: Floats) -> Floats:
        """Each observation's log density for a parameter vector; NaN outside its range."""
        if not all(low < v < high for v, (low, high) in zip(vector, self.bounds, strict=True)):
            return np.full(len(x), np.nan)
        theta = self._unpack(vector)
        low, high = self.support(theta)
        with np.errstate(all="ignore"):
            values = np.asarray(self._logpdf(x, theta))
        if self._event_ndim or (low == -np.inf and high == np.inf):
            return values
        return np.where((x < low) | (x > high), -np.inf, values)

    def logpdf(self, x: Data, theta: Data) -> Values:
        """The log density or log probability; -inf outside the support."""
        points = checks.floats("x", x)
        values = self(theta).log_density(np.atleast_1d(points))
        if self._event_ndim:
            return values[()]
        return np.where(np.isnan(points), np.nan, values.reshape(points.shape))[()]

    def cdf(self, x: Data, theta: Data) -> Values:
        """The distribution function."""
        return self._cdf(checks.floats("x", x), self._single(theta))[()]

    def _cdf(self, x: Floats, theta: Values) -> Values:
        return self._law(theta).cdf(x)

    def _logsf(self, x: Floats, theta: Values) -> Values:
        return np.log1p(-self._cdf(x, theta))

    def sample(self, theta: Data, size: Any, rng: Seed = None) -> Values:
        """Independent draws, in an array of shape `size`."""
        shape = tuple(checks.count("size", n, 0) for n in np.atleast_1d(size).tolist())
        return self._sample(self.check_parameter(theta), shape, np.random.default_rng(rng))

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        return self(theta).quantile(rng.random(size))

    def expect(self, f: Callable[[Floats], Values], theta: Data) -> Values:
        """The mean of f(X), for a function of an array of observations."""
        return self(theta).expect(f)

    def _moments_about(self, theta: Values, origin: float) -> Floats | None:
        """E (X - origin)^k for as many k as there are parameters, if that needs no integral."""
        return None

    def entropy(self, theta: Data) -> float:
        """The entropy, in nats."""
        return divergences.entropy(self(theta))

    def kl_divergence(self, a: Data, b: Data) -> Values:
        """The Kullback-Leibler divergence ``E_a log(p_a / p_b)``."""
        return divergences.kl_divergence(self(a), self(b))

    def hellinger_rate(self, a: Data, b: Data, order: Data = 0.5) -> Values:
        """Minus the log of the affinity, the integral of ``p_a ** (1 - order) * p_b ** order``."""
        return divergences.hellinger_rate(self(a), self(b), order)

    def hellinger_distance(self, a: Data, b: Data) -> Values:
        """The Hellinger metric ``sqrt(1 - affinity)``."""
        return np.sqrt(-np.expm1(-self.hellinger_rate(a, b)))

    def chi2_divergence(self, a: Data, b: Data) -> Values:
        """The integral of ``(p_a - p_b) ** 2 / p_b``."""
        return divergences.chi2_divergence(self(a), self(b))

    def is_regular(self, theta: Data) -> bool:
        """Whether the support stays put as the parameter moves about `theta`."""
        vector = np.atleast_1d(self._single(theta))
        moved = vector + np.diag(1e-6 * np.abs(vector) + 1e-100)
        here = self.support(self._unpack(vector))
        others = [self.support(self._unpack(row)) for row in moved]
        return all(ends == here or np.isnan(ends).any() for ends in others)

    def _require_regular(self, theta: Data) -> None:
        if not self.is_regular(theta):
            raise ValueError(
                f"the {self.name} model is not regular: its support moves with the parameter, so "
                "it has no score or Fisher information; see bounds.chapman_robbins"
            )

    def _steps(self, x: Floats, vector: Floats, size: float) -> Floats:
        """Steps that change a typical log density of x by about `size`."""
        centre = self._log_densities(x, vector)

        def change(shift: Floats) -> float:
            moved = [self._log_densities(x, vector + sign * shift) for sign in (1, -1)]
            return float(np.median(np.abs(np.array(moved) - centre).sum(axis=0))) / size

        return differences.calibrate(change, vector)

    def _observations(self, x: Data, theta: Data) -> tuple[Floats, Floats]:
        self._require_regular(theta)
        data = self.check_sample(weighted_rows(np.atleast_1d(checks.floats("x", x)))[0])
        vector = np.atleast_1d(self._single(theta))
        possible = np.isfinite(self._log_densities(data, vector))
        checks.require((np.ones_like(data.T, bool) & possible).T, "x", data, "theta rules it out")
        return data, vector

    def _score(self, x: Floats, vector: Floats, steps: Floats | None = None) -> Floats:
        steps = self._steps(x, vector, 1e-5) if steps is None else steps
        return differences.jacobian(lambda v: self._log_densities(x, v), vector, steps)

    def _squeeze(self, matrix: Floats) -> Values:
        return matrix[0, 0] if len(matrix) == 1 else matrix

    def score(self, x: Data, theta: Data) -> Floats:
        """The gradient of each observation's log density: shape (n, p), or (n,) for p = 1."""
        scores = self._score(*self._observations(x, theta))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def fisher_information(self, theta: Data) -> Values:
        """The expected information ``E[score score']``: a matrix, or a number for one parameter.

        It warns if the matrix is singular, and refuses a model that is not regular.
        """
        self._require_regular(theta)
        law, vector = self(theta), np.atleast_1d(self._single(theta))
        steps = self._steps(law.typical_points(), vector, 1e-5)

        def outer(x: Floats) -> Floats:
            scores = self._score(x, vector, steps)
            return scores[:, :, None] * scores[:, None]

        return self._checked_rank(law.expect(outer, tolerance=1e-10))

    def observed_information(self, x: Data, theta: Data, *, method: str = "hessian") -> Values:
        """Minus the mean Hessian of the log densities, or with ``method="outer"`` the mean outer
        product of the scores."""
        data, vector = self._observations(x, theta)
        if checks.option("method", method, ("hessian", "outer")) == "outer":
            scores = self._score(data, vector)
            return self._checked_rank(scores.T @ scores / len(data))

        def mean(point: Floats) -> float:
            return float(self._log_densities(data, point).mean())

        steps = differences.curvature_steps(mean, vector)
        return self._checked_rank(-differences.hessian(mean, vector, steps))

    def _checked_rank(self, information: Floats) -> Values:
        scale = np.sqrt(np.abs(np.diag(information))) + 1e-300
        rank = np.linalg.matrix_rank(information / scale / scale[:, None], tol=1e-7)
        if rank < len(information):
            warn(f"the information has rank {rank} of {len(scale)}: theta is not identified")
        return self._squeeze(information)

    def _information_matrix(self, vector: Floats) -> Floats:
        return np.atleast_2d(self.fisher_information(self._unpack(vector)))

    def _mle_covariance(self, vector: Floats, n: float) -> Floats:
        return np.asarray(np.linalg.inv(n * self._information_matrix(vector)))

    def _guess(self, x: Floats) -> Floats:
        """A start for numerical fits."""
        if not self.has_closed_mle:
            raise ValueError(f"a numerical fit of the {self.name} model needs a start")
        return np.atleast_1d(self._estimate(self._reduce(x, None)))

    def sufficient_statistic(
        self, x: Data, weights: Data = None, *, nan_policy: str = "raise"
    ) -> SufficientStatistic:
        """The summary of a sample from which the likelihood follows. Weights count repeats."""
        data, counts = weighted_rows(x, weights, nan_policy)
        return self._reduce(self.check_sample(data), counts)

    def mle(self, x: Data, weights: Data = None, *, nan_policy: str = "raise") -> Values:
        """The closed-form maximum-likelihood estimate. Weights count repeats."""
        data, counts = weighted_rows(x, weights, nan_policy)
        return self._mle(self.check_sample(data), counts)

    def _mle(self, x: Floats, weights: Floats | None) -> Values:
        return self._reduce(x, weights).mle()

    def _fit_rows(self, x: Floats, location: Values = None) -> Values:
        """The closed-form estimate from each row of x, perhaps about a known `location`,
        as a theta with which `_logpdf` and `_cdf` broadcast over the rows; None without one."""
        return None

    def _reduce(self, x: Floats, weights: Floats | None) -> SufficientStatistic:
        n = float(len(x) if weights is None else weights.sum())
        return SufficientStatistic(self, n, np.asarray(self._statistic(x, weights)))

    def _statistic(self, x: Floats, weights: Floats | None) -> Values:
        """Rows of distinct values and of their counts."""
        values, index = np.unique(x, return_inverse=True)
        return np.stack([values, np.bincount(index, weights)])

    def _merge(self, a: SufficientStatistic, b: SufficientStatistic) -> Values:
        return self._statistic(*np.hstack([a.value, b.value]))

    def _reduced_loglik(self, statistic: SufficientStatistic, theta: Values) -> Values:
        return self._log_densities(statistic.value[0], np.atleast_1d(theta)) @ statistic.value[1]

    def _estimate(self, statistic: SufficientStatistic) -> Values:
        raise ValueError(
            f"the {self.name} model has no closed-form estimate; use estimation.maximum_likelihood"
        )
