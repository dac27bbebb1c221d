"""The upper tail of the studentized range, at full relative accuracy.

SciPy's takes milliseconds for each value and has an absolute error of about 1e-12. Here both
integrals, over the largest value and over the log of the range, are trapezoid sums, which converge
geometrically for such smooth integrands. All values share the nodes of the second.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, stdtrit

from estimand._core import threads
from estimand._core.typing import Floats
from estimand.families._sampling_laws import poisson_peak

# No range of normal values exceeds this with a probability that a float can hold.
_WIDEST = 56.0


def _range_tail(w: Floats, k: int) -> Floats:
    """P(range > w) for k standard normal values."""
    step = 0.5 / math.sqrt(2 * math.log(k))
    z = w[:, None] / 2 + np.arange(-8.5, 8.5, step)
    top = ndtr(z)
    with np.errstate(divide="ignore"):
        spread = -np.expm1((k - 1) * np.log1p(-np.minimum(ndtr(z - w[:, None]) / top, 1)))
    terms = np.exp((k - 1) * np.log(top) - z * z / 2) * spread
    return np.asarray(k * step / math.sqrt(2 * math.pi) * terms.sum(axis=1))


class StudentizedRange:
    """The law of the range of k normal values over an estimate of their scale on df degrees."""

    def __init__(self, k: int, df: float) -> None:
        self.k, self.df = k, df
        self.step = 1 / math.hypot(2.2 * math.sqrt(df), 9 * math.log(k + 1))
        # The log of the scale estimate has lost a factor exp(-36) of its density by these ends.
        self.left, self.right = 36 / df + 6 / math.sqrt(df), math.log1p(9 / math.sqrt(df) + 9 / df)
        self.known: dict[int, float] = {}

    def _at_nodes(self, nodes: Floats) -> Floats:
        wanted, index = np.unique(nodes, return_inverse=True)
        if new := [node for node in wanted.tolist() if node not in self.known]:
            tails = _range_tail(np.exp(np.array(new) * self.step), self.k)
            self.known.update(zip(new, tails.tolist(), strict=True))
        return np.array([self.known[node] for node in wanted.tolist()])[index].reshape(nodes.shape)

    def sf(self, q: Floats) -> Floats:
        out, df = np.where(np.isnan(q), np.nan, q <= 1e-18), self.df
        inside = np.flatnonzero((q > 1e-18) & (q < 1e150))
        if not len(inside):
            return out
        logs = np.log(q[inside])
        # A large q is reached through a small estimate of the scale.
        low = logs - np.log1p(q[inside] ** 2 / (2 * df)) / 2 - self.left
        high = np.minimum(logs + self.right, math.log(_WIDEST))
        count = max(int((high - low).max() / self.step), 0) + 2
        constant = float(poisson_peak(df / 2)) + math.log(df * self.step)
        for part in threads.split(len(inside), (1 << 18) // count):
            nodes = np.floor(low[part] / self.step)[:, None] + np.arange(count)
            u = nodes * self.step - logs[part, None]
            weights = np.exp(constant + df * (u - np.expm1(2 * u) / 2))
            out[inside[part]] = np.vecdot(weights, self._at_nodes(nodes))
        return np.minimum(out, 1)

    def isf(self, level: float) -> float:
        # Between one comparison's critical value and Bonferroni's.
        low, high = -math.sqrt(2) * stdtrit(self.df, [level / 2, level / (self.k * (self.k - 1))])
        if self.k == 2:
            return float(low)

        def excess(log_q: float) -> float:
            return math.log(self.sf(np.exp([log_q]))[0] / level)

        return math.exp(brentq(excess, math.log(low) - 0.01, math.log(high) + 0.01, xtol=1e-13))
