import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es

N = 40_000


@pytest.fixture(scope="module")
def study():
    def experiment(rng, size, shift):
        x = rng.normal(shift, 2, size)
        return {
            "x": x,
            "pvalue": stats.norm.sf(x / 2),
            "b_low": x - 3,
            "b_high": x + 3,
            "up": x > 0,
        }

    return es.simulate(experiment, N, grid={"shift": [0, 1]}, batched=True, rng=1)


def test_each_measure_and_its_error_against_theory(study):
    table = study.summary(truth=-0.5)
    assert table.rows == ["x", "pvalue", "up", "b"] * 2
    for first, shift in [(0, 0), (4, 1)]:
        bias, power = shift + 0.5, stats.norm.sf(stats.norm.isf(0.05) - shift / 2)
        covered = np.diff(stats.norm(bias, 2).cdf([-3, 3]))[0]
        rmse = np.hypot(2, bias)
        for row, name, value, variance in [
            (0, "mean", shift, 4),
            (0, "bias", bias, 4),
            (0, "variance", 4, 32),
            (0, "rmse", rmse, (32 + 16 * bias**2) / (4 * rmse**2)),
            (1, "rejection_rate", power, power * (1 - power)),
            (3, "coverage", covered, covered * (1 - covered)),
        ]:
            error = np.sqrt(variance / N)
            assert abs(table[name][first + row] - value) < 4 * error
            assert_allclose(table[f"{name}_se"][first + row], error, rtol=0.04)
    assert_allclose(table["width"][3], 6)
    assert np.isnan(table["bias"][1:4]).all()


def test_a_truth_for_each_setting_and_result(study):
    table = study.summary(lambda shift: {"x": shift})
    assert_allclose(table["bias"][::4], study.values["x"].mean(axis=1) - [0, 1])
    assert "coverage" not in table.columns
    frame = table.to_frame()
    assert_array_equal(frame["shift"], [0] * 4 + [1] * 4)
    with pytest.raises(ValueError, match="truth names 'y'"):
        study.summary({"y": 0})
    with pytest.raises(ValueError, match="truth has shape"):
        study.summary([0, 1])


def test_nan_is_counted_and_left_out():
    study = es.simulate(lambda rng: 0.05 if rng.random() < 0.5 else np.nan, 100, rng=2)
    table = study.summary(pvalues="value")
    assert table["used"] == np.isfinite(study.values).sum() < 100
    assert table["rejection_rate"] == 1


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_ties_with_alpha_and_the_truth_survive_rounding(kind):
    result = {"pvalue": kind(1 - 0.95), "ci": es.Interval(kind(0.1 + 0.2), 1)}
    study = es.simulate(lambda rng: result, 3)
    assert study.summary(0.3)["rejection_rate"][0] == study.summary(0.3)["coverage"][1] == 1
    assert study.summary(0.2999999)["coverage"][1] == 0
