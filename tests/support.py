"""What tests of several subjects share."""

import functools
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import estimand as es


@functools.cache
def reference(name):
    """A file of outside reference values; the test is skipped without the folder."""
    folder = os.environ.get("ESTIMAND_REFERENCE")
    if not folder:
        pytest.skip("ESTIMAND_REFERENCE is not set")
    return json.loads(Path(folder, name).read_text())


def reference_cases(name, section=None):
    """Parameters for one test per reference case."""
    if not os.environ.get("ESTIMAND_REFERENCE"):
        return [pytest.param(None, marks=pytest.mark.skip("ESTIMAND_REFERENCE is not set"))]
    cases = reference(name) if section is None else reference(name)[section]
    return [pytest.param(case, id=case["name"]) for case in cases]


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def _unaligned(x):
    view = np.empty(x.size * 8 + 1, dtype=np.uint8)[1:].view(np.float64).reshape(x.shape)
    view[...] = x
    return view


def _columns(x):
    return {f"x{j + 1}": column for j, column in enumerate(x.T)}


# Ways to hold the same small, non-negative whole numbers, in one or two dimensions.
HOLDERS = {
    "list": lambda x: x.tolist(),
    "uint8": lambda x: x.astype(np.uint8),
    "int64": lambda x: x.astype(np.int64),
    "float16": lambda x: x.astype(np.float16),
    "float32": lambda x: x.astype(np.float32),
    "longdouble": lambda x: x.astype(np.longdouble),
    "object": lambda x: x.astype(object),
    "byte-swapped": lambda x: x.astype(np.dtype(float).newbyteorder()),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": _read_only,
    "unaligned": _unaligned,
    "masked": np.ma.masked_array,
    "pandas": lambda x: pd.Series(x) if x.ndim == 1 else pd.DataFrame(_columns(x)),
    "nullable": lambda x: HOLDERS["pandas"](x).astype("Int64"),
    "polars": lambda x: pl.Series(x) if x.ndim == 1 else pl.DataFrame(_columns(x)),
    "arrow": lambda x: pa.array(x) if x.ndim == 1 else pa.table(_columns(x)),
}
every_holder = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)

# Samples that defeat a method tuned to one distribution.
SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "sorted": lambda rng, n: np.sort(rng.random(n)),
    "descending": lambda rng, n: -np.arange(n, dtype=float),
    "tied": lambda rng, n: rng.poisson(3, n).astype(float),
    "binary": lambda rng, n: rng.permutation(n) % 2 * 1.0,
    "constant": lambda rng, n: np.full(n, 2.5),
    "offset": lambda rng, n: 1e9 + rng.random(n),
    "zero-inflated": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.4),
    "two clusters": lambda rng, n: rng.normal(size=n) + 1e12 * rng.integers(2, size=n),
    "every magnitude": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-320, 308, n),
    "infinite": lambda rng, n: rng.choice([-np.inf, np.inf, 1.0, 2.0], n) * rng.uniform(1, 2, n),
}
every_shape = pytest.mark.parametrize("make", SHAPES.values(), ids=SHAPES)


def simulate_glm(rng, family, shape):
    """Normal columns and a response of moderate strength; gamma means follow the log link."""
    X = rng.normal(size=shape)
    eta = 0.3 + X @ rng.normal(0, 0.4 / np.sqrt(shape[-1]), shape[-1])
    draw = {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: rng.logistic(size=eta.shape) < eta,
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(4, np.exp(eta) / 4),
    }
    return X, draw[family]().astype(float)


def glm_arguments(case):
    """The arguments of `glm` for one of R's reference fits."""
    arguments = {name: case[name] for name in ("X", "y", "family", "link", "weights", "offset")}
    if case["theta"] is not None:
        arguments["family"] = es.families.NegativeBinomial(case["theta"])
    return arguments


def assert_follows(draws, cdf):
    """Chains (chain, draw) put the right mass under each decile, to 4 Monte Carlo errors."""
    for level in np.arange(1, 10) / 10:
        below = cdf(draws) < level
        error = np.sqrt(level * (1 - level) / es.ess(below, method="mean"))
        assert abs(below.mean() - level) < 4 * error < 0.08


def quietly(call, *args, **options):
    """Call without the library's warnings, where another test covers them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", es.EstimandWarning)
        return call(*args, **options)
