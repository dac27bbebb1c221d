"""Smoothing splines."""

from estimand.smoothing.spline import SmoothingSpline, smoothing_spline

__all__ = ["SmoothingSpline", "smoothing_spline"]
