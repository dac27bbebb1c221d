"""Python statistics of samples that are not real numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

WORDS = np.array(list("abcabaac"))
WAVES = np.array([1 + 2j, 2 - 1j, -1 + 1j, 3 + 0.5j, 0.3j, 2.5])
DAYS = np.datetime64("2020-01-01") + np.array([0, 3, 4, 9, 15, 16])


def share(x):
    return np.mean(x == "a")


def amplitude(x):
    return np.abs(np.mean(x))


@pytest.mark.parametrize(
    ("x", "statistic"),
    [
        (WORDS, share),
        (pd.Series(WORDS), share),
        (WAVES, amplitude),
        (DAYS, lambda x: np.ptp(x).astype(float)),
    ],
)
def test_resampling_values_is_resampling_their_indices(x, statistic):
    rows = (np.arange(len(x)),)

    def by_index(i):
        return statistic(np.asarray(x)[i])

    ours, theirs = es.bootstrap((x,), statistic, rng=1), es.bootstrap(rows, by_index, rng=1)
    assert_array_equal(ours.bootstrap_distribution, theirs.bootstrap_distribution)
    assert_allclose(ours.confidence_interval, theirs.confidence_interval)
    assert es.jackknife((x,), statistic).bias == es.jackknife(rows, by_index).bias


@pytest.mark.parametrize(
    ("data", "statistic", "kind"),
    [
        ((WORDS[:4], WORDS[4:]), lambda x, y: share(x) - share(y), "independent"),
        ((WORDS[:5], WORDS[3:]), lambda x, y: np.mean(x == y), "pairings"),
        ((WAVES,), amplitude, "samples"),
    ],
)
def test_exact_tests_match_scipy(data, statistic, kind):
    options = {"permutation_type": kind, "n_resamples": np.inf, "alternative": "greater"}
    expected = stats.permutation_test(data, statistic, **options).pvalue
    assert_allclose(es.permutation_test(data, statistic, **options).pvalue, expected)


def test_a_simulated_null_of_words():
    def rvs(size, rng):
        return rng.choice(list("abc"), size)

    result = es.monte_carlo_test(WORDS, rvs, share, alternative="greater", rng=1)
    assert_allclose(result.pvalue, stats.binom.sf(3, 8, 1 / 3), atol=0.02)


def test_missing_words_follow_the_policy():
    x = ["a", None, "b", "a"]
    assert es.jackknife((x,), share, nan_policy="omit").statistic == 2 / 3
    with pytest.raises(ValueError, match=r"data\[0\]\[1\]"):
        es.jackknife((x,), share, nan_policy="raise")


def test_compiled_statistics_need_real_numbers():
    with pytest.raises(TypeError, match="real numbers"):
        es.bootstrap((WAVES,), np.mean)
