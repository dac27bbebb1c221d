"""Log probabilities of intervals under conjugate laws, with relative accuracy however far out."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import logsumexp, roots_laguerre

from estimand._core.typing import Values

_NODES, _WEIGHTS = roots_laguerre(12)


def _log_tail(law: Any, edge: float, upper: bool) -> Values:
    """SciPy takes the logarithm of most tails only after they have underflowed. That far out the
    density of the log parameter falls almost exponentially, which suits Laguerre's rule."""
    values = law.logsf(edge) if upper else law.logcdf(edge)
    lost = values < -700
    if law.dist.name == "norm" or not (0 < edge < law.dist.b and lost.any()):
        return values

    def height(distance: Values) -> Values:
        point = edge * np.exp(distance if upper else -distance)
        return law.logpdf(point) + np.log(point)

    step = 1e-6 * min(1, np.log(law.dist.b / edge))
    length = np.where(lost, step / (height(0) - height(step)), 1)
    terms = [height(length * x) + x + np.log(w) for x, w in zip(_NODES, _WEIGHTS, strict=True)]
    return np.where(lost, np.fmax(logsumexp(terms, axis=0) + np.log(length), -np.inf), values)


def normal_log_probability(
    centre: Values, spread: Values, low: float, high: float, inside: bool
) -> Values:
    """A spread of 0 is a point mass."""
    smooth: Values = log_probability(
        stats.norm(centre, np.where(spread > 0, spread, 1)), low, high, inside
    )
    point = np.where(((low <= centre) & (centre <= high)) == inside, 0, -np.inf)
    return np.asarray(np.where(spread > 0, smooth, point))[()]


def log_probability(law: Any, low: float, high: float, inside: bool) -> Values:
    """Of an interval or its complement under a SciPy law, from the tails that keep their digits."""
    with np.errstate(all="ignore"):
        below, above = _log_tail(law, low, False), _log_tail(law, high, True)
        if not inside:
            return np.logaddexp(below, above)
        whole: Values = np.where(
            below < above, _log_tail(law, high, False), _log_tail(law, low, True)
        )
        part = np.log(-np.expm1(np.minimum(below, above) - whole))
    return np.where(whole > -np.inf, whole + part, -np.inf)[()]
