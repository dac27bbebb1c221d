"""Ridge regression, and the ways to make a spectrum."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator

from estimand._core import checks
from estimand._core.errors import ConvergenceError, warn
from estimand._core.typing import Data
from estimand.families.samples import positive
from estimand.regression.data import RegressionData
from estimand.regression.linear.filtering import Filtered, apply_filter
from estimand.regression.linear.filters import Tikhonov
from estimand.regression.linear.matrix_free import ByProducts, Diagonal
from estimand.regression.linear.problem import Problem
from estimand.regression.linear.risk import CRITERIA
from estimand.regression.linear.rows import Rows, read, require_moderate, shares_design
from estimand.regression.linear.shrinkage_fit import ShrinkageFit
from estimand.regression.linear.spectral import Spectrum
from estimand.regression.linear.subspaces import on_basis
from estimand.regression.losses import checked_scale


def ridge(
    X: Data,
    y: Data = None,
    lam: Data = None,
    criterion: str = "loo",
    *,
    penalty: Data = 1,
    data: Data = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    covariance: Data = None,
    sigma: float | None = None,
    intercept: bool = True,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> ShrinkageFit:
    """Ridge regression: minimise ``RSS + lam * b @ penalty @ b``, with the intercept left free.

    One factorisation serves a whole grid of penalties. There may be more columns than rows. The
    columns are not standardised; a penalty equal to their variances does that.

    Parameters
    ----------
    X, y, data, weights, frequencies, offset, covariance, intercept, nan_policy, workers, progress
        As for `lm`. Responses that share a design also share its factorisation. With one `lam`
        and a diagonal penalty X may be a SciPy LinearOperator; the fit then has `coef` and
        `predict`, but nothing that needs the spectrum.
    lam : float or array_like, optional
        A number, or a grid from which each response gets its best; by default a wide, fine grid.
    criterion : {"loo", "gcv", "prediction_risk", "estimation_risk", "guarded"}
        The exact leave-one-out error, or as for `Spectrum.fit`.
    penalty : float or array_like
        A positive semidefinite matrix, or its diagonal, for all coefficients but the intercept.
    sigma : float, optional
        A known scale of the errors.

    Returns
    -------
    ShrinkageFit

    Examples
    --------
    >>> fit = es.ridge([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6], [0.1, 1, 10])
    >>> fit.lam, round(fit.edf, 3), fit.coef.round(3)
    (0.1, 1.994, array([1.298, 0.881]))
    """
    filter, criterion = Tikhonov(lam), checks.option("criterion", criterion, CRITERIA)
    sigma = checked_scale("sigma", sigma)
    if y is None and not isinstance(X, str):
        raise TypeError("give either X and y, or a formula and data=")
    vectors = {"weights": weights, "frequencies": frequencies, "offset": offset}
    operator = X if isinstance(X, LinearOperator) else None
    if operator is not None:
        if not filter.is_fixed or covariance is not None:
            raise ValueError(
                "a LinearOperator takes one lam, and no covariance; "
                "es.regression.inverse_problem tunes it in a basis"
            )
        X = np.empty((operator.shape[0], 0))
    options = {"intercept": intercept or operator is not None, "nan_policy": nan_policy}
    given = read(X, y, data, **vectors, **options, workers=workers)

    def fit(group: RegressionData) -> Filtered:
        problem = (
            Problem(Rows(group, covariance, progress=progress), penalty)
            if operator is None
            else ByProducts(operator, Rows(group, centred=False), penalty, bool(intercept))
        )
        return apply_filter(problem, filter, criterion, sigma)

    parts: list[Filtered | str] = [fit(given)] if shares_design(given) else _each(fit, given)
    chosen_by = None if filter.is_fixed else criterion
    return ShrinkageFit(chosen_by, given.batch_shape, parts, sigma, given.offset is not None)


def _each(fit: Callable[[RegressionData], Filtered], data: RegressionData) -> list[Filtered | str]:
    """The fit of each design, or why it failed. An error that all of them share is raised."""
    data.predictors.require_finite()
    parts: list[Filtered | str] = []
    for index in range(len(data.sources)):
        try:
            parts.append(fit(data.pick(index)))
        except (ValueError, ConvergenceError) as error:
            parts.append(str(error))
    failed = [index for index, part in enumerate(parts) if isinstance(part, str)]
    if len(failed) == len(parts):
        raise ValueError(parts[0])
    if failed:
        place = ", ".join(map(str, np.unravel_index(failed[0], data.batch_shape)))
        warn(
            f"{len(failed)} of {len(parts)} fits failed (see `status`); "
            f"in fit [{place}], {parts[failed[0]]}"
        )
    return parts


def _one_design(data: RegressionData, covariance: Data, progress: bool) -> Rows:
    if not shares_design(data):
        raise ValueError("a spectrum has one design and one set of weights; only y may be a batch")
    return Rows(data, covariance, progress=progress)


def _factorised(problem: Problem, sigma: float | None, has_response: bool) -> Spectrum:
    data, _ = problem.held_rows().data, problem.factors
    return Spectrum(sigma, data.batch_shape, problem, has_response, data.offset is not None)


def spectrum(
    X: Data,
    y: Data = None,
    *,
    penalty: Data = 1,
    data: Data = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    covariance: Data = None,
    sigma: float | None = None,
    intercept: bool = True,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> Spectrum:
    """The spectral form of a regression, for fits, risks and oracles under any filter.

    The arguments are those of `ridge`. Risks need no `y`.

    Returns
    -------
    Spectrum

    Examples
    --------
    >>> X = np.vander(np.arange(6), 2, increasing=True)
    >>> form = es.regression.spectrum(X, [1, 3, 2, 5, 4, 6], intercept=False, sigma=1)
    >>> print(form.risk(es.regression.Tikhonov(1), truth=[1, 1]).total.round(4))
    0.3095
    >>> round(form.fit_within(1).lam, 4)
    12.4739
    """
    if isinstance(X, LinearOperator):
        raise TypeError("X is a LinearOperator; inverse_problem and ridge take those")
    sigma = checked_scale("sigma", sigma)
    vectors = {"weights": weights, "frequencies": frequencies, "offset": offset}
    given = read(X, y, data, **vectors, intercept=intercept, nan_policy=nan_policy, workers=workers)
    problem = Problem(_one_design(given, covariance, progress), penalty)
    return _factorised(problem, sigma, y is not None or isinstance(X, str))


def inverse_problem(
    operator: Data,
    y: Data = None,
    *,
    basis: Data = None,
    rank: int | None = None,
    penalty: Data = 1,
    weights: Data = None,
    covariance: Data = None,
    sigma: float | None = None,
    nan_policy: str = "raise",
    workers: int | None = None,
    progress: bool = True,
) -> Spectrum:
    """The spectral form of ``y = operator @ signal + noise``. The signal is a fit's `coef`.

    Parameters
    ----------
    operator : array_like, sparse matrix, LinearOperator or callable
        The last two need `basis` or `rank`, and only their products are used; a callable, from a
        signal to its image, needs `basis`.
    y : array_like, optional
        Leading axes hold several images.
    basis : array_like, optional
        Seek the signal in the span of these columns. Without a filter that is Galerkin's method.
    rank : int, optional
        Seek it in the span of this many leading singular vectors, found by Lanczos's method.
    penalty : float or array_like
        On the signal, or with `basis` on its coefficients.
    weights, covariance, sigma, nan_policy, workers, progress
        As for `lm`.

    Returns
    -------
    Spectrum

    Examples
    --------
    >>> integrate = np.tri(50) / 50
    >>> problem = es.regression.inverse_problem(integrate, sigma=0.01)
    >>> problem.oracle(es.regression.Cutoff(), truth=np.linspace(1, 0, 50) ** 2).parameter
    4.0
    """
    sigma, design, columns = checked_scale("sigma", sigma), operator, None
    if basis is not None and rank is not None:
        raise TypeError("give either basis or rank, not both")
    if basis is not None or rank is not None:
        if rank is not None and np.ndim(penalty):
            raise ValueError("with rank, penalty must be a number; otherwise give a basis")
        operator, columns, design = on_basis(operator, basis, rank)
    elif callable(operator):
        raise TypeError(
            "an operator that is known by its products needs basis= or rank=; "
            "es.ridge solves for one penalty without either"
        )
    options = {"weights": weights, "nan_policy": nan_policy, "workers": workers}
    given = read(design, y, None, intercept=False, **options)
    problem = Problem(_one_design(given, covariance, progress), penalty, columns)
    problem.operator = None if columns is None else operator
    return replace(_factorised(problem, sigma, y is not None), _is_inverse=True)


def sequence_model(
    z: Data = None, eigenvalues: Data = 1, *, sigma: float | None = None
) -> Spectrum:
    """A model that is diagonal already: ``z = eigenvalues * coef + sqrt(eigenvalues) * noise``.

    With unit eigenvalues z holds the coefficients of the data in an orthonormal basis, such as
    Fourier's. The entries keep their order, and no matrix is formed.

    Parameters
    ----------
    z : array_like, optional
        Leading axes hold several sequences. Without it, `eigenvalues` gives the length.
    eigenvalues : float or array_like
    sigma : float, optional

    Returns
    -------
    Spectrum

    Examples
    --------
    >>> model = es.regression.sequence_model(eigenvalues=np.ones(50), sigma=0.15)
    >>> best = model.oracle(es.regression.Cutoff(), truth=1 / np.arange(1, 51))
    >>> best.parameter, round(best.risk, 4)
    (6.0, 0.2687)
    """
    sizes = positive("eigenvalues", eigenvalues)
    values = np.zeros(sizes.shape) if z is None else checks.floats("z", z)
    checks.finite("z", values)
    if not values.ndim or not values.size or sizes.shape not in ((), values.shape[-1:]):
        raise ValueError(
            f"z, of shape {values.shape}, must be a sequence with one entry for each of the "
            f"eigenvalues, of shape {sizes.shape}"
        )
    scores = values.reshape(-1, values.shape[-1]) / np.sqrt(sizes)
    require_moderate("z", scores)
    problem = Diagonal(scores, np.full(values.shape[-1], sizes))
    return Spectrum(checked_scale("sigma", sigma), values.shape[:-1], problem, z is not None)
