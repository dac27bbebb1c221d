import numpy as np
from scipy import integrate, special, stats

import estimand as es
from estimand import bayes

from wide.cases import Case


def counts(draw, rng, n):
    return (np.floor(2 * np.abs(draw(n))),)


def regression(p):
    def data(draw, rng, n):
        X = draw((n, p))
        return X, X[:, 0] + rng.normal(size=n)

    return data


def ridge_posterior(X, y):
    from sklearn.linear_model import BayesianRidge

    # One iteration is its least work for a mean and a covariance.
    fit = BayesianRidge(max_iter=1, alpha_init=1, lambda_init=1, fit_intercept=False).fit(X, y)
    return fit.coef_, fit.sigma_


def linear_posterior(X, y):
    posterior = bayes.GaussianPosterior(np.zeros(X.shape[1]), 1).update(X, y, noise=1)
    return posterior.mean(), posterior.cov()


def interval_and_evidence(x):
    posterior = bayes.GammaPoisson(2, 1).update(x)
    return *posterior.credible_interval(), posterior.log_evidence


GRID, PRIOR = np.linspace(0.01, 5, 200), stats.lognorm(1)


def mean_by_quadrature(x):
    total, n = float(np.sum(x)), len(x)
    peak = total / n

    def moment(k):
        def density(t):
            return t**k * PRIOR.pdf(t) * np.exp(total * np.log(t / peak) - n * (t - peak))

        reach = 12 * np.sqrt(peak / n)
        return integrate.quad(density, max(peak - reach, 0), peak + reach, epsabs=0)[0]

    return moment(1) / moment(0)


CASES = [
    Case(
        "GammaPoisson, interval and evidence",
        counts,
        interval_and_evidence,
        {
            "SciPy by hand": lambda x: (
                *stats.gamma.interval(0.95, a := 2 + np.sum(x), scale=1 / (1 + len(x))),
                special.gammaln(a) - a * np.log(1 + len(x)) - special.gammaln(x + 1).sum(),
            )
        },
        target=1,
    ),
    Case(
        "GridPosterior, 200 points",
        counts,
        lambda x: bayes.GridPosterior(GRID, model="poisson").update(x).mean(),
        {
            "SciPy by hand": lambda x: (
                special.softmax(stats.poisson.logpmf(np.asarray(x)[:, None], GRID).sum(axis=0))
                @ GRID
            )
        },
        limits={"SciPy by hand": 10**5},
        target=1,
        cause="checks of the grid, the model and the data",
    ),
    Case(
        "NumericalPosterior, mean",
        counts,
        lambda x: bayes.NumericalPosterior(PRIOR, model="poisson").update(x).mean(),
        {"SciPy quad, told where the peak is": mean_by_quadrature},
        target=1,
        cause="the evidence takes a sort, and the peer only a sum",
    ),
    *(
        Case(
            f"GaussianPosterior, p = {p}",
            regression(p),
            linear_posterior,
            {"scikit-learn BayesianRidge": ridge_posterior},
            sizes=sizes,
            ways=("float32", "Fortran order", "data frame"),
            shapes=shapes,
            rtol=None,
            target=1,
        )
        for p, sizes, shapes in [(2, (30, 1000, 10**5, 10**7), ("ties",)), (500, (30, 1000), ())]
    ),
    Case(
        "glm_posterior and its chains, Poisson, p = 2",
        lambda draw, rng, n: (draw((n, 2)), rng.poisson(2, n)),
        lambda X, y: es.metropolis_hastings(es.glm_posterior(X, y, family="poisson"), rng=1).draws,
        sizes=(30, 1000, 10_000),
        shapes=(),
        ways=(),
    ),
]
