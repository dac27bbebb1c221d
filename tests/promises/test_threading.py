"""What every threaded call promises: the same bits on any workers, threads and forks; Ctrl-C."""

import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info

import estimand as es
from estimand._core import threads

from support import simulate_glm

_rng = np.random.default_rng(0)
LONG = _rng.normal(size=1_200_000)
X, Y = simulate_glm(_rng, "binomial", (300_000, 8))
POSTERIOR = es.glm_posterior(X[:300, :2], Y[:300], family="binomial")

# Each is large enough to be split into several tasks.
CALLS = {
    "median": lambda **o: es.quantile(LONG, 0.5, **o),
    "percentiles": lambda **o: es.quantile(LONG, np.arange(100) / 100, **o),
    "row quantiles": lambda **o: es.quantile(LONG.reshape(-1, 300), 0.3, axis=1, **o),
    "ecdf": lambda **o: es.ecdf(LONG, **o)(LONG[:100_000]),
    "glm": lambda **o: es.glm(X, Y, family="binomial", **o).cov,
    "glm batch": lambda **o: (
        es.glm(X.reshape(-1, 500, 8), Y.reshape(-1, 500), family="binomial", **o).se
    ),
    "lm": lambda **o: es.lm(X, LONG[: len(X)], **o).robust_cov(),
    "quantile regression": lambda **o: es.quantile_regression(X, LONG[: len(X)], **o).se,
    "permutation": lambda **o: (
        es.permutation_test(
            (LONG[:5000], LONG[-5000:]), "mean_difference", rng=1, **o
        ).null_distribution
    ),
    "spline": lambda **o: es.smoothing_spline(X[:30_000, 0], Y[:30_000], **o).fitted,
    "mixture": lambda **o: (
        es.gaussian_mixture(LONG[:100_000] + 4 * Y[:100_000], 2, rng=1, **o).means
    ),
    "likelihood intervals": lambda **o: (
        es.finite_sample_interval(np.abs(LONG[:200_000]), 10, family="poisson", **o).high
    ),
    "robust location": lambda **o: es.estimation.robust_location(LONG.reshape(-1, 300), **o).coef,
    "accept-reject": lambda **o: (
        es.accept_reject(stats.norm.logpdf, 150_000, proposal=stats.t(3), rng=1, **o).draws
    ),
    "log-concave": lambda **o: (
        es.accept_reject(stats.norm.logpdf, 400_000, log_concave=True, rng=1, **o).draws
    ),
    "posterior": lambda **o: es.metropolis_hastings(POSTERIOR, rng=1, **o).draws,
    "python chain": lambda **o: (
        es.metropolis_hastings(lambda x: -(x[0] ** 2), 0.0, rng=1, **o).draws
    ),
    "importance": lambda **o: (
        es.sampling.importance_sampling(stats.norm.logpdf, 99_999, stats.t(3), rng=1, **o).weights
    ),
    "effective size": lambda **o: es.ess(LONG.reshape(4, 1000, -1), **o),
    "bootstrap mean": lambda **o: (
        es.bootstrap((LONG[:10_000],), np.mean, n_resamples=999, rng=1, **o).bootstrap_distribution
    ),
    "bootstrap median": lambda **o: (
        es.bootstrap((LONG,), np.median, n_resamples=99_999, rng=1, **o).bootstrap_distribution
    ),
    "bootstrap function": lambda **o: (
        es.bootstrap((LONG[:500],), np.ptp, n_resamples=999, rng=1, **o).bootstrap_distribution
    ),
}
every_call = pytest.mark.parametrize("name", CALLS)


@every_call
def test_the_same_bits_for_any_workers(name):
    expected = CALLS[name](workers=1)
    for workers in (2, 5):
        assert_array_equal(CALLS[name](workers=workers), expected)


@every_call
def test_calls_from_several_threads(name):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: CALLS[name](workers=2), range(3))
    assert_array_equal(others, [first, first])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_works_after_its_parent():
    expected = {name: call(workers=2) for name, call in CALLS.items()}

    def child():
        for name, call in CALLS.items():
            assert_array_equal(call(workers=2), expected[name])

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0


def test_a_restored_generator_replays_and_a_used_one_moves_on(rng):
    def draw():
        return es.bootstrap((LONG[:50],), np.mean, rng=rng).standard_error

    state, first, second = rng.bit_generator.state, draw(), draw()
    rng.bit_generator.state = state
    assert draw() == first != second


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda: es.bootstrap((LONG,), np.mean, n_resamples=10**5),
        lambda: es.metropolis_hastings(POSTERIOR, n_draws=10**4, thin=1000),
        lambda: es.simulate(lambda rng: rng.random(10**5).sum(), 10**6, workers=2),
    ],
)
def test_long_calls_can_be_interrupted(call):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    # It repeats, since Python drops an interrupt that lands in a finaliser.
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_a_quantile_does_not_import_scipy():
    code = "import sys, estimand as es; es.quantile([1], 0.5); assert 'scipy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_blas_limit_is_restored_by_whichever_thread_leaves_last():
    def limits():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threads.serial_blas:
        pass
    before = limits()
    with ThreadPoolExecutor(1) as pool:
        with threads.serial_blas:
            pool.submit(threads.serial_blas.__enter__).result()
        assert limits() == {1}
        pool.submit(threads.serial_blas.__exit__).result()
    assert limits() == before
