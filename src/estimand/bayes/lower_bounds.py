"""Lower bounds on the squared error of every estimator, biased or not."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy.optimize import minimize

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.bayes.priors import prior_information, quadrature
from estimand.bounds.information import InformationBound, _bound
from estimand.estimation.result import invert
from estimand.families import ExponentialFamily, as_model
from estimand.families.numerical import as_bounds, is_model
from estimand.families.samples import positive


def _mean_information(information: Any, n: float) -> Callable[[Any], Floats]:
    """From a prior to the sample's information, averaged over it."""
    size = float(positive("n", n))
    if (
        isinstance(information, str)
        or hasattr(information, "logpdf")
        or hasattr(information, "rvs")
    ):
        model = as_model(information)
        each = model.fisher_information
    elif is_model(information):
        matrix = np.atleast_2d(checks.floats("information", information))
        checks.symmetric("information", matrix)
        return lambda prior: size * matrix
    else:
        model, each = None, information

    def average(prior: Any) -> Floats:
        points, weights = quadrature(prior)
        if isinstance(model, ExponentialFamily):
            values = each(points)
        else:
            # The outermost nodes weigh nothing, and can be too extreme for a numerical derivative.
            kept = weights > (1e-12 if model and not model.has_closed_mle else 0)
            weights, values = weights[kept], [each(point) for point in points[kept]]
        return np.atleast_2d(size * np.tensordot(weights, np.asarray(values, dtype=float), 1))

    return average


def _inverse_of(total: Floats) -> InformationBound:
    # A coordinate about which the information is infinite has the bound 0.
    known, bound = np.isposinf(np.diag(total)), np.zeros(total.shape)
    if not known.all():
        bound[np.ix_(~known, ~known)] = invert(total[np.ix_(~known, ~known)], 1e-15)
    if np.isnan(bound).any():
        raise ValueError("the information must be positive semidefinite wherever the prior lives")
    return _bound(bound)


def van_trees(information: Any, prior: Any, n: float = 1) -> InformationBound:
    """The Bayesian Cramér-Rao bound on any estimator's squared error, averaged over a prior.

    Parameters
    ----------
    information : Model, str, SciPy distribution, callable or array_like
        A regular model, or the Fisher information of one observation: a function of the parameter,
        or a constant number or matrix.
    prior : SciPy distribution, prior of `es.bayes`, or a list of independent ones
        See `prior_information`. Where that is infinite, the bound is 0.
    n : float

    Returns
    -------
    InformationBound

    Examples
    --------
    >>> print(round(1 / es.bayes.van_trees("bernoulli", scipy.stats.beta(3, 3), 10).risk, 9))
    90.0
    """
    own, sample = np.atleast_2d(prior_information(prior)), _mean_information(information, n)(prior)
    if own.shape != sample.shape:
        raise ValueError(
            f"the prior has {len(own)} parameters, but the information has {len(sample)}"
        )
    return _inverse_of(own + sample)


def minimax_lower_bound(information: Any, bounds: Data, n: float = 1) -> InformationBound:
    """A bound on every estimator's worst squared error over an interval or a box.

    It is `van_trees` for the squared cosine prior, which has the least information there. For one
    parameter it is maximised over subintervals.

    Parameters
    ----------
    information, n
        As for `van_trees`.
    bounds : (low, high) or a sequence of them

    Returns
    -------
    InformationBound

    Examples
    --------
    >>> print(round(es.bayes.minimax_lower_bound(1, (-1, 1)).risk, 8))
    0.09199967
    """
    box, average = np.array(as_bounds(bounds)), _mean_information(information, n)
    checks.require(np.isfinite(box), "bounds", box, "it must be finite")

    def total(ends: Floats) -> Floats:
        scales = np.diff(ends)[:, 0] / (2 * np.pi)
        priors = [stats.cosine(*pair) for pair in zip(ends.mean(axis=1), scales, strict=True)]
        sample = average(priors if len(priors) > 1 else priors[0])
        if len(sample) != len(ends):
            raise ValueError(
                f"bounds is for {len(ends)} parameters, the information for {len(sample)}"
            )
        return np.asarray(sample + np.diag(scales**-2))

    best = total(box)
    if len(box) == 1:

        def of_part(shares: Floats) -> float:
            """`shares` are the log of the relative width, and the place in the room left."""
            width = np.exp(shares[0])
            start = shares[1] * (1 - width)
            ends = box[0, 0] + np.ptp(box) * np.array([[start, start + width]])
            return float(np.log(total(ends)[0, 0]))

        trials = [np.array([w, place]) for w in (-0.2, -1, -3) for place in (0, 0.5, 1)]
        limits = [(-25, 0), (0, 1)]
        found = minimize(of_part, min(trials, key=of_part), bounds=limits, tol=1e-6)
        best = np.minimum(best, np.exp(found.fun))
    return _inverse_of(best)
