"""Each transition leaves a known law invariant; bounds, vectorised targets and resumption."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import estimand as es
from estimand.sampling import CustomProposal, Independence, RandomWalk, gibbs

from support import assert_follows, quietly


def normal(x):
    return -0.5 * (x @ x)


def gamma3(x):
    return 2 * np.log(x[0]) - x[0] if x[0] > 0 else -np.inf


def stretch(x, rng):
    return x * np.exp(rng.normal())


STRETCH = CustomProposal(stretch, lambda y, x: -np.log(y) - np.log(y / x) ** 2 / 2)


@pytest.mark.parametrize(
    "proposal",
    [
        RandomWalk(df=1),
        RandomWalk(3, df=4),
        RandomWalk(df=3, split=(1, 3)),
        RandomWalk(2, split=(2, 1)),
        stats.t(3, 3, 2),
        stats.Uniform(a=0, b=30),
        STRETCH,
        CustomProposal(lambda x, rng: x + rng.uniform(-5, 5), symmetric=True),
    ],
    ids=range(8),
)
def test_a_skewed_law(proposal):
    run = es.metropolis_hastings(gamma3, 1.0, 6000, proposal=proposal, rng=1)
    assert_follows(run.draws[..., 0], stats.gamma(3).cdf)
    assert_allclose(run.log_density, 2 * np.log(run["x[0]"]) - run["x[0]"])


@pytest.mark.parametrize("df", [3, np.inf])
def test_split_steps_in_several_correlated_dimensions(df):
    whitening = np.array([[1, 0, 0], [-4, 2, 0], [1, 1, 0.1]])
    walk = RandomWalk(df=df, split=([1, 2, 1], [2, 1, 1.5]))
    run = es.metropolis_hastings(
        lambda x: normal(whitening @ x), [0, 0, 0], 3000, proposal=walk, rng=2
    )
    for column in np.moveaxis(run.draws @ whitening.T, 2, 0):
        assert_follows(column, stats.norm.cdf)


def test_t_steps_have_their_acceptance_rate():
    # A step of length e is accepted with the mean probability 2 Phi(-|e| / 2).
    expected = integrate.quad(lambda e: 4 * stats.norm.sf(e / 2) * stats.t(2, 0, 3).pdf(e), 0, 60)[
        0
    ]
    run = es.metropolis_hastings(normal, 0.0, 20_000, proposal=RandomWalk(3, df=2), rng=3)
    assert_allclose(run.acceptance_rate, expected, atol=0.004)


def test_the_hastings_ratio_matters():
    means = [
        es.metropolis_hastings(gamma3, 1.0, 5000, proposal=proposal, rng=4).draws.mean()
        for proposal in (STRETCH, CustomProposal(stretch, symmetric=True))
    ]
    assert_allclose(means, [3, 2], atol=0.07)


def test_independence_has_its_acceptance_rates():
    def rate(scale):
        proposal = Independence(stats.norm(0, scale))
        return es.metropolis_hastings(
            normal, n_draws=20_000, proposal=proposal, rng=5
        ).acceptance_rate

    assert rate(1) == 1
    assert_allclose(rate(2), 4 / np.pi * np.arctan(0.5), atol=0.004)


def test_independent_vectors_and_counts():
    run = es.metropolis_hastings(normal, proposal=stats.multivariate_t([1, 0], 2, df=4), rng=6)
    assert_follows((run.draws**2).sum(axis=2), stats.chi2(2).cdf)
    poisson = stats.poisson(2).logpmf(np.arange(200))
    run = es.metropolis_hastings(
        lambda k: poisson[int(k[0])], 0, 5000, proposal=stats.nbinom(1, 0.3), rng=6
    )
    assert_allclose(
        np.bincount(run.draws.ravel().astype(int))[:5] / 20_000, np.exp(poisson[:5]), atol=0.012
    )


def test_a_built_in_target_takes_any_proposal_and_bounds():
    target = es.glm_posterior(np.empty((4, 0)), [2, 0, 3, 1], family="poisson", prior_scale=1e4)
    law = stats.loggamma(6, loc=-np.log(4))
    for proposal in (RandomWalk(df=3), RandomWalk(1), stats.t(3, 0.3, 0.5)):
        assert_follows(
            es.metropolis_hastings(target, proposal=proposal, rng=7)["intercept"], law.cdf
        )
    cut = es.metropolis_hastings(target, bounds=(0, None), rng=7)
    assert_follows(cut["intercept"], lambda b: 1 - law.sf(b) / law.sf(0))


LAWS = [stats.beta(0.5, 0.7, 2, 3), stats.gamma(0.4, 1), stats.weibull_max(2, -1), stats.norm()]
BOUNDS = [(2, 5), (1, None), (-np.inf, -1), (None, None)]


def inside_bounds(x):
    a, b, c, d = x.T
    assert np.all((a > 2) & (a < 5) & (b > 1) & (c < -1))
    ends = -0.5 * np.log(a - 2) - 0.3 * np.log(5 - a) - 0.6 * np.log(b - 1) + np.log(-1 - c)
    return ends - b - (c + 1) * (c + 1) - d * d / 2


def test_bounds_and_a_vectorised_target():
    run = es.metropolis_hastings(
        inside_bounds, [3, 2, -2, 0], 2000, bounds=BOUNDS, vectorized=True, rng=8
    )
    for column, law in zip(np.moveaxis(run.draws, 2, 0), LAWS, strict=True):
        assert_follows(column, law.cdf)
    assert_allclose(run.log_density[0], inside_bounds(run.draws[0]), atol=1e-7)


@pytest.mark.parametrize("proposal", [None, 1.0, STRETCH])
def test_vectorising_or_compiling_changes_no_draw(proposal):
    options = {"x0": 1.0, "bounds": (0, None), "proposal": proposal, "rng": 9, "n_draws": 2000}
    one = es.metropolis_hastings(lambda x: -x[0] * x[0], **options).draws
    assert_follows(one[..., 0], stats.halfnorm(scale=0.5**0.5).cdf)
    rows = es.metropolis_hastings(lambda x: -x * x, vectorized=True, **options)
    compiled = numba.cfunc("float64(CPointer(float64), intp, voidptr)")(
        lambda x, n, _: -x[0] * x[0]
    )
    assert_array_equal(rows.draws, one)
    assert_array_equal(es.metropolis_hastings(compiled, **options).draws, one)


POSTERIOR = es.glm_posterior([0, 1, 2, 3, 4, 5], [1, 3, 2, 5, 4, 6], family="gamma", link="log")
CORRELATED = {
    0: lambda x, rng: rng.normal(0.8 * x[1], 0.6),
    1: lambda x, rng: rng.normal(0.8 * x[0], 0.6),
}


def correlated(x):
    return -(x[0] ** 2) / 2 - ((x[1] - 0.8 * x[0]) / 0.6) ** 2 / 2


@pytest.mark.parametrize(
    ("sampler", "first", "x0", "options"),
    [
        (es.metropolis_hastings, normal, [0, 0], {}),
        (es.metropolis_hastings, gamma3, 1, {"bounds": (0, 50), "proposal": RandomWalk(df=3)}),
        (es.metropolis_hastings, gamma3, 1, {"proposal": STRETCH}),
        (es.metropolis_hastings, POSTERIOR, None, {}),
        (gibbs, CORRELATED, [0, 0], {"scan": "random"}),
        (gibbs, {0: RandomWalk(), 1: CORRELATED[1]}, [0, 0], {"log_density": correlated}),
    ],
)
def test_a_resumed_run_is_the_long_one(sampler, first, x0, options):
    long = quietly(sampler, first, x0, 300, chains=3, rng=10, **options)
    short = pickle.loads(
        pickle.dumps(quietly(sampler, first, x0, 100, chains=3, rng=10, **options))
    )
    for _ in range(2):
        resumed = quietly(sampler, first, n_draws=200, resume=short, **options)
        assert_allclose(resumed.draws, long.draws, rtol=1e-13)
        assert resumed.acceptance_rate == long.acceptance_rate


def test_resuming_something_else_is_refused():
    run = es.metropolis_hastings(gamma3, 1.0, bounds=(0, None), rng=11)
    for target, options, message in [
        (normal, {"bounds": (0, None)}, "pass the target"),
        (gamma3, {"bounds": (-1, None)}, "pass the target and the bounds"),
        (gamma3, {"bounds": (0, None), "proposal": STRETCH}, "pass the proposal"),
        (gamma3, {"x0": 1}, "drop x0"),
        (gamma3, {"bounds": (0, None), "thin": 7}, "thin is 7"),
    ]:
        with pytest.raises(ValueError, match=message):
            es.metropolis_hastings(target, resume=run, **options)


def test_gibbs_coordinates_are_autoregressions():
    run = gibbs(CORRELATED, [5, -5], 10_000, rng=12)
    assert_allclose(es.sampling.autocorrelation(run)[1:3].T, [[0.64, 0.64**2]] * 2, atol=0.02)
    assert_follows(run.draws[..., 0], stats.norm.cdf)
    assert run.acceptance_rate == 1


@pytest.mark.parametrize("scan", ["systematic", "RANDOM"])
@pytest.mark.parametrize("update", [RandomWalk(), 1.5, stats.t(4), CORRELATED[1]])
def test_gibbs_with_metropolis_blocks(update, scan):
    blocks = [(0, CORRELATED[0]), (slice(1, 2), update), ([3, 2], RandomWalk(df=5))]
    run = gibbs(
        *(blocks, [0, 0, 0, 0], 1500),
        log_density=lambda x: correlated(x) + correlated(x[2:] * 100),
        scan=scan,
        thin=10,
        rng=13,
    )
    for first, second in (run.draws.T[:2], run.draws.T[2:] * 100):
        assert_follows(first.T, stats.norm.cdf)
        assert_follows((second - 0.8 * first).T / 0.6, stats.norm.cdf)


def fails(x, rng):
    raise KeyError("mine")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"proposal": stretch}, TypeError, "CustomProposal"),
        ({"proposal": CustomProposal(fails, symmetric=True)}, KeyError, "mine"),
        ({"proposal": CustomProposal(lambda x, rng: np.nan, symmetric=True)}, ValueError, "finite"),
        ({"proposal": CustomProposal(lambda x, rng: [1, 2], symmetric=True)}, TypeError, "1 real"),
        ({"proposal": CustomProposal(stretch, lambda y, x: -np.inf)}, ValueError, "its own move"),
        ({"proposal": stats.uniform(5)}, ValueError, "must cover the target's"),
        ({"proposal": stats.multivariate_normal([0, 0])}, ValueError, "draws shape"),
        ({"proposal": RandomWalk(split=([1, 2], 1))}, ValueError, "split is for 2"),
        ({"bounds": (1, 2)}, ValueError, "strictly within its bounds"),
        ({"bounds": (2, 0)}, ValueError, "lower bound"),
        ({"names": ["a", "b"]}, ValueError, "1 different labels"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        es.metropolis_hastings(normal, 1.0, rng=14, **options)


@pytest.mark.parametrize(
    ("blocks", "options", "error", "message"),
    [
        ({0: CORRELATED[0]}, {}, ValueError, "no block holds coordinate 1"),
        ({(0, 2): fails}, {}, ValueError, "not indices of 2"),
        ({(0, 1): fails}, {}, KeyError, "mine"),
        ({(0, 1): RandomWalk()}, {}, TypeError, "needs the joint log_density"),
        ({0: lambda x, rng: -1.0, 1: 1}, {"log_density": gamma3}, ValueError, "the two disagree"),
        ([fails, fails], {}, TypeError, "pair the indices"),
    ],
)
def test_bad_blocks(blocks, options, error, message):
    with pytest.raises(error, match=message):
        gibbs(blocks, [1, 1], rng=15, **options)


def test_a_proposal_states_its_density_or_its_symmetry():
    with pytest.raises(TypeError, match="symmetric=True"):
        CustomProposal(stretch)


def test_a_vectorised_failure_never_becomes_a_draw():
    with pytest.raises(ValueError, match="log density is nan at"):
        es.metropolis_hastings(lambda x: np.where(x > 2, np.nan, -x * x), 0, vectorized=True, rng=1)
    with pytest.raises(ValueError, match="one value for each of the"):
        es.metropolis_hastings(lambda x: -(x**2).sum(), 0, vectorized=True, rng=1)


@pytest.mark.parametrize(
    ("bounds", "unit"),
    [((-1e20, 1e20), 1), ((-1e308, 1e308), 1), ((-1e9, None), 1e-9), ((-9e-40, 1), 1e-40)],
)
def test_far_bounds_cost_no_resolution(bounds, unit):
    starts = np.array([[1], [2], [-3], [0]]) * unit
    run = es.metropolis_hastings(lambda x: normal(x / unit), starts, bounds=bounds, rng=16)
    assert_follows(run.draws[..., 0] / unit, stats.norm.cdf)


def test_a_run_too_short_to_judge_still_has_a_summary():
    with pytest.warns(es.EstimandWarning, match="not mixed"):
        run = es.metropolis_hastings(normal, 0, 1, rng=17)
    assert run.summary(method="shortest")["low"] == run.draws.min()


def test_independent_proposals_must_cover_the_bounds():
    with pytest.raises(ValueError, match="does not cover"):
        es.metropolis_hastings(normal, proposal=stats.expon(), bounds=(-5, 5))
    with pytest.raises(ValueError, match="does not cover"):
        gibbs({0: 1.0, 1: stats.expon()}, [1, 1], log_density=normal, bounds=(-5, 5))


@pytest.mark.parametrize("other", [5.0, None, RandomWalk(2.0, df=3)])
def test_a_resumed_run_refuses_another_step(other):
    run = es.metropolis_hastings(normal, 0, proposal=2.0, rng=1)
    with pytest.raises(ValueError, match="pass the proposal"):
        es.metropolis_hastings(normal, proposal=other, resume=run)
