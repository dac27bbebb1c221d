from functools import partial

import numpy as np
from scipy import special, stats
from scipy.optimize.elementwise import find_root

import estimand as es

from wide.cases import Case, one_sample


def chains(draw, rng, n):
    return (draw((4, max(n // 4, 8))),)


def arviz(name, *arguments, **options):
    def call(draws):
        import arviz

        draws = np.asarray(draws)
        return getattr(arviz, name)(
            draws.ravel() if name == "hdi" else draws, *arguments, **options
        )

    return call


def diagnostic(name, ours, theirs):
    return Case(
        name,
        chains,
        ours,
        {"ArviZ": theirs},
        limits={"ArviZ": 10**7},
        ways=("float32", "Fortran order"),
    )


def levels(draw, rng, n):
    return (rng.random(n),)


PMF = np.random.default_rng(0).dirichlet(np.ones(1000))
LAW = stats.t(3)


def by_importance(levels):
    x = LAW.rvs(len(levels), np.random.default_rng(1))
    weights = special.softmax(-x * x / 2 - LAW.logpdf(x))
    return weights @ x


CASES = [
    diagnostic("ess", es.ess, arviz("ess")),
    diagnostic("rhat", es.rhat, arviz("rhat")),
    diagnostic("mcse", es.sampling.mcse, arviz("mcse")),
    Case(
        "credible_interval, shortest",
        chains,
        partial(es.sampling.credible_interval, method="shortest"),
        {"ArviZ": arviz("hdi", 0.95)},
        ways=("float32",),
        target=1,
    ),
    Case(
        "autocorrelation",
        one_sample,
        es.sampling.autocorrelation,
        {"ArviZ": arviz("autocorr")},
        target=1,
    ),
    Case(
        "inverse_transform, Python cdf",
        levels,
        lambda u: es.sampling.inverse_transform(cdf=special.ndtr, uniforms=u),
        {
            "SciPy find_root": lambda u: (
                find_root(lambda x, u: special.ndtr(x) - u, (-9, 9), args=(u,)).x
            )
        },
        sizes=(30, 1000, 100_000),
        shapes=(),
        ways=(),
        target=1,
    ),
    Case(
        "inverse_transform, table of 1,000",
        levels,
        lambda u: es.sampling.inverse_transform(len(u), pmf=PMF, rng=np.random.default_rng(1)),
        {"NumPy choice": lambda u: np.random.default_rng(1).choice(1000, len(u), p=PMF)},
        shapes=(),
        ways=(),
        rtol=None,
        target=1,
    ),
    Case(
        "importance_sampling, Python density",
        levels,
        lambda u: es.sampling.importance_sampling(lambda x: -x * x / 2, len(u), LAW, rng=1).mean(),
        {"SciPy by hand": by_importance},
        shapes=(),
        ways=(),
        rtol=None,
        target=1,
    ),
]
