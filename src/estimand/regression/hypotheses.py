"""Linear functions of coefficients: how they are stated, and the results about them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, fdtri

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import Interval, TestResult
from estimand._core.typing import Data, Floats, Values


@dataclass(frozen=True, eq=False)
class LinearTest(TestResult):
    """A test of a linear hypothesis: chi-square on `df`, or F where `df_resid` is finite.

    Attributes
    ----------
    statistic, pvalue : float or ndarray
    df : int or ndarray
        The number of independent restrictions.
    df_resid : float or ndarray
        The degrees of freedom of the estimated dispersion; infinite if it is known.

    Examples
    --------
    >>> print(es.lm(range(6), [1, 3, 2, 5, 4, 6]).wald_test("x1").pvalue.round(4))
    0.0188
    """

    df: Values
    df_resid: Values

    @classmethod
    def from_chi_square(cls, value: Values, df: Values, df_resid: Values) -> "LinearTest":
        value, positive_df = np.maximum(value, 0), np.where(np.asarray(df) > 0, df, np.nan)
        if np.isinf(df_resid).all():
            return cls(value, chdtrc(positive_df, value), df, df_resid)
        ratio = value / positive_df
        return cls(ratio, fdtrc(positive_df, df_resid, ratio), df, df_resid)


@dataclass(frozen=True, eq=False)
class Contrast:
    """Estimates of linear combinations of coefficients.

    Attributes
    ----------
    estimate, se : float or ndarray
    confidence_interval : Interval
    cov : ndarray
        Their covariance matrix.

    Examples
    --------
    >>> print(es.lm(range(6), [1, 3, 2, 5, 4, 6]).contrast([1, 10]).estimate.round(3))
    10.143
    """

    estimate: Values
    se: Values
    confidence_interval: Interval
    cov: Floats


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The points b with ``(b - centre) @ inv(cov) @ (b - centre) <= threshold``.

    Attributes
    ----------
    centre, cov : ndarray
    threshold : float or ndarray

    Examples
    --------
    >>> es.lm(range(6), [1, 3, 2, 5, 4, 6]).confidence_ellipsoid().contains([[1, 1], [0, 0]])
    array([ True, False])
    """

    centre: Floats
    cov: Floats
    threshold: Values

    @classmethod
    def at_level(cls, centre: Floats, cov: Floats, level: float, df_resid: Values) -> "Ellipsoid":
        size = centre.shape[-1]
        if np.isinf(df_resid).all():
            return cls(centre, cov, chdtri(size, 1 - level))
        return cls(centre, cov, size * fdtri(size, df_resid, level))

    def contains(self, points: Data) -> Values:
        """Whether each point, along the last axis, lies inside."""
        points = checks.floats("points", points)
        if points.shape[-1:] != self.centre.shape[-1:]:
            raise ValueError(f"points need {self.centre.shape[-1]} coordinates, not {points.shape}")
        distances = squared_distance(points - self.centre, self.cov)
        if np.isnan(distances).any():
            warn("an ellipsoid is undefined or flat to rounding error, and then contains nothing")
        return (distances <= self.threshold)[()]

    @property
    def axes(self) -> Floats:
        """The semi-axes as rows, longest first."""
        variances, directions = np.linalg.eigh(self.cov)
        lengths = np.sqrt(np.expand_dims(self.threshold, -1) * np.maximum(variances, 0))
        return np.asarray(lengths[..., None] * np.swapaxes(directions, -1, -2))[..., ::-1, :]


def squared_distance(difference: Floats, cov: Floats) -> Floats:
    """Mahalanobis's; NaN where `cov` is undefined, or too near singular for six digits."""
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
        correlation = cov / scale[..., None] / scale[..., None, :]
        sound = np.isfinite(correlation).all(axis=(-2, -1), keepdims=True)
        variances, directions = np.linalg.eigh(np.where(sound, correlation, 0))
        components = ((difference / scale)[..., None, :] @ directions)[..., 0, :]
        return np.asarray((components**2 / np.where(variances > 1e-10, variances, np.nan)).sum(-1))


def as_matrix(hypothesis: Data, names: list[str], terms: dict[str, list[str]]) -> Floats:
    """One row of multipliers for each function: from numbers, names of coefficients or terms, or
    a dict of multipliers by name."""
    if isinstance(hypothesis, str | dict):
        hypothesis = [hypothesis]
    if not (
        isinstance(hypothesis, list | tuple) and any(isinstance(h, str | dict) for h in hypothesis)
    ):
        matrix = np.atleast_2d(checks.floats("hypothesis", hypothesis))
        if matrix.ndim > 2 or matrix.shape[1] != len(names) or not len(matrix):
            raise ValueError(
                f"a hypothesis needs a multiplier for each of {names}, not shape {matrix.shape}"
            )
        checks.require(np.isfinite(matrix), "hypothesis", matrix, "it must be finite")
        return matrix
    rows: list[dict[str, float]] = []
    for item in hypothesis:
        rows += (
            [item] if isinstance(item, dict) else [{name: 1} for name in terms.get(item, [item])]
        )
    for name in (name for row in rows for name in row if name not in names):
        raise ValueError(f"there is no coefficient or term {name!r}; the coefficients are {names}")
    return np.array([[row.get(name, 0) for name in names] for row in rows], dtype=np.float64)


def independent_rows(matrix: Floats, value: Data) -> tuple[Floats, Floats]:
    """The restrictions ``matrix @ b = value`` without those that earlier ones imply."""
    values = checks.floats("value", value)
    if values.shape not in ((), (len(matrix),)) or not np.isfinite(values).all():
        raise ValueError(f"value must be one finite number or {len(matrix)}, not {value!r}")
    values = np.full(len(matrix), values)
    if (matrix[:, np.count_nonzero(matrix, axis=0) == 1] != 0).any(axis=1).all():
        return matrix, values  # each row has a coefficient to itself
    largest = np.abs(matrix).max(axis=0)
    scaled = matrix / np.where(largest > 0, largest, 1)
    kept: list[int] = list(range(len(matrix)))
    if np.linalg.matrix_rank(scaled) < len(matrix):
        kept = []
        for row in range(len(matrix)):
            kept += [row] * int(np.linalg.matrix_rank(scaled[[*kept, row]]) > len(kept))
        if not kept:
            raise ValueError("the hypothesis restricts nothing: all its multipliers are zero")
        implied = scaled @ np.linalg.lstsq(scaled[kept], values[kept])[0]
        if not np.allclose(implied, values, rtol=0, atol=1e-10 * np.abs(values).max()):
            raise ValueError("the rows of the hypothesis contradict each other")
    return matrix[kept], values[kept]
