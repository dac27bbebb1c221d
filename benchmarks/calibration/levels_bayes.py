"""Credible sets cover at their level when the parameter is drawn from the prior.

For `glm_posterior` that is simulation-based calibration (Talts and others, 2018): the rank of the
truth among the draws is uniform, so it falls in any twentieth of the ranks 5% of the time.
"""

from functools import partial

import numpy as np
from scipy import special, stats

import estimand as es
from estimand import bayes

from calibration.cells import Cell, misses

CONJUGATE = {
    bayes.BetaBinomial(2, 3): lambda rng, t, shape: rng.random(shape) < t,
    bayes.GammaPoisson(2, 1): lambda rng, t, shape: rng.poisson(t, shape),
    bayes.GammaExponential(2, 1): lambda rng, t, shape: rng.exponential(1 / t, shape),
    bayes.InverseGammaNormal(3, 2): lambda rng, t, shape: rng.normal(0, np.sqrt(t), shape),
    bayes.NormalNormal(1, 4, 9): lambda rng, t, shape: rng.normal(t, 3, shape),
}


def conjugate(prior, method, rng, size, n):
    truth = prior.sample(size, rng=rng)
    posterior = prior.update(CONJUGATE[prior](rng, truth[:, None], (size, n)))
    return misses(posterior.credible_interval(method=method), truth)


LOGNORMAL = bayes.NumericalPosterior(stats.lognorm(1), model="poisson")
GRID = bayes.GridPosterior(np.linspace(0.01, 0.99, 99), model="bernoulli")


def numerical(rng, n):
    truth = rng.lognormal()
    return misses(LOGNORMAL.update(rng.poisson(truth, n)).credible_interval(), truth)


def grid(rng, n):
    truth = GRID.sample((), rng=rng)
    return truth not in GRID.update(rng.random(n) < truth).credible_set()


def linear(rng, n):
    X, truth = rng.normal(size=(n, 3)), rng.normal(0, 2, 3)
    posterior = bayes.GaussianPosterior(np.zeros(3), 4).update(X, rng.normal(X @ truth), noise=1)
    return ~posterior.credible_set().contains(truth)


def averaged(rng, n):
    model = es.families.Gaussian().with_dispersion(1)
    test = bayes.averaged_likelihood_test(rng.normal(size=n), model, 0, 1, n_resamples=19, rng=rng)
    return test.pvalue <= 0.05


RESPONSES = {
    "binomial": lambda rng, eta: rng.random(len(eta)) < special.expit(eta),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    es.families.NegativeBinomial(2): lambda rng, eta: rng.negative_binomial(
        2, 2 / (2 + np.exp(eta))
    ),
}


def ranks(family, band, rng, n):
    """The share of three coefficients and the log density whose rank lies in a band."""
    X, truth = rng.uniform(-1, 1, (n, 2)), rng.normal(0, 1.5, 3)
    y = RESPONSES[family](rng, truth[0] + X @ truth[1:])
    target = es.glm_posterior(X, y, family=family, prior_scale=1.5)
    run = es.metropolis_hastings(target, n_draws=399, chains=1, warmup=200, thin=8, rng=rng)
    below = np.append((run.draws[0] < truth).sum(axis=0), (run.log_density < target(truth)).sum())
    return np.isin(below, band).mean()


BANDS = {"tails": np.r_[:10, 390:400], "middle": np.arange(190, 210)}

CELLS = [
    *(
        Cell(
            f"`{type(prior).__name__}`, {method}",
            "exact",
            partial(conjugate, prior, method),
            replicates=count,
            batched=True,
        )
        for prior in CONJUGATE
        for method, count in [("equal_tailed", 40_000), ("shortest", 5000)]
    ),
    Cell("`NumericalPosterior`, log-normal prior", "exact", numerical, replicates=400),
    Cell("`GridPosterior.credible_set`", "conservative", grid, replicates=2000),
    Cell("`GaussianPosterior.credible_set`", "exact", linear),
    Cell("`averaged_likelihood_test`", "exact", averaged, (10, 300), 1000),
    *(
        Cell(
            f"`glm_posterior`, {es.families.as_family(family).name}: rank in the {name}",
            "exact",
            partial(ranks, family, band),
            (8, 200),
            500,
        )
        for family in RESPONSES
        for name, band in BANDS.items()
    ),
]
