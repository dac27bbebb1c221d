"""Maximum likelihood for the negative binomial theta, in turn with the coefficients.

The two are orthogonal, so few turns are needed.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, polygamma

from estimand._core.typing import Floats
from estimand.families import NegativeBinomial
from estimand.regression.estimate import Status
from estimand.regression.irls import Model
from estimand.regression.solving import Solution, solve

_TURNS = 200


class ThetaLikelihood:
    """The likelihood of theta at given means, which are those of the `rows` that have weight."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        self.rows = weights > 0
        self.y, self.weights = y[self.rows], weights[self.rows]
        self.values, places = np.unique(self.y, return_inverse=True)
        self.mass = np.bincount(places, self.weights)

    def score(self, theta: float, means: Floats) -> float:
        by_value = self.mass @ (digamma(self.values + theta) - digamma(theta))
        by_row = (means - self.y) / (theta + means) - np.log1p(means / theta)
        return float(by_value + self.weights @ by_row)

    def standard_error(self, theta: float, means: Floats) -> float:
        by_value = self.mass @ (polygamma(1, theta) - polygamma(1, self.values + theta))
        by_row = (means - self.y) / (theta + means) ** 2 - means / theta / (theta + means)
        information = by_value + self.weights @ by_row
        return float(information**-0.5) if information > 0 else np.nan

    def maximiser(self, means: Floats, guess: float) -> float:
        """Infinite if the data vary no more than Poisson counts would."""
        excess = self.weights @ ((self.y - means) ** 2 - self.y)
        step = 0.01
        if np.isinf(guess):
            if not excess > 0:
                return np.inf
            guess, step = float(self.weights @ means**2 / excess), 0.3
        near = np.log(guess)
        sign = np.sign(self.score(guess, means))
        while sign * self.score(np.exp(far := near + sign * step), means) > 0:
            near, step = far, 4 * step
            if far > np.log(1e8 * (1 + means.max())):
                return np.inf
        return float(
            np.exp(brentq(lambda log: self.score(np.exp(log), means), near, far, xtol=1e-11))
        )


def solve_with_theta(model: Model) -> tuple[Solution, Floats]:
    """The solution for a single model, and theta with its standard error."""
    likelihood, theta = ThetaLikelihood(model.data.y[0], model.data.total_weights()), np.inf
    solution = solve(replace(model, family=NegativeBinomial(theta)))
    for _ in range(_TURNS):
        estimate = solution.estimates[0]
        if estimate.status == Status.FAILED:
            return solution, np.full(2, np.nan)
        means = solution.fitted[0, likelihood.rows]
        previous, theta = theta, likelihood.maximiser(means, theta)
        if theta == previous == np.inf:
            return solution, np.array([np.inf, np.nan])
        # The score for a huge theta is mostly rounding error, and the fit is then Poisson's anyway.
        if abs(np.log(theta / previous or 1e-300)) < 1e-9 * max(1, theta / 1e3) ** 2 < np.inf:
            return solution, np.array([previous, likelihood.standard_error(previous, means)])
        start = None if solution.estimates.special else solution.estimates.coefs[0]
        solution = solve(replace(model, family=NegativeBinomial(theta)), start)
    solution.estimates.special[0] = solution.estimates[0].failed("theta did not settle")
    return solution, np.full(2, np.nan)
