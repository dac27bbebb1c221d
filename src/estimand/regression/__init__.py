"""Regression: least squares, generalized linear models, and robust and nonlinear fits."""

from estimand.regression.base_fit import RegressionFit
from estimand.regression.estimate import Status
from estimand.regression.features import polynomial_features
from estimand.regression.fit import GLMFit
from estimand.regression.generalized import glm
from estimand.regression.hypotheses import Contrast, Ellipsoid, LinearTest
from estimand.regression.least_squares import LinearFit, lm

__all__ = [
    "Contrast",
    "Ellipsoid",
    "GLMFit",
    "LinearFit",
    "LinearTest",
    "RegressionFit",
    "Status",
    "glm",
    "lm",
    "polynomial_features",
]
