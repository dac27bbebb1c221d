"""Random sampling from a given density: direct draws, Markov chains and their diagnostics."""

from estimand.sampling.chains import Chains
from estimand.sampling.conditional import conditional_samples
from estimand.sampling.diagnostics import autocorrelation, credible_interval, ess, mcse, rhat
from estimand.sampling.draws import AcceptRejectResult
from estimand.sampling.finite_chain import FiniteChain
from estimand.sampling.gibbs_sampler import gibbs
from estimand.sampling.importance import ImportanceSample, MonteCarloEstimate, importance_sampling
from estimand.sampling.inversion import (
    integer_beta,
    integer_gamma,
    inverse_transform,
    probability_integral_transform,
)
from estimand.sampling.log_concave import LogConcaveSampler
from estimand.sampling.metropolis import metropolis_hastings
from estimand.sampling.proposals import CustomProposal, Independence, Proposal, RandomWalk
from estimand.sampling.rejection import EnvelopeError, accept_reject
from estimand.sampling.target import Target
from estimand.sampling.urns import Urn

__all__ = [
    "AcceptRejectResult",
    "Chains",
    "CustomProposal",
    "EnvelopeError",
    "FiniteChain",
    "ImportanceSample",
    "Independence",
    "LogConcaveSampler",
    "MonteCarloEstimate",
    "Proposal",
    "RandomWalk",
    "Target",
    "Urn",
    "accept_reject",
    "autocorrelation",
    "conditional_samples",
    "credible_interval",
    "ess",
    "gibbs",
    "importance_sampling",
    "integer_beta",
    "integer_gamma",
    "inverse_transform",
    "mcse",
    "metropolis_hastings",
    "probability_integral_transform",
    "rhat",
]
