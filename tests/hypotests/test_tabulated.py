"""A family given by its cumulant has the tests of the built-in family that it copies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln

from estimand.families import CumulantFamily
from estimand.hypotests import ExponentialFamilyTest

POSITIVE = (0, np.inf)
COPIES = {
    "poisson": CumulantFamily(
        np.exp, mean_range=POSITIVE, log_base=lambda x: -gammaln(x + 1), discrete=True
    ),
    "exponential": CumulantFamily(
        lambda v: -np.log(-v), (-np.inf, 0), mean_range=POSITIVE, log_base=np.zeros_like
    ),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize(
    ("null", "n", "options"),
    [
        (2, 1, {}),
        (2, 7, {}),
        (2, 3000, {}),
        ((1.5, 2.5), 7, {}),
        (2, 7, {"method": "equal-tails"}),
        (2, 7, {"alternative": "less", "randomised": False}),
    ],
)
def test_it_matches_the_closed_form(name, null, n, options):
    ours, known = (ExponentialFamilyTest(f, null, n=n, **options) for f in (COPIES[name], name))
    assert_allclose(ours.critical_values, known.critical_values, rtol=1e-5)
    assert_allclose(ours.randomisation, known.randomisation, atol=1e-5)
    totals = np.unique(np.round(2 * n + np.sqrt(n) * np.array([-1.9, -1, 0, 0.6, 2, 5])))
    assert_allclose(ours.pvalue(totals), known.pvalue(totals), atol=2e-6)
    means = [2 + 3 / np.sqrt(n)]
    assert_allclose(ours.power(means), known.power(means), atol=2e-6)


def test_data_sample_sizes_and_refusals():
    ours, known = (ExponentialFamilyTest(f, 2) for f in (COPIES["poisson"], "poisson"))
    assert_allclose(ours([1, 4, 6]).pvalue, known([1, 4, 6]).pvalue, rtol=1e-7)
    assert ours.sample_size(3) == known.sample_size(3)
    with pytest.raises(ValueError, match="log_base"):
        ExponentialFamilyTest(CumulantFamily(np.exp, mean_range=POSITIVE), 2)
    with pytest.raises(ValueError, match="'unbiased' or 'equal-tails'"):
        ExponentialFamilyTest(COPIES["poisson"], 2, method="likelihood-ratio")
