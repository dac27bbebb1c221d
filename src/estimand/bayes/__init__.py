"""Bayesian inference: posterior distributions."""

from estimand.bayes.regression import GLMPosterior, glm_posterior

__all__ = ["GLMPosterior", "glm_posterior"]
