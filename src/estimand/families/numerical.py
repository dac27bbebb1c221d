"""Models from a log density or a SciPy distribution, and models by name."""

from collections.abc import Callable, Sequence
from math import comb
from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats, Values
from estimand.families.classical import Laplace, Normal, Uniform, Volatility
from estimand.families.laws import Law, as_law
from estimand.families.model import Model
from estimand.families.roots import last_inside
from estimand.families.standard import FAMILIES, Binomial, Gamma

Ends = tuple[float, float]


def as_bounds(bounds: Data, size: int | None = None) -> list[Ends]:
    """A (low, high) for each parameter, from one pair or several; None is no bound."""
    pairs = np.atleast_2d(checks.floats("bounds", (None, None) if bounds is None else bounds))
    if pairs.shape[1:] != (2,) or len(pairs) not in (1, size or len(pairs)):
        raise ValueError(f"bounds must be a pair (low, high) for each parameter, not {bounds}")
    pairs = np.where(np.isnan(pairs), [-np.inf, np.inf], pairs)
    checks.require(
        pairs[:, 0] < pairs[:, 1], "the lower bound", pairs[:, 0], "the upper is not above"
    )
    return [(low, high) for low, high in np.broadcast_to(pairs, (size or len(pairs), 2)).tolist()]


class DensityModel(Model):
    """The model of any log density.

    Parameters
    ----------
    logpdf : callable
        ``logpdf(x, theta)`` for an array x, with its normalising constant.
    parameter_names : sequence of str
        With one name theta is a number, with more a vector.
    bounds : sequence of (low, high), optional
    support : (low, high), or a function from theta to that
    discrete : bool
        Whether the observations are integers.

    Examples
    --------
    >>> logistic = es.families.DensityModel(lambda x, t: t - x - 2 * np.logaddexp(0, t - x))
    >>> print(logistic.fisher_information(0).round(7))
    0.3333333
    """

    def __init__(
        self,
        logpdf: Callable[[Floats, Values], Values],
        parameter_names: Sequence[str] = ("theta",),
        *,
        bounds: Data = None,
        support: Ends | Callable[[Values], Ends] = (-np.inf, np.inf),
        discrete: bool = False,
    ) -> None:
        self._function, self._support, self.discrete = logpdf, support, discrete
        self._names = [parameter_names] if isinstance(parameter_names, str) else [*parameter_names]
        self._bounds = as_bounds(bounds, len(self._names))

    @property
    def name(self) -> str:
        return "density"

    @property
    def parameter_names(self) -> Sequence[str]:
        return self._names

    @property
    def bounds(self) -> Sequence[Ends]:
        return self._bounds

    def support(self, theta: Data) -> Ends:
        low, high = self._support(theta) if callable(self._support) else self._support
        return float(low), float(high)

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        return self._function(x, theta)

    def is_regular(self, theta: Data) -> bool:
        if callable(self._support) and not super().is_regular(theta):
            return False
        # The density may cut itself off, at a place that moves with the parameter.
        law, vector = self(theta), np.atleast_1d(self._single(theta))
        if self.discrete:
            return True
        edges = last_inside(lambda x: law.log_density(x) > -np.inf, law._mode, law.support)
        edges = edges[~np.isin(edges, law.support)]
        edges = edges[law.log_density(edges) - law.log_density(np.array([law._mode])) > -600]
        shifts = np.diag(1e-6 * np.abs(vector) + 1e-100)
        return not any(
            (self._log_densities(edges, moved) == -np.inf).any()
            for moved in (*(vector + shifts), *(vector - shifts))
        )


