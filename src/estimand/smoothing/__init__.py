"""Smoothing and regression splines, series and piecewise estimators, and band solvers."""

from estimand._core.band import BandFactor, BandLeastSquares, band_cholesky, band_least_squares
from estimand.smoothing.bases import (
    Basis,
    Chebyshev,
    Cosine,
    Fourier,
    Hermite,
    Legendre,
    OrthogonalPolynomials,
    OrthonormalBasis,
    Projection,
)
from estimand.smoothing.fixed_knots import RegressionSpline, regression_spline
from estimand.smoothing.partitions import Partition, partition
from estimand.smoothing.piecewise import piecewise_regression
from estimand.smoothing.piecewise_fit import PiecewiseFit, excess_threshold
from estimand.smoothing.series import SeriesFit, series_estimator
from estimand.smoothing.spline import smoothing_spline
from estimand.smoothing.spline_bases import BSplineBasis, TruncatedPower
from estimand.smoothing.spline_fit import SmoothingSpline

__all__ = [
    "BSplineBasis",
    "BandFactor",
    "BandLeastSquares",
    "Basis",
    "Chebyshev",
    "Cosine",
    "Fourier",
    "Hermite",
    "Legendre",
    "OrthogonalPolynomials",
    "OrthonormalBasis",
    "Partition",
    "PiecewiseFit",
    "Projection",
    "RegressionSpline",
    "SeriesFit",
    "SmoothingSpline",
    "TruncatedPower",
    "band_cholesky",
    "band_least_squares",
    "excess_threshold",
    "partition",
    "piecewise_regression",
    "regression_spline",
    "series_estimator",
    "smoothing_spline",
]
