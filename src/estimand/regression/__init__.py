"""Regression: generalized linear models."""

from estimand.regression.estimate import Status
from estimand.regression.fit import GLMFit
from estimand.regression.generalized import glm

__all__ = ["GLMFit", "Status", "glm"]
