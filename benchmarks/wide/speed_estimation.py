from functools import partial

import numpy as np
from scipy import optimize, special, stats
from scipy.optimize.elementwise import find_root

import estimand as es
from estimand import estimation

from wide.cases import Case, one_sample

MODERATE = (30, 1000, 100_000)


def shifted(draw, rng, n):
    """A relative error means little for a centre near 0."""
    return (5 + draw(n),)


def positive(draw, rng, n):
    return (np.abs(draw(n)) + 0.5,)


def likelihood(name, model, law, data=one_sample, fixed=None, **fields):
    """Estimates, standard errors and the log-likelihood. SciPy's `fit` gives only the first."""
    fixed = fixed or {}

    def ours(x):
        fit = estimation.maximum_likelihood(model, x)
        return fit.loglik, fit.se

    def theirs(x):
        from statsmodels.tools.numdiff import approx_hess

        def loglik(free):
            return law.logpdf(x, *(np.insert(free, -1, 0) if fixed else free)).sum()

        x = np.asarray(x, dtype=float)
        free = np.delete(law.fit(x, **fixed), [-2] * len(fixed))
        if isinstance(model, str):
            return loglik(free), free[1] / np.sqrt([len(x), len(x)])
        return loglik(free), np.sqrt(np.diag(np.linalg.inv(-approx_hess(free, loglik))))

    peers = {"SciPy fit, with errors": lambda x: theirs(x)[0]}
    fields = {"target": 1} | fields
    return Case(f"maximum_likelihood, {name}", data, lambda x: ours(x)[0], peers, **fields)


def huber(x):
    from statsmodels.robust import mad, norms

    x = np.asarray(x).T
    return norms.estimate_location(x, mad(x), norms.HuberT(), maxiter=200)


def two_peaks(draw, rng, n):
    return (draw(n) + 8 * (np.arange(n) >= 0.4 * n),)


def by_scikit_learn(x):
    from sklearn.mixture import GaussianMixture

    model = GaussianMixture(2, covariance_type="spherical", tol=1e-9, max_iter=1000, random_state=1)
    return np.sort(model.fit(np.asarray(x)[:, None]).means_.ravel())


def censored(draw, rng, n):
    life, end = draw(n), rng.normal(0.5, 1, n)
    return np.minimum(life, end), life <= end


def censored_by_scipy(time, event):
    mean, sd = stats.norm.fit(
        stats.CensoredData.right_censored(np.asarray(time), ~np.asarray(event))
    )
    return mean, sd**2


def contrast(x, t):
    return np.logaddexp(x - t, t - x)


def sandwich(x, t):
    return t, np.sqrt((np.tanh(x - t) ** 2).sum()) / (1 - np.tanh(x - t) ** 2).sum()


def with_error(fit):
    return *fit.coef, *fit.se


def proportions(draw, rng, n):
    trials = rng.integers(10, 1000, n)
    return rng.integers(1, trials) / trials, trials


def interval_by_roots(mean, n):
    def equation(t, mean, radius):
        return special.rel_entr(mean, t) + special.rel_entr(1 - mean, 1 - t) - radius

    mean, radius = np.asarray(mean), np.log(40) / np.asarray(n)
    return [
        find_root(equation, ends, args=(mean, radius)).x
        for ends in [(mean / 1e3, mean), (mean, 1 - 1e-15)]
    ]


def wald_by_statsmodels(mean, n):
    from statsmodels.stats.proportion import proportion_confint

    return np.clip(proportion_confint(np.round(mean * n), n), 0, 1)


def distance_by_hand(x):
    x, levels = np.sort(x), (np.arange(len(x)) + 0.5) / len(x)
    return optimize.minimize_scalar(lambda t: ((levels + np.expm1(-x / t)) ** 2).sum(), (0.5, 2)).x


def untimed(name, ours, data=positive, sizes=(30, 1000, 10**5, 10**7)):
    return Case(name, data, ours, sizes=sizes, shapes=(), ways=())


VERIFIED = "it is solved to 10 digits by fourth-order differences, and then probed for higher peaks"

