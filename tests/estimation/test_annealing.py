import numpy as np
import pytest
from numpy.testing import assert_allclose

from estimand.estimation import anneal

DATA = np.array([1, 2, 4, 7, 11])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("unit", "height"), [(1, 1), (1e-8, 1e9), (1e7, 1e-9)])
def test_it_leaves_a_local_maximum(seed, unit, height):
    found = anneal(
        lambda t: -height * np.log1p((DATA - t / unit) ** 2).sum(), 3.40673 * unit, rng=seed
    )
    assert_allclose(found.x / unit, 2.29103, atol=1e-5)
    assert (np.diff(found.trace) >= 0).all()


def rastrigin(x):
    return -(x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum(axis=-1)


@pytest.mark.parametrize("vectorized", [False, True])
def test_thousands_of_peaks_in_a_box(vectorized):
    found = anneal(rastrigin, [4, -3, 2, 5], bounds=(-5.12, 5.12), vectorized=vectorized, rng=1)
    assert_allclose(found.x, 0, atol=1e-6)


def test_a_maximum_on_a_bound_and_a_given_schedule():
    assert anneal(lambda x: np.sqrt(x[0]), 0.5, bounds=(0, 2), rng=1).x == 2
    rough = anneal(rastrigin, 3, temperatures=[30, 10, 3, 1], sweeps=200, polish=False, rng=1)
    assert 0 < abs(rough.x[0]) < 0.05
    assert rough.value == rastrigin(rough.x)
    with pytest.raises(ValueError, match="temperatures"):
        anneal(rastrigin, 3, temperatures=[1, 0])


def test_a_plateau_and_an_unbounded_objective():
    assert anneal(lambda x: -np.floor(np.abs(x - 3)).sum(), [-10, 2], rng=1).value == 0
    with pytest.raises(RuntimeError, match="may be unbounded"):
        anneal(lambda x: x[0], 2, rng=1)
