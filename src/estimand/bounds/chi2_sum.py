"""The law of a weighted sum of chi-square variables."""

from dataclasses import dataclass

import numpy as np

from estimand._core import checks, threads
from estimand._core.errors import ConvergenceError
from estimand._core.typing import Data, Floats, Seed, Values
from estimand.bounds import _chi2_sum
from estimand.families.samples import positive


@dataclass(frozen=True, eq=False)
class WeightedChi2:
    """The law made by `weighted_chi2`. Its methods broadcast, as those of SciPy's laws do.

    Attributes
    ----------
    weights, df : ndarray
        The distinct non-zero weights, and the degrees of freedom of each.

    Examples
    --------
    >>> print(es.weighted_chi2([3, -1]).mean())
    2.0
    """

    weights: Floats
    df: Floats
    _workers: int | None = None

    def mean(self) -> float:
        """The mean."""
        return float(self.weights @ self.df)

    def var(self) -> float:
        """The variance."""
        return float(2 * self.weights**2 @ self.df)

    def std(self) -> float:
        """The standard deviation."""
        return float(np.sqrt(self.var()))

    def mgf(self, t: Data) -> Values:
        """The mean of exp(t Q); infinite where it does not exist."""
        rates = 2 * checks.floats("t", t)[..., None] * self.weights
        with np.errstate(divide="ignore", over="ignore"):
            return np.exp(-(np.log1p(-np.minimum(rates, 1)) * self.df).sum(axis=-1) / 2)

    def support(self) -> tuple[float, float]:
        """The ends of the range."""
        return (
            -np.inf if (self.weights < 0).any() else 0,
            np.inf if (self.weights > 0).any() else 0,
        )

    def _evaluate(self, sign: int, given: Floats, inverse: bool) -> Floats:
        """The log upper tail of sign * Q, or the points with given log tails."""
        unit = np.abs(self.weights).max()
        flat = checks.contiguous(given if inverse else given / unit).ravel()
        out, weights = np.empty_like(flat), self.weights / unit

        def task(part: slice) -> None:
            _chi2_sum.evaluate(weights, self.df, sign, inverse, flat[part], out[part])

        size = (1000 if inverse else 5000) // (20 + len(weights) + 4 * int((self.df > 2).sum()))
        threads.run(task, threads.split(len(flat), size), self._workers, "chi-square")
        if (np.isnan(out) > np.isnan(flat)).any():
            raise ConvergenceError(f"the inversion integral did not converge for df = {self.df}")
        return (out * unit if inverse else out).reshape(given.shape)

    def _log_tail(self, x: Data, sign: int) -> Values:
        t = checks.floats("x", x)
        if not len(self.weights):
            return np.where(np.isnan(t), t, np.where((t < 0) == (sign > 0), 0, -np.inf))[()]
        return self._evaluate(sign, sign * t, False)[()]

    def logsf(self, x: Data) -> Values:
        """The log of P(Q > x), also where that underflows."""
        return self._log_tail(x, 1)

    def logcdf(self, x: Data) -> Values:
        """The log of P(Q <= x)."""
        return self._log_tail(x, -1)

    def sf(self, x: Data) -> Values:
        """P(Q > x)."""
        return np.exp(self.logsf(x))

    def cdf(self, x: Data) -> Values:
        """P(Q <= x)."""
        return np.exp(self.logcdf(x))

    def _quantile(self, q: Data, sign: int) -> Values:
        level = checks.floats("q", q)
        checks.require(~((level < 0) | (level > 1)), "q", level, "a probability lies in [0, 1]")
        out = np.array(0 * level)
        for side, chosen in [(sign, level <= 0.5), (-sign, level > 0.5)]:
            if len(self.weights) and chosen.any():
                with np.errstate(divide="ignore"):
                    tail = np.log(np.minimum(level, 1 - level)[chosen])
                out[chosen] = side * self._evaluate(side, tail, True) + 0.0
        return out[()]

    def isf(self, q: Data) -> Values:
        """The point that is exceeded with probability q."""
        return self._quantile(q, 1)

    def ppf(self, q: Data) -> Values:
        """The quantile function."""
        return self._quantile(q, -1)

    def rvs(self, size: int, rng: Seed = None) -> Floats:
        """Independent draws."""
        generator, draws = np.random.default_rng(rng), np.zeros(checks.count("size", size, 0))
        for weight, df in zip(self.weights, self.df, strict=True):
            draws += weight * generator.chisquare(df, len(draws))
        return draws


def weighted_chi2(weights: Data, df: Data = 1, *, workers: int | None = None) -> WeightedChi2:
    """The law of a weighted sum of independent chi-square variables.

    It is the law of a quadratic form in standard normal variables, whose eigenvalues are the
    weights. Both tails are computed to about ten relative digits, however small they are.

    Parameters
    ----------
    weights : array_like
        Of either sign.
    df : array_like
        The degrees of freedom of each term.
    workers : int, optional

    Returns
    -------
    WeightedChi2
        It has `cdf`, `sf`, `logcdf`, `logsf`, `ppf`, `isf`, `mean`, `var`, `mgf` and `rvs`.

    Examples
    --------
    >>> law = es.weighted_chi2([1, 0.5, 0.25])
    >>> print(f"{law.isf(0.05):.4f} {law.sf(60):.4e}")
    4.9291 1.5663e-14
    """
    threads.check_workers(workers)
    values = checks.vector("weights", np.atleast_1d(checks.floats("weights", weights)))
    checks.finite("weights", values)
    counts = positive("df", df)
    if not len(values) or counts.shape not in ((), values.shape):
        raise ValueError(f"weights, of shape {values.shape}, must be non-empty and match df")
    distinct, index = np.unique(values, return_inverse=True)
    counts = np.bincount(index, np.broadcast_to(counts, values.shape)).astype(float)
    return WeightedChi2(distinct[distinct != 0], counts[distinct != 0], workers)
