"""Regression: least squares, generalized linear models, and robust and nonlinear fits."""

from estimand.regression.base_fit import RegressionFit
from estimand.regression.estimate import Status
from estimand.regression.estimating_equations import GEEFit, gee
from estimand.regression.features import polynomial_features
from estimand.regression.fit import GLMFit
from estimand.regression.generalized import glm
from estimand.regression.hypotheses import Contrast, Ellipsoid, LinearTest
from estimand.regression.least_squares import LinearFit, lm
from estimand.regression.losses import Bisquare, Cauchy, Huber, Loss
from estimand.regression.nonlinear import nonlinear_glm, nonlinear_least_squares
from estimand.regression.nonlinear_fit import NonlinearFit
from estimand.regression.quantile import QuantileFit, quantile_regression
from estimand.regression.robust import RobustFit, robust_regression

__all__ = [
    "Bisquare",
    "Cauchy",
    "Contrast",
    "Ellipsoid",
    "GEEFit",
    "GLMFit",
    "Huber",
    "LinearFit",
    "LinearTest",
    "Loss",
    "NonlinearFit",
    "QuantileFit",
    "RegressionFit",
    "RobustFit",
    "Status",
    "gee",
    "glm",
    "lm",
    "nonlinear_glm",
    "nonlinear_least_squares",
    "polynomial_features",
    "quantile_regression",
    "robust_regression",
]
