import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import estimand as es
from estimand._core import _elementary, simd

TINY, HUGE = 5e-324, np.finfo(float).max


def evaluate(name, x):
    x = np.array(x, dtype=float)
    out = np.empty_like(x)
    _elementary.evaluate(name, x, out)
    return out


def every_binade(rng, size):
    return rng.integers(1, np.float64(HUGE).view(np.int64), size).view(np.float64)


ARGUMENTS = {
    "exp": lambda rng: [
        rng.uniform(-745.13, 709.78, 6000),
        rng.uniform(-745.13, -707, 2000),
        (np.arange(-1074, 1024) + 0.5) * np.log(2),
        rng.choice([-1, 1], 2000) * 10 ** rng.uniform(-320, 0, 2000),
        [709.782712893384, -745.1332191019411],
    ],
    "log": lambda rng: [
        every_binade(rng, 5000),
        rng.uniform(0.5, 2, 5000),
        1 + rng.normal(size=2000) * 10 ** rng.uniform(-16, -1, 2000),
        TINY * 2 ** rng.uniform(0, 53, 1000),
        [TINY, HUGE, np.sqrt(0.5), np.sqrt(2)],
    ],
    "log1p": lambda rng: [
        every_binade(rng, 3000),
        rng.uniform(-1, 2, 5000),
        -(10 ** rng.uniform(-320, -1e-15, 2000)),
        rng.normal(size=2000) * 1e-16,
    ],
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_error_is_under_two_ulp_over_the_whole_range(name, rng):
    x = np.concatenate(ARGUMENTS[name](rng))
    with mpmath.workprec(120):
        exact = [getattr(mpmath, name)(value) for value in x]
        errors = [
            abs(got - true) / np.spacing(min(abs(float(true)), HUGE / 2))
            for got, true in zip(evaluate(name, x).tolist(), exact, strict=True)
        ]
    assert all(error < 2 for error in errors)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [709.7827128933841, 1e300, np.inf], [np.inf] * 3),
        ("exp", [-745.2, -1e300, -np.inf, -745.1], [0, 0, 0, TINY]),
        ("exp", [0, -0.0, TINY, np.nan], [1, 1, 1, np.nan]),
        ("log", [0, -0.0, 1, np.inf], [-np.inf, -np.inf, 0, np.inf]),
        ("log", [-1, -TINY, -np.inf, np.nan], [np.nan] * 4),
        ("log1p", [-1, -2, 0, np.inf, np.nan], [-np.inf, np.nan, 0, np.inf, np.nan]),
    ],
)
def test_special_values(name, x, expected):
    assert_array_equal(evaluate(name, x), expected)


def test_the_chosen_build_is_the_one_loaded(capsys):
    requested = os.environ.get("ESTIMAND_SIMD") or simd.SUPPORTED[-1]
    assert _elementary.LANES in {"baseline": (1, 2), "v3": (4,), "v4": (8,)}[requested]
    es.show_config()
    report = capsys.readouterr().out
    assert f"instruction set  {requested} " in report
    assert np.__version__ in report


def test_an_unknown_instruction_set_is_refused():
    run = subprocess.run(
        [sys.executable, "-c", "import estimand"],
        env={**os.environ, "ESTIMAND_SIMD": "v9"},
        capture_output=True,
        text=True,
    )
    assert "ESTIMAND_SIMD='v9' is not available" in run.stderr