CASES = [
    Case(
        "Normal.mle",
        shifted,
        es.families.Normal().mle,
        {"SciPy fit": lambda x: np.array(stats.norm.fit(x)) ** [1, 2]},
        target=1,
        cause="input checks",
    ),
    Case(
        "Laplace.mle",
        shifted,
        es.families.Laplace().mle,
        {"SciPy fit": stats.laplace.fit},
        target=1,
    ),
    likelihood("normal", "normal", stats.norm),
    likelihood("Laplace", "laplace", stats.laplace),
    likelihood(
        "SciPy's gamma",
        es.families.ScipyModel(stats.gamma, loc=0),
        stats.gamma,
        positive,
        {"floc": 0},
        sizes=MODERATE,
        cause="SciPy solves this case by its own formula; ours is the general search",
    ),
    likelihood(
        "SciPy's t",
        stats.t,
        stats.t,
        lambda draw, rng, n: (draw(n) / np.sqrt(rng.gamma(1, size=n)),),
        sizes=MODERATE,
        shapes=("ties",),
        cause=VERIFIED,
    ),
    Case(
        "method_of_moments, SciPy's gamma",
        positive,
        lambda x: estimation.method_of_moments(es.families.ScipyModel(stats.gamma, loc=0), x).coef,
        {"SciPy fit": lambda x: stats.gamma.fit(x, floc=0, method="MM")[::2]},
        sizes=MODERATE,
        rtol=1e-3,
        target=1,
        cause="SciPy has a formula for this case, and gives no errors; ours is the general search",
    ),
    Case(
        "robust_location",
        shifted,
        lambda x: estimation.robust_location(x).coef[0],
        {"statsmodels": huber},
        rtol=1e-3,
    ),
    Case(
        "robust_location, a batch of samples of 30",
        lambda draw, rng, n: (5 + draw((n // 30, 30)),),
        lambda x: estimation.robust_location(x).coef[:, 0],
        {"statsmodels": huber},
        sizes=(1000, 10**5),
        shapes=("heavy tails",),
        ways=("float32", "Fortran order"),
        rtol=1e-3,
    ),
    Case(
        "gaussian_mixture, 2 components",
        two_peaks,
        lambda x: es.gaussian_mixture(x, 2, rng=1).means,
        {"scikit-learn": by_scikit_learn},
        limits={"scikit-learn": 10**5},
        rtol=1e-3,
        shapes=("ties", "sorted"),
        cause="ten starts and a search, against one start",
    ),
    Case(
        "censored_mle, normal",
        censored,
        lambda *data: estimation.censored_mle("normal", *data).coef,
        {"SciPy fit": censored_by_scipy},
        sizes=MODERATE,
        rtol=1e-3,
        target=1,
    ),
    Case(
        "m_estimate, Python contrast",
        shifted,
        lambda x: with_error(estimation.m_estimate(contrast, x, 4)),
        {
            "SciPy minimize": lambda x: sandwich(
                x, optimize.minimize(lambda t: contrast(np.asarray(x), t).sum(), 4).x[0]
            )
        },
        sizes=MODERATE,
        rtol=1e-3,
        target=1,
        cause=VERIFIED,
    ),
    Case(
        "estimating_equations, Python psi",
        shifted,
        lambda x: with_error(estimation.estimating_equations(lambda x, t: np.tanh(x - t), x, 4)),
        {
            "SciPy root": lambda x: sandwich(
                x, optimize.root(lambda t: np.tanh(np.asarray(x) - t).sum(), 4).x[0]
            )
        },
        sizes=MODERATE,
        rtol=1e-5,
        target=1,
        cause="the peer is given the derivative for its errors, and ours finds it to 9 digits",
    ),
    Case(
        "minimum_distance, exponential",
        positive,
        lambda x: estimation.minimum_distance("exponential", x).coef[0],
        {"SciPy minimize_scalar": distance_by_hand},
        sizes=MODERATE,
        rtol=1e-5,
        target=1,
        cause="ours gives errors too, and " + VERIFIED,
    ),
    Case(
        "finite_sample_interval, Bernoulli",
        proportions,
        partial(es.finite_sample_interval, family="bernoulli"),
        {"SciPy find_root": interval_by_roots},
        limits={"SciPy find_root": 10**5},
        shapes=(),
        ways=("data frame",),
    ),
    Case(
        "proportion",
        proportions,
        lambda mean, n: np.clip(
            estimation.proportion(np.round(mean * n), n).confidence_interval(), 0, 1
        )[..., 0],
        {"statsmodels": wald_by_statsmodels},
        shapes=(),
        ways=("data frame",),
        target=1,
    ),
    Case(
        "plug_in, a mean",
        one_sample,
        lambda x: with_error(estimation.plug_in(x)),
        {"SciPy sem": lambda x: (np.mean(x), stats.sem(x, ddof=0))},
        target=1,
    ),
    Case(
        "weighted_mean",
        lambda draw, rng, n: (draw(n), rng.uniform(1, 9, n)),
        lambda *data: estimation.weighted_mean(*data).coef[0],
        {"NumPy average": lambda x, v: np.average(x, weights=1 / v)},
        target=1,
        cause="input checks; the peer has none",
    ),
    untimed(
        "mixture, Poisson",
        lambda x: estimation.mixture("poisson", np.round(x), 2, rng=1),
        lambda draw, rng, n: (rng.poisson(1 + 9 * (rng.random(n) < 0.4)),),
    ),
    untimed("pivot_interval", partial(estimation.pivot_interval, "exponential"), sizes=MODERATE),
    untimed("umvue", partial(estimation.umvue, "normal", target="sd")),
    untimed("uniform_endpoint", estimation.uniform_endpoint),
    untimed("james_stein", estimation.james_stein),
    untimed("paired_poisson", lambda x: estimation.paired_poisson(np.round(x), np.round(2 * x))),
    untimed(
        "rao_blackwell, 100 draws",
        lambda x: estimation.rao_blackwell(np.max, "exponential", x, n_draws=100),
        sizes=MODERATE,
    ),
    untimed("sufficient_statistic, normal", es.families.Normal().sufficient_statistic),
    untimed(
        "weighted_chi2, a tail of n weights",
        lambda x: es.weighted_chi2(x).sf(1.5 * x.sum()),
        sizes=MODERATE,
    ),
    untimed(
        "quadratic_form, n weights",
        lambda x: es.bounds.quadratic_form(x, noise="sub-gaussian").threshold(0.05),
        sizes=MODERATE,
    ),
]
