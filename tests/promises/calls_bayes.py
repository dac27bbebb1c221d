from functools import partial

import numpy as np
from scipy import stats

import estimand as es
from estimand import bayes

from battery import Call, design, invariant, location, spread


def moments(posterior):
    return np.stack([posterior.mean(), posterior.log_evidence], axis=-1)


def updating(prior, **fields):
    fields = {"read": moments, "run": prior.update, "signature": prior.update} | fields
    return Call(type(prior), **fields)


def conjugate(prior, **fields):
    return updating(prior, batch=prior.update, **fields)


def log_density_at_its_start(posterior):
    return [*posterior.to_parameters(posterior.start), *posterior([[1, 0, 0], [2, 0.1, 0]])]


POISSON = bayes.GammaPoisson(2, 0.1)
LINEAR = bayes.GaussianPosterior([0, 0], precision=0)

CALLS = [
    conjugate(bayes.BetaBinomial(), data=lambda rng, n: (rng.integers(2, size=n) * 1.0,)),
    conjugate(POISSON),
    conjugate(bayes.GammaExponential(2, 1)),
    conjugate(bayes.InverseGammaNormal(2, 1)),
    conjugate(bayes.NormalNormal(0, 100, 9)),
    updating(
        bayes.NormalNormal(0, np.inf, 9),
        read=lambda p: p.centre,
        units=(location(0),),
        variant="flat",
    ),
    updating(bayes.GridPosterior(np.arange(1, 60), model="poisson")),
    updating(bayes.NumericalPosterior(stats.lognorm(2), model="poisson")),
    Call(
        bayes.GaussianPosterior,
        lambda posterior: posterior.mean(),
        partial(LINEAR.update, noise=4),
        design,
        units=(
            spread(1, shifts=False),
            spread(0, power=-1, shifts=False),
            invariant(0, 1, shifts=False),
        ),
        signature=LINEAR.update,
    ),
    Call(
        es.glm_posterior,
        log_density_at_its_start,
        partial(es.glm_posterior, family="poisson"),
        design,
    ),
    Call(
        bayes.bayes_test,
        lambda test: test.log_bayes_factor,
        partial(bayes.bayes_test, 30, POISSON),
        batch=partial(bayes.bayes_test, 30, POISSON),
        signature=POISSON.update,
    ),
    Call(
        bayes.averaged_likelihood_test,
        tuple,
        partial(
            bayes.averaged_likelihood_test, model="poisson", null=30, alternative=33, n_resamples=99
        ),
    ),
]
WITHOUT_DATA = [
    "bayes_risk",
    "minimax_lower_bound",
    "minimax_risk",
    "prior_information",
    "van_trees",
]
