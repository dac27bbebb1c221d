import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from estimand.sampling import FiniteChain

PROPOSAL = [[0, 0.5, 0.5], [0.25, 0, 0.75], [0.5, 0.5, 0]]


def test_the_metropolis_hastings_kernel():
    chain = FiniteChain.metropolis_hastings([2, 3, 5], PROPOSAL)
    assert_allclose(
        chain.kernel, [[0.125, 0.375, 0.5], [0.25, 0, 0.75], [0.2, 0.45, 0.35]], atol=1e-15
    )
    assert_allclose(chain.stationary, [0.2, 0.3, 0.5])
    assert (chain.is_irreducible, chain.is_reversible, chain.period) == (True, True, 1)
    assert_allclose(chain.power(3), np.linalg.matrix_power(chain.kernel, 3))
    assert_allclose(chain.power(10**18), [[0.2, 0.3, 0.5]] * 3, rtol=1e-13)


def test_a_chain_outside_the_support_enters_it():
    path = [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
    chain = FiniteChain.metropolis_hastings([0, 0, 1], path)
    assert_allclose(chain.power(1000)[0], [0, 0, 1], atol=1e-12)
    assert not chain.is_irreducible
    assert_array_equal(chain.stationary, [0, 0, 1])


def test_a_cycle_is_stationary_without_balance():
    chain = FiniteChain(scipy.sparse.csr_array(np.roll(np.eye(6), 1, axis=1)))
    assert (chain.period, chain.is_reversible) == (6, False)
    assert_allclose(chain.balance_residual, 1 / 6)
    assert chain.sample(8, 4).tolist() == [4, 5, 0, 1, 2, 3, 4, 5]


def test_tiny_probabilities_keep_their_digits():
    n = 300
    up = 1 - np.arange(n) / n
    ehrenfest = FiniteChain(np.diag(up, 1) + np.diag(up[::-1], -1))
    assert_allclose(ehrenfest.stationary, stats.binom(n, 0.5).pmf(np.arange(n + 1)), rtol=1e-11)
    assert (ehrenfest.period, ehrenfest.is_reversible) == (2, True)
    assert_allclose(FiniteChain([[1, 1e-20], [3e-20, 1]]).stationary, [0.75, 0.25])


def test_a_dense_chain(rng):
    kernel = rng.dirichlet(np.ones(150), 150)
    law = FiniteChain(kernel).stationary
    assert_allclose(law @ kernel, law, rtol=1e-13)


def test_several_classes():
    chain = FiniteChain([[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
    assert_array_equal(chain.stationary_laws, [[1, 0, 0, 0], [0, 0, 0.5, 0.5]])
    with pytest.raises(ValueError, match="2 recurrent classes"):
        _ = chain.stationary
    with pytest.raises(ValueError, match="each row of kernel must sum to 1"):
        FiniteChain([[0.5, 0.2], [0.5, 0.8]])


@pytest.mark.parametrize(("length", "size"), [(2_200_000, ()), (3, 600_000)])
def test_paths_follow_the_kernel(length, size):
    chain = FiniteChain(PROPOSAL)
    paths = chain.sample(length, size=size, rng=1)
    steps = np.bincount((3 * paths[..., :-1] + paths[..., 1:]).ravel(), minlength=9).reshape(3, 3)
    assert_allclose(steps / steps.sum(), chain.stationary[:, None] * PROPOSAL, rtol=0.01)
