"""Goodness of fit by moments: the moment tests, and Neyman's smooth test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr

from estimand._core import checks, streams
from estimand._core.errors import warn
from estimand._core.results import TestResult
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.families import Model, Normal, Poisson, as_model, differences
from estimand.families.laws import as_law
from estimand.families.numerical import MODELS
from estimand.hypotests.additive_laws import simulated
from estimand.hypotests.arguments import ALTERNATIVES, bounded_count, described, samples
from estimand.hypotests.fitted_distance import fitted_parameter

Function = Callable[[Floats], Data]


@dataclass(frozen=True, repr=False, eq=False)
class MomentTestResult(TestResult):
    """The result of `moment_test` or `smooth_test`.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
    df : int
    components : ndarray
        Along the last axis, what each function adds to the earlier ones. They are about standard
        normal and independent under the null hypothesis, and their squares sum to the statistic.

    Examples
    --------
    >>> es.hypotests.smooth_test([0.1, 0.4, 0.7], order=2).components.round(3)
    array([-0.6 , -0.31])
    """

    df: int
    components: Floats


def _result(components: Floats, alternative: str = "two-sided") -> MomentTestResult:
    statistic, df = np.vecdot(components, components), components.shape[-1]
    if alternative == "two-sided":
        return MomentTestResult(statistic, chdtrc(df, statistic), df, components)
    if df > 1:
        raise ValueError(f"a one-sided test is of one moment, not {df}")
    pvalue = ndtr(components[..., 0] * (1 if alternative == "less" else -1))
    return MomentTestResult(statistic, pvalue, df, components)


def _columns(name: str, function: Function, x: Floats) -> Floats:
    """The values of a function of a vector, as a row for each entry."""
    given = function(x)
    values = checks.floats(name, given)
    values = values.T if isinstance(given, list | tuple) else values
    if values.ndim not in (1, 2) or len(values) != len(x):
        raise ValueError(f"{name} must give a row for each of n values, or a tuple of such vectors")
    return values.reshape(len(x), -1)


def _mean_of(name: str, function: Function, data: Floats) -> Floats:
    values = _columns(name, function, data.ravel())
    checks.finite(f"{name}(x)", values)
    return np.asarray(values.reshape(*data.shape, -1).mean(axis=-2))


def _standardised(gap: Floats, cov: Floats, n: int) -> Floats:
    if not np.isfinite(cov).all():
        raise ValueError("the moments have no finite variance under the null hypothesis")
    root = checks.covariance_factor("the null covariance of the moments", cov)
    if (root.diagonal() ** 2 < 1e-11 * cov.diagonal()).any():
        raise ValueError("the moments are linearly dependent, or nearly so; centre x or drop one")
    return np.asarray(math.sqrt(n) * np.linalg.solve(root, gap[..., None])[..., 0])


def _outer(rows: Floats) -> Floats:
    return rows[:, :, None] * rows[:, None]


def _against_law(data: Floats, null: Any, g: Function | None, mean: Data, cov: Data) -> Floats:
    law = None if mean is not None and cov is not None else as_law(null, "null")
    if g is None and law is not None and mean is None and cov is None:
        # About the centre of the law, where the first two powers are far from collinear.
        centre = law.expect(lambda t: t)
        g = lambda t: (t - centre, (t - centre) ** 2)  # noqa: E731
    elif g is None:
        raise TypeError("mean and cov are those of a function; give g")
    function, average = g, _mean_of("g", g, data)
    if mean is None and law is not None:
        mean = law.expect(lambda t: _columns("g", function, t))
    mean, size = np.atleast_1d(checks.floats("mean", mean)), average.shape[-1]
    if cov is None and law is not None:
        cov = law.expect(lambda t: _outer(_columns("g", function, t) - mean))
    cov = np.atleast_2d(checks.floats("cov", cov))
    if mean.shape != (size,) or cov.shape != (size, size):
        raise ValueError(f"g has {size} values, which mean and cov must match")
    return _standardised(average - mean, cov, data.shape[-1])


def _classical(data: Floats, model: Model) -> Floats:
    """Closed forms in central moments, which keep their digits however far the data lie from 0."""
    mean, deviation, skewness, kurtosis = described(data, shape=True)[..., None]
    with np.errstate(all="ignore"):
        if model == Normal():
            found = np.concatenate([skewness / math.sqrt(6), (kurtosis - 3) / math.sqrt(24)], -1)
        elif model == Poisson():
            found = (deviation * (deviation / mean) - 1) / math.sqrt(2)
        elif model == MODELS["exponential"]:
            found = ((deviation / mean) ** 2 - 1) / 2
        else:
            raise ValueError(f"the {model.name} model needs a restriction and its order")
    if np.isnan(found).any():
        warn("a sample is constant, so its test is NaN")
    return np.asarray(math.sqrt(data.shape[-1]) * found)


def _against_model(data: Floats, model: Model, restriction: Function, order: int) -> Floats:
    if data.ndim > 1:
        rows = [_against_model(row, model, restriction, order) for row in data]
        return np.array(rows)

    def powers(t: Floats) -> Floats:
        return np.vander(t, order + 1, increasing=True)[:, 1:]

    def h(moments: Floats) -> Floats:
        return np.atleast_1d(checks.floats("restriction", restriction(moments)))

    law = model(fitted_parameter(model, data))
    moments = np.atleast_1d(law.expect(powers))
    spread = np.sqrt(law.expect(lambda t: (powers(t) - moments) ** 2))
    jacobian = differences.smooth_jacobian(h, moments, spread / 100)
    cov = law.expect(lambda t: _outer((powers(t) - moments) @ jacobian.T), tolerance=1e-10)
    if np.abs(_standardised(h(moments), cov, 1)).max() > 1e-4:
        raise ValueError("restriction must vanish at the moments of every law of the model")
    return _standardised(h(powers(data).mean(axis=0)), cov, len(data))


def _scipy_name(null: Any) -> str:
    return str(null.name) if hasattr(null, "shapes") else ""


def moment_test(
    x: Data,
    null: Any = None,
    g: Function | None = None,
    *,
    mean: Data = None,
    cov: Data = None,
    restriction: Function | None = None,
    order: int | None = None,
    alternative: str = "two-sided",
    axis: int = -1,
    nan_policy: str = "raise",
) -> MomentTestResult:
    """The large-sample test that moments of the data agree with a law, or with a model.

    High moments converge slowly; `monte_carlo_test` can calibrate the statistic in small samples.

    Parameters
    ----------
    x : array_like
        Samples along `axis`.
    null
        A law: a frozen SciPy distribution, a `families.Law` or the probabilities of 0, 1, 2, ...
        Or a model, whose parameters are fitted. "normal" gives Jarque and Bera's test, and
        "poisson" and "exponential" the tests of dispersion; others need a `restriction`.
    g : callable, optional
        For a law, a function of n values that gives n rows, or a tuple of vectors. By default the
        first two powers.
    mean, cov : array_like, optional
        The null mean and covariance of g, which are otherwise integrated. With both, `null` is not
        needed.
    restriction : callable, optional
        For a model, a function of the first `order` raw moments that vanishes at all its laws.
    order : int, optional
    alternative : {"two-sided", "less", "greater"}
        For a single moment or restriction.
    axis : int
    nan_policy : {"raise", "omit"}

    Returns
    -------
    MomentTestResult

    Examples
    --------
    >>> u = [0.1, 0.2, 0.3, 0.4, 0.9]
    >>> print(es.hypotests.moment_test(u, scipy.stats.uniform()).statistic.round(6))
    0.9316
    """
    alternative = checks.option("alternative", alternative, ALTERNATIVES)
    data = samples("x", x, axis, nan_policy)
    if null is None and (mean is None or cov is None):
        raise TypeError("give null, or g with its mean and cov")
    if not (isinstance(null, str | Model) or hasattr(null, "shapes")):
        if restriction is not None:
            raise TypeError("a restriction is for a model; for one law, give g")
        return _result(_against_law(data, null, g, mean, cov), alternative)
    if g is not None or mean is not None or cov is not None:
        raise TypeError("g, mean and cov are for one law; for a model, give a restriction")
    model = as_model({"norm": "normal", "poisson": "poisson"}.get(_scipy_name(null), null), "null")
    model.check_sample(data.ravel())
    if restriction is None:
        return _result(_classical(data, model), alternative)
    return _result(
        _against_model(data, model, restriction, bounded_count("order", order, most=1000)),
        alternative,
    )


def _components(u: Floats, basis: str | Function, order: int) -> Floats:
    if callable(basis):
        return _mean_of("basis", basis, u) * math.sqrt(u.shape[-1])
    # Both bases follow a three-term recurrence, in a variable on [-1, 1].
    t = 2 * u - 1 if basis == "legendre" else np.cos(np.pi * u)
    before, current, sums = np.ones_like(t), t, []
    for j in range(1, order + 1):
        sums.append(current.sum(axis=-1) * math.sqrt(2 * j + 1 if basis == "legendre" else 2))
        if j < order:
            a, b = ((2 * j + 1) / (j + 1), j / (j + 1)) if basis == "legendre" else (2, 1)
            before, current = current, a * t * current - b * before
    return np.asarray(np.stack(sums, axis=-1) / math.sqrt(u.shape[-1]))


def smooth_test(
    x: Data,
    null: Any = None,
    order: int = 4,
    *,
    basis: str | Function = "legendre",
    method: str = "asymptotic",
    n_resamples: int = 9999,
    rng: Seed = None,
    axis: int = -1,
    nan_policy: str = "raise",
) -> MomentTestResult:
    """Neyman's smooth test of a continuous law.

    The Legendre components point in turn to location, scale, skewness and tails. Neither the law
    nor `order` may be chosen from the data; for fitted parameters see `goodness_of_fit`.

    Parameters
    ----------
    x : array_like
        Samples along `axis`.
    null : distribution or callable, optional
        A frozen SciPy distribution or a distribution function. By default the uniform on [0, 1].
    order : int
        The number of components.
    basis : {"legendre", "cosine"} or callable
        A function of n values in [0, 1] gives n rows of orthonormal functions of mean 0.
    method : {"asymptotic", "simulation"}
        The chi-square law, or the law at this n from `n_resamples` uniform samples.
    n_resamples : int
    rng : optional
    axis : int
    nan_policy : {"raise", "omit"}

    Returns
    -------
    MomentTestResult

    Examples
    --------
    >>> es.hypotests.smooth_test([0.1, 0.2, 0.3, 0.4, 0.9]).components.round(4)
    array([-0.9295,  0.26  ,  1.2779, -1.0129])
    """
    simulate = checks.option("method", method, ("asymptotic", "simulation")) == "simulation"
    basis = basis if callable(basis) else checks.option("basis", basis, ("legendre", "cosine"))
    order, u = bounded_count("order", order, most=1000), samples("x", x, axis, nan_policy)
    if null is not None:
        if isinstance(null, str | Model) or not callable(getattr(null, "cdf", null)):
            raise TypeError(f"null must be one law, such as scipy.stats.norm(0, 1), not {null!r}")
        if hasattr(null, "cdf") and as_law(null, "null").discrete:
            raise ValueError("the smooth test needs a continuous law; see chi_square_test")
        shape, u = u.shape, checks.floats("null", getattr(null, "cdf", null)(u))
        if u.shape != shape:
            raise ValueError("null must give a probability for each entry of an array")
    checks.require(
        (u >= 0) & (u <= 1), "x" if null is None else "null(x)", u, "it must lie in [0, 1]"
    )
    result, n = _result(_components(u, basis, order)), u.shape[-1]
    if not simulate:
        return result

    def statistic(size: int, generator: np.random.Generator) -> Values:
        return (_components(generator.random((size, n)), basis, order) ** 2).sum(axis=-1)

    size = checks.count("n_resamples", n_resamples)
    draws = np.sort(simulated(statistic, n, size, streams.draw_key(rng)))
    pvalue = (1 + size - draws.searchsorted(result.statistic)) / (1 + size)
    return MomentTestResult(result.statistic, pvalue, result.df, result.components)
