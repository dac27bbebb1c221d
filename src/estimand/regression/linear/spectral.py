"""A linear model in its spectral form, where every kind of shrinkage is a filter."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Floats
from estimand.regression.linear.filtering import Filtered, apply_filter, apply_parameters
from estimand.regression.linear.filters import Filter, Given, Tikhonov, as_filter
from estimand.regression.linear.problem import Problem
from estimand.regression.linear.risk import CRITERIA, Risk, Truth, along
from estimand.regression.linear.shrinkage_fit import ShrinkageFit


class Oracle(NamedTuple):
    """The filter of least risk, which only someone who knows the truth can choose.

    Attributes
    ----------
    risk : float
    parameter : float
        NaN where the weights were unrestricted.
    weights : ndarray

    Examples
    --------
    >>> es.regression.sequence_model(eigenvalues=[1, 1], sigma=1).oracle(truth=[3, 1]).weights
    array([0.9, 0.5])
    """

    risk: float
    parameter: float
    weights: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum:
    """One factorisation for any number of filters; see `spectrum` and `inverse_problem`.

    Along the j-th of the `directions` the coefficient is u, and the data are
    ``z = eigenvalue * u + sqrt(eigenvalue) * noise``. A filter estimates u by
    ``weight * z / eigenvalue``. The intercept and any other unpenalised part are never shrunk.

    Attributes
    ----------
    sigma : float or None
        The scale of the errors, if it was given.
    batch_shape : tuple of int
        The leading axes of the response.

    Examples
    --------
    >>> es.regression.spectrum(range(6), [1, 3, 2, 5, 4, 6]).eigenvalues.round(9)
    array([17.5])
    """

    sigma: float | None
    batch_shape: tuple[int, ...]
    _problem: Problem
    _has_response: bool
    _has_offset: bool = False
    _is_inverse: bool = False

    @property
    def eigenvalues(self) -> Floats:
        """Those of X'X against the penalty, decreasing, less any that are rounding error."""
        return self._problem.factors.eigenvalues.copy()

    @property
    def directions(self) -> Floats:
        """A column of coefficients for each eigenvalue, of unit penalty."""
        return self._problem.directions[self._problem.factors.n_free :].T * np.sqrt(
            self.eigenvalues
        )

    @property
    def z(self) -> Floats:
        """The response times X times each direction."""
        factors = self._with_response().factors
        values = factors.scores[:, factors.n_free :] * np.sqrt(factors.eigenvalues)
        return np.asarray(values.reshape(*self.batch_shape, len(factors.eigenvalues)))

    def _with_response(self) -> Problem:
        if not self._has_response:
            raise ValueError("this needs a response, and the spectrum was made without one")
        return self._problem

    def _result(self, criterion: str | None, filtered: Filtered) -> ShrinkageFit:
        return ShrinkageFit(criterion, self.batch_shape, [filtered], self.sigma, self._has_offset)

    def fit(self, filter: Filter | Data = None, criterion: str | None = None) -> ShrinkageFit:
        """Apply a filter, and choose its parameter if it has none or a grid of them.

        Parameters
        ----------
        filter : Tikhonov, Cutoff, Taper, Filter or array_like, optional
            An array holds a weight for each eigenvalue, or rows of them. The default shrinks
            nothing, and so is least squares.
        criterion : {"loo", "gcv", "prediction_risk", "estimation_risk", "guarded"}, optional
            The mean squared leave-one-out error, its generalized form, or an unbiased estimate of
            a `risk`. Where the eigenvalues fall fast all of these now and then shrink far too
            little, "estimation_risk" most of all. "guarded" is "prediction_risk" with twice the
            charge for each effective dimension, among the fits with at most four times the variance
            of the Tikhonov fit that it chooses. It is the default for an `inverse_problem`.
            Elsewhere the default is "prediction_risk" if sigma is known, and otherwise "gcv".

        Returns
        -------
        ShrinkageFit
        """
        default = "gcv" if self.sigma is None else "prediction_risk"
        default, filter = "guarded" if self._is_inverse else default, as_filter(filter)
        criterion = checks.option(
            "criterion", default if criterion is None else criterion, CRITERIA
        )
        filtered = apply_filter(self._with_response(), filter, criterion, self.sigma)
        return self._result(None if filter.is_fixed else criterion, filtered)

    def fit_within(self, radius: float) -> ShrinkageFit:
        """Least squares on a ball, ``coef @ penalty @ coef <= radius ** 2``, such as Sobolev's.

        The fit's `lam` is the Lagrange multiplier, and is 0 if least squares lies in the ball.
        """
        if not 0 < (radius := checks.number("radius", radius)) < np.inf:
            raise ValueError(f"radius must be finite and positive, not {radius}")
        problem, eigenvalues, z = self._with_response(), self.eigenvalues, self.z / radius
        z = z.reshape(len(problem.shift), -1)
        lam = np.maximum(np.abs(z) - eigenvalues, 0).max(axis=1, initial=0)
        # The reciprocal of the norm is concave in lam, so Newton's method rises to the root.
        for _ in range(200):
            totals = eigenvalues + lam[:, None]
            squares = (z / totals) ** 2
            norms = squares.sum(axis=1)
            if not (outside := norms > 1 + 1e-14).any():
                break
            slopes = (squares / totals).sum(axis=1)
            lam[outside] += (norms * (np.sqrt(norms) - 1))[outside] / slopes[outside]
        return self._result(None, apply_parameters(problem, Tikhonov(), lam))

    def _known_sigma(self, sigma: float | None) -> float:
        sigma = self.sigma if sigma is None else checks.number("sigma", sigma)
        if sigma is None or not 0 < sigma < np.inf:
            raise ValueError(f"the risk needs a positive, finite sigma, not {sigma}")
        return sigma

    def _risk(self, filter: Filter, grid: Floats, truth: Truth, sigma: float, loss: str) -> Risk:
        parts = along(
            self._problem, filter, grid.ravel(), partial(truth.parts, sigma=sigma, loss=loss)
        )
        bias, variance = parts.reshape(2, *grid.shape)
        return Risk(bias + variance, bias, variance)

    def _grid(self, filter: Filter, fine: bool) -> Floats:
        given = filter.parameters
        return filter.default_grid(self.eigenvalues, fine) if given is None else given

    def risk(
        self,
        filter: Filter | Data = None,
        truth: Data = None,
        *,
        mean: Data = None,
        loss: str = "estimation",
        sigma: float | None = None,
    ) -> Risk:
        """The exact risk of a filter at each of its parameters. It needs no response.

        Parameters
        ----------
        filter
            As for `fit`.
        truth : array_like, optional
            The true coefficients.
        mean : array_like, optional
            The true mean of the response, where that is not X times `truth`: under a wrong model,
            or an operator that is only approximate.
        loss : {"estimation", "prediction"}
            The squared distance of `coef` from `truth`, or the weighted one of the fitted values
            from the mean.
        sigma : float, optional
            By default the spectrum's.

        Returns
        -------
        Risk
        """
        filter, known = as_filter(filter), Truth(self._problem, truth, mean)
        return self._risk(filter, self._grid(filter, False), known, self._known_sigma(sigma), loss)

    def oracle(
        self,
        filter: Filter | Data = None,
        truth: Data = None,
        *,
        mean: Data = None,
        loss: str = "estimation",
        sigma: float | None = None,
    ) -> Oracle:
        """The least `risk` over a filter's grid or, without a filter, over all weights.

        Returns
        -------
        Oracle
        """
        known, sigma = Truth(self._problem, truth, mean), self._known_sigma(sigma)
        family = Given(known.best_weights(sigma, loss)) if filter is None else as_filter(filter)
        grid = self._grid(family, True).ravel()
        risks = self._risk(family, grid, known, sigma, loss).total
        best = grid[[risks.argmin()]]
        weights = family.weights(best[:, None], self.eigenvalues)[0]
        return Oracle(float(risks.min()), np.nan if filter is None else best.item(), weights)

    def __repr__(self) -> str:
        size = self._problem.presentation.size
        return f"Spectrum({len(self.eigenvalues)} eigenvalues, {size} coefficients)"