class ScipyModel(DensityModel):
    """The model of a distribution of `scipy.stats`.

    Its parameters are the shapes, `loc` and `scale`, less those fixed by keyword. The `loc` of a
    discrete law is 0 unless it is given.

    Examples
    --------
    >>> es.families.ScipyModel(scipy.stats.gamma, loc=0).parameter_names
    ['a', 'scale']
    """

    def __init__(self, distribution: Any, **fixed: float) -> None:
        if not hasattr(distribution, "shapes"):
            raise TypeError("pass the distribution itself, as scipy.stats.gamma, not a frozen one")
        discrete = hasattr(distribution, "logpmf")
        names = (distribution.shapes or "").replace(",", " ").split()
        names += ["loc"] if discrete else ["loc", "scale"]
        if unknown := set(fixed) - set(names):
            raise ValueError(f"{distribution.name} has no parameter {min(unknown)!r}, only {names}")
        self._distribution, self._fixed = distribution, ({"loc": 0} if discrete else {}) | fixed
        names = [name for name in names if name not in self._fixed]
        if not names:
            raise ValueError("every parameter is fixed, which leaves no model")
        bounds = [(0 if name == "scale" else -np.inf, np.inf) for name in names]
        super().__init__(self._logpdf, names, bounds=bounds, discrete=discrete)

    @property
    def name(self) -> str:
        return str(self._distribution.name)

    def _keywords(self, theta: Values) -> dict[str, Any]:
        return self._fixed | dict(zip(self._names, np.atleast_1d(theta), strict=True))

    def check_parameter(self, theta: Data, name: str = "theta") -> Values:
        value = super().check_parameter(theta, name)
        if np.isnan(self.support(value)[0]):
            raise ValueError(f"{name} = {value} is outside the parameter space of {self.name}")
        return value

    def support(self, theta: Data) -> Ends:
        low, high = self._distribution.support(**self._keywords(theta))
        return float(low), float(high)

    def _logpdf(self, x: Floats, theta: Values) -> Values:
        method = self._distribution.logpmf if self.discrete else self._distribution.logpdf
        return method(x, **self._keywords(theta))

    def _log_densities(self, x: Floats, vector: Floats) -> Floats:
        # SciPy's own checks give NaN outside the parameter space, and -inf outside the support.
        with np.errstate(all="ignore"):
            return np.asarray(self._logpdf(x, vector))

    def _moments_about(self, theta: Values, origin: float) -> Floats | None:
        count = len(self._names)
        if count > 4 or "_stats" not in vars(type(self._distribution)):
            return None
        with np.errstate(all="ignore"):
            found = self._distribution.stats(moments="mvsk"[:count], **self._keywords(theta))
            mean, variance, skewness, kurtosis = np.append(found, np.zeros(4 - count))
            central = [1, 0, variance, skewness * variance**1.5, (kurtosis + 3) * variance**2]
            return np.array(
                [
                    sum(comb(k, j) * central[j] * (mean - origin) ** (k - j) for j in range(k + 1))
                    for k in range(1, count + 1)
                ]
            )

    def _law(self, theta: Values) -> Law:
        return as_law(self._distribution(**self._keywords(theta)))

    def _cdf(self, x: Floats, theta: Values) -> Values:
        return np.asarray(self._distribution.cdf(x, **self._keywords(theta)))

    def _logsf(self, x: Floats, theta: Values) -> Values:
        return self._distribution.logsf(x, **self._keywords(theta))

    def _sample(self, theta: Values, size: tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._distribution.rvs(size=size, random_state=rng, **self._keywords(theta))

    is_regular = Model.is_regular

    def _fit_rows(self, x: Floats, location: Values = None) -> Values:
        known = self._fixed
        if self.name in ("norm", "laplace"):
            loc, scale = (Normal if self.name == "norm" else Laplace)()._fit_rows(
                x, known.get("loc")
            )
            scale = np.sqrt(scale) if self.name == "norm" else scale
        elif self.name == "expon" or (self.name == "uniform" and "scale" not in known):
            loc = known.get("loc", x.min(axis=1, keepdims=True))
            scale = (np.mean if self.name == "expon" else np.max)(x - loc, axis=1, keepdims=True)
        else:
            return None
        found = {"loc": loc, "scale": scale} | known
        return np.stack([np.broadcast_to(found[name], (len(x), 1)) for name in self._names])

    def _scipy_fit(self, x: Floats) -> dict[str, float]:
        with np.errstate(all="ignore"):
            fitted = self._distribution.fit(x, **{f"f{k}": v for k, v in self._fixed.items()})
        names = [*(self._distribution.shapes or "").replace(",", " ").split(), "loc", "scale"]
        return {k: v for k, v in zip(names, fitted, strict=True) if k in self._names}

    def _guess(self, x: Floats) -> Floats:
        if self.discrete:
            return super()._guess(x)
        stride = len(x) // 1000 + 1
        few = x if stride == 1 else np.append(x[::stride], [x.min(), x.max()])
        guess = self._scipy_fit(few)
        # SciPy's fit can leave observations outside the support.
        for _ in range(20):
            low, high = self.support(list(guess.values()))
            if not (low > x.min() or high < x.max()):
                break
            if "loc" in guess:
                guess["loc"] += min(x.min() - low, 0) * 1.5 + max(x.max() - high, 0) * 1.5
            if "scale" in guess:
                guess["scale"] *= 1.2
        return np.array(list(guess.values()))


MODELS: dict[str, Model] = {
    **FAMILIES,
    "bernoulli": Binomial(),
    "exponential": Gamma().with_dispersion(1),
    "volatility": Volatility(),
    "normal": Normal(),
    "uniform": Uniform(),
    "discrete_uniform": Uniform(discrete=True),
    "laplace": Laplace(),
}


def as_model(model: Any, name: str = "model") -> Model:
    """The model of this name or SciPy distribution, or the object itself.

    The names are "bernoulli", "binomial", "poisson", "exponential", "volatility", "normal",
    "uniform", "discrete_uniform" and "laplace". A family with a dispersion, such as "gaussian",
    is refused until `ExponentialFamily.with_dispersion` states it.

    Examples
    --------
    >>> es.families.as_model(scipy.stats.logistic).parameter_names
    ['loc', 'scale']
    """
    if hasattr(model, "rvs"):
        return ScipyModel(model)
    found = model if isinstance(model, Model) else MODELS[checks.option(name, model, MODELS)]
    if getattr(found, "estimates_dispersion", False):
        raise ValueError(
            f"the {found.name} family has a dispersion, which must be known here; pass "
            f"{type(found).__name__}().with_dispersion(...), or a model such as 'normal' or "
            "'exponential'"
        )
    return found


def is_model(model: Any) -> bool:
    """Whether it stands for a model, where a plain function may take a model's place."""
    return isinstance(model, Model) or hasattr(model, "rvs") or not callable(model)
