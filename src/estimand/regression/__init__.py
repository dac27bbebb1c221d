"""Regression: least squares, generalized linear models, and robust and nonlinear fits."""

from estimand.regression.base_fit import RegressionFit
from estimand.regression.estimate import Status
from estimand.regression.estimating_equations import GEEFit, gee
from estimand.regression.features import polynomial_features
from estimand.regression.fit import GLMFit
from estimand.regression.generalized import glm
from estimand.regression.hypotheses import Contrast, Ellipsoid, LinearTest
from estimand.regression.least_squares import LinearFit, lm
from estimand.regression.linear.filters import Cutoff, Filter, Taper, Tikhonov
from estimand.regression.linear.likelihood import QuadraticLikelihood, quadratic_likelihood
from estimand.regression.linear.nuisance import LinearEstimate, PartitionedModel, partitioned
from estimand.regression.linear.risk import Risk
from estimand.regression.linear.sets import ConfidenceSet
from estimand.regression.linear.shrinkage import inverse_problem, ridge, sequence_model, spectrum
from estimand.regression.linear.shrinkage_fit import ShrinkageFit
from estimand.regression.linear.spectral import Oracle, Spectrum
from estimand.regression.linear.wrong_model import MisspecifiedFit, misspecified
from estimand.regression.losses import Bisquare, Cauchy, Huber, Loss
from estimand.regression.nonlinear import nonlinear_glm, nonlinear_least_squares
from estimand.regression.nonlinear_fit import NonlinearFit
from estimand.regression.quantile import QuantileFit, quantile_regression
from estimand.regression.robust import RobustFit, robust_regression

__all__ = [
    "Bisquare",
    "Cauchy",
    "ConfidenceSet",
    "Contrast",
    "Cutoff",
    "Ellipsoid",
    "Filter",
    "GEEFit",
    "GLMFit",
    "Huber",
    "LinearEstimate",
    "LinearFit",
    "LinearTest",
    "Loss",
    "MisspecifiedFit",
    "NonlinearFit",
    "Oracle",
    "PartitionedModel",
    "QuadraticLikelihood",
    "QuantileFit",
    "RegressionFit",
    "Risk",
    "RobustFit",
    "ShrinkageFit",
    "Spectrum",
    "Status",
    "Taper",
    "Tikhonov",
    "gee",
    "glm",
    "inverse_problem",
    "lm",
    "misspecified",
    "nonlinear_glm",
    "nonlinear_least_squares",
    "partitioned",
    "polynomial_features",
    "quadratic_likelihood",
    "quantile_regression",
    "ridge",
    "robust_regression",
    "sequence_model",
    "spectrum",
]
