"""Generalized linear models."""

import numpy as np

from estimand._core.errors import warn
from estimand._core.typing import Data
from estimand.families import Family, Link, as_family, as_link
from estimand.regression.data import prepare
from estimand.regression.fit import GLMFit
from estimand.regression.irls import Model
from estimand.regression.solving import announce, solve


def glm(
    X: Data,
    y: Data = None,
    *,
    family: Family | str,
    link: Link | str | None = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    intercept: bool = True,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> GLMFit:
    """Fit a generalized linear model by maximum likelihood.

    Parameters
    ----------
    X : array_like, data frame or sparse matrix
        The predictors, ``(..., n, p)``, without a column for the intercept; a vector is one
        column. Categorical and string columns become factors, with the first level as reference.
    y : array_like
        The responses, ``(..., n)``. Leading axes of all arguments broadcast to a batch of fits.
    family : str or Family
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasipoisson",
        "quasibinomial", or an object from `estimand.families`.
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
    data = prepare(
        X,
        y,
        weights=weights,
        frequencies=frequencies,
        offset=offset,
        intercept=intercept,
        family=family,
        nan_policy=nan_policy,
        workers=workers,
    )
    model = Model(data, family, link, None, progress)
    estimates, fitted, totals = solve(model)
    if estimates.special:
        announce(estimates, data.encoding, data.batch_shape)
    fit = GLMFit(
        family,
        link,
        data.batch_shape,
        data.encoding,
        estimates,
        totals,
        None,
        offset is not None,
        model,
        fitted,
    )
    if family.estimates_dispersion and np.any(fit.df_resid <= 0):
        warn("no degrees of freedom are left for the dispersion, so standard errors are NaN")
    return fit
