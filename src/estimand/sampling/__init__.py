"""Random sampling from a given density: accept-reject, Markov chains and their diagnostics."""

from estimand.sampling.chains import Chains
from estimand.sampling.conditional import conditional_samples
from estimand.sampling.diagnostics import ess, rhat
from estimand.sampling.metropolis import metropolis_hastings
from estimand.sampling.rejection import AcceptRejectResult, EnvelopeError, accept_reject
from estimand.sampling.target import Target

__all__ = [
    "AcceptRejectResult",
    "Chains",
    "EnvelopeError",
    "Target",
    "accept_reject",
    "conditional_samples",
    "ess",
    "metropolis_hastings",
    "rhat",
]
