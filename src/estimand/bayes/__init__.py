"""Bayesian inference: posteriors, Bayes factors, and Bayes and minimax risk."""

from estimand.bayes.conjugate import (
    BetaBinomial,
    Conjugate,
    GammaExponential,
    GammaPoisson,
    InverseGammaNormal,
    NormalNormal,
)
from estimand.bayes.factors import (
    AveragedLikelihoodTest,
    BayesTest,
    averaged_likelihood_test,
    bayes_test,
)
from estimand.bayes.gaussian import GaussianPosterior
from estimand.bayes.grid import GridPosterior
from estimand.bayes.likelihoods import Predictive
from estimand.bayes.lower_bounds import minimax_lower_bound, van_trees
from estimand.bayes.numerical import NumericalPosterior
from estimand.bayes.posterior import BayesEstimate, Posterior
from estimand.bayes.priors import prior_information
from estimand.bayes.regression import GLMPosterior, glm_posterior
from estimand.bayes.risks import MinimaxRisk, bayes_risk, minimax_risk

__all__ = [
    "AveragedLikelihoodTest",
    "BayesEstimate",
    "BayesTest",
    "BetaBinomial",
    "Conjugate",
    "GLMPosterior",
    "GammaExponential",
    "GammaPoisson",
    "GaussianPosterior",
    "GridPosterior",
    "InverseGammaNormal",
    "MinimaxRisk",
    "NormalNormal",
    "NumericalPosterior",
    "Posterior",
    "Predictive",
    "averaged_likelihood_test",
    "bayes_risk",
    "bayes_test",
    "glm_posterior",
    "minimax_lower_bound",
    "minimax_risk",
    "prior_information",
    "van_trees",
]
