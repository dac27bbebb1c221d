import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es


def test_the_p_value_is_never_zero():
    result = es.monte_carlo_test(
        [9, 9], stats.norm.rvs, np.mean, n_resamples=99, alternative="greater", rng=1
    )
    assert result.pvalue == 1 / 100


def test_a_likelihood_ratio_on_the_boundary(rng):
    def ratio(x, axis):
        return x.shape[axis] * np.maximum(x.mean(axis), 0) ** 2

    result = es.monte_carlo_test(
        [0.5, 1.5], rng.normal, ratio, n_resamples=400_000, alternative="greater"
    )
    assert_allclose(result.critical_value(0.05), 2.7055, atol=0.04)
    assert abs(result.pvalue - stats.norm.sf(2**0.5)) < 4 * result.monte_carlo_error
    assert_allclose(result.monte_carlo_error, np.sqrt(0.0786 * 0.9214 / 400_000), rtol=0.02)


@pytest.mark.parametrize(
    ("shapes", "statistic"),
    [
        ([(20,)], stats.skew),
        ([(20, 3)], np.mean),
        ([(9, 3, 2)], lambda x: np.ptp(x)),
        ([(1,)], np.max),
        ([(10, 3), (15, 1)], lambda x, y, axis: x.mean(axis) - y.mean(axis)),
    ],
)
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_the_same_draws_give_scipys_result(shapes, statistic, alternative, rng):
    data = [rng.normal(size=shape) for shape in shapes]

    def run(test):
        rvs = [np.random.default_rng(j).normal for j in range(len(data))]
        arguments = (data, rvs) if len(data) > 1 else (data[0], rvs[0])
        return test(*arguments, statistic, n_resamples=500, alternative=alternative)

    ours, peer = run(es.monte_carlo_test), run(stats.monte_carlo_test)
    for field in ("statistic", "pvalue", "null_distribution"):
        assert_allclose(getattr(ours, field), getattr(peer, field), atol=1e-14, strict=True)


def test_a_seed_gives_the_same_draws_in_any_batches():
    data, rvs = ([1, 2, 4], [0, 1]), (stats.norm.rvs, stats.expon(2).rvs)
    first, second = (
        es.monte_carlo_test(data, rvs, "welch_t", batch=b, n_resamples=99, rng=2) for b in (7, None)
    )
    assert_array_equal(first.null_distribution, second.null_distribution)


def test_ties_survive_rounding():
    def run(offset, unit):
        rng = np.random.default_rng(3)
        return es.monte_carlo_test(
            offset + np.array([1, 2, 2, 0, 3, 1]) * unit,
            lambda size: offset + rng.integers(4, size=size) * unit,
            lambda x, axis: x.mean(axis) - offset,
            alternative="less",
        )

    assert run(1000, 0.1).pvalue == run(0, 1).pvalue


def test_bad_input():
    with pytest.raises(TypeError, match="rvs must be a function"):
        es.monte_carlo_test([1, 2], stats.norm(), np.mean)
    with pytest.raises(ValueError, match="a sample for each of the 2"):
        es.monte_carlo_test(([1, 2],), [stats.norm.rvs] * 2, np.mean)
    with pytest.raises(ValueError, match="rvs gave shape"):
        es.monte_carlo_test(sample=[1, 2], rvs=lambda size: np.zeros(2), statistic=np.mean)
