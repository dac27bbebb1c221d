"""Generalized linear models."""

from typing import Any, TypeVar

import numpy as np

from estimand._core.errors import warn
from estimand._core.typing import Data, Floats
from estimand.families import Family, Link, NegativeBinomial, as_family, as_link
from estimand.regression._irls import TOTALS
from estimand.regression.base_fit import common_fields
from estimand.regression.data import prepare
from estimand.regression.fit import GLMFit
from estimand.regression.irls import Model
from estimand.regression.negative_binomial import solve_with_theta
from estimand.regression.penalties import penalty_matrix
from estimand.regression.rescue import Rescued
from estimand.regression.solving import Solution, solve, solve_each

Fit = TypeVar("Fit", bound=GLMFit)


def glm(
    X: Data,
    y: Data = None,
    *,
    data: Data = None,
    family: Family | str,
    link: Link | str | None = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    intercept: bool = True,
    penalty: Data = None,
    firth: bool = False,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> GLMFit:
    """Fit a generalized linear model by maximum likelihood.

    Parameters
    ----------
    X : array_like, data frame, sparse matrix or str
        The predictors, ``(..., n, p)``, without a column for the intercept; a vector is one
        column. Categorical and string columns become factors, with the first level as reference.
        A string is a formula such as ``"claims ~ age + region"``.
    y : array_like
        The responses, ``(..., n)``. Leading axes of all arguments broadcast to a batch of fits.
    data : data frame or dict, optional
        The columns of a formula. `weights`, `frequencies` and `offset` may then name columns too.
    family : str or Family
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasipoisson",
        "quasibinomial", "negative_binomial" (theta is then estimated), or an object from
        `estimand.families`.
    link : str or Link, optional
        "identity", "log", "logit", "probit", "cloglog", "inverse", "inverse_squared", "sqrt", or
        an object. The default is R's for the family.
    weights : array_like, optional
        Precisions: the variance is ``dispersion * variance(mean) / weights``. For binomial
        proportions, the numbers of trials.
    frequencies : array_like, optional
        How often each row occurs.
    offset : array_like, optional
        A known term of the linear predictor, such as the logarithm of an exposure.
    intercept : bool
        Whether to fit an intercept.
    penalty : float or array_like, optional
        A number, a diagonal or a matrix P over the coefficients other than the intercept. The fit
        then minimises ``deviance + b @ P @ b``.
    firth : bool
        Multiply the likelihood by Jeffreys's prior. That keeps estimates finite under separation,
        and under a canonical link removes their leading bias.
    nan_policy : {"raise", "omit"}
        Whether a missing value is an error or drops its row.
    workers : int, optional
        The number of threads; by default all.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    GLMFit
        Where no finite estimate exists it warns, and those coefficients are infinite or NaN.

    Raises
    ------
    ConvergenceError
        If a single fit fails. In a batch that fit gets NaN and the status "failed".

    Examples
    --------
    >>> fit = es.glm([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6], family="poisson")
    >>> fit.coef.round(4), fit.se.round(4)
    (array([0.4941, 0.2637]), array([0.4914, 0.136 ]))
    """
    family = as_family(family)
    link = as_link(family.default_link if link is None else link)
    estimates_theta = isinstance(family, NegativeBinomial) and family.theta is None
    if firth and (family.estimates_dispersion or estimates_theta):
        raise ValueError(f"firth=True needs a family without further parameters, not {family.name}")
    given = prepare(
        X,
        y,
        frame=data,
        weights=weights,
        frequencies=frequencies,
        offset=offset,
        intercept=intercept,
        family=family,
        nan_policy=nan_policy,
        workers=workers,
        may_stream=True,
    )
    matrix = None if penalty is None else penalty_matrix(penalty, given)
    model = Model(given, family, link, matrix, progress)
    if firth:
        if matrix is not None:
            raise ValueError("give a penalty or firth=True, not both")
        return announced(GLMFit, model, solve(model, firth=True), firth=True)
    if estimates_theta:
        return _with_theta(model)
    return announced(GLMFit, model, solve(model))


def _with_theta(model: Model) -> GLMFit:
    found: list[Floats] = []

    def single(one: Model) -> Rescued:
        solution, theta = solve_with_theta(one)
        found.append(theta)
        return Rescued(solution.estimates[0], solution.fitted[0], solution.totals[0])

    solution = solve_each(model, single, TOTALS)
    thetas = np.reshape(found, (-1, 2))
    fit = announced(GLMFit, model, solution, _thetas=thetas)
    if np.isinf(thetas[:, 0]).any():
        warn(
            "the counts vary no more than Poisson's, so theta is infinite and the fit is Poisson's"
        )
    return fit if fit.batch_shape else fit._pick(0)


def announced(kind: type[Fit], model: Model, solution: Solution, **extras: Any) -> Fit:
    """Wrap a solution, with the warning or error that it deserves."""
    fit = kind(*common_fields(model, solution), model.family, _penalty=model.penalty, **extras)
    if fit._free_dispersion and np.count_nonzero(fit._residual_dfs <= 0):
        warn("no degrees of freedom are left for the dispersion, so standard errors are NaN")
    return fit
