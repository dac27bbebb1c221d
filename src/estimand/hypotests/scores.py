"""Scores for linear rank tests."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from estimand._core import checks, threads
from estimand._core.typing import Floats
from estimand.hypotests.arguments import bounded_count

Generator = Callable[[Floats], Any]

# Each name's score-generating function, and its usual kind.
_NAMED: dict[str, tuple[Generator, str]] = {
    "wilcoxon": (lambda u: 2 * u - 1, "ranks"),
    "van_der_waerden": (special.ndtri, "plug_in"),
    "fisher_yates": (special.ndtri, "expected"),
    "savage": (lambda u: -np.log1p(-u) - 1, "expected"),
    "median": (lambda u: np.sign(2 * u - 1), "plug_in"),
}
_KINDS = ("plug_in", "expected", "averaged")
_TOWARDS_ZERO = 8.0 ** np.arange(-20, 0)
_EDGES = np.concatenate([[0], _TOWARDS_ZERO, 1 - _TOWARDS_ZERO[:2:-1], [1]])


def rank_scores(n: int, scores: str | Generator = "wilcoxon", *, kind: str | None = None) -> Floats:
    """The scores of the ranks 1 to n, from a score-generating function J on (0, 1).

    The locally most powerful rank test against a family with score function l has
    ``J(u) = l(ppf(u))`` and the "expected" kind.

    Parameters
    ----------
    n : int
    scores : str or callable
        A vectorised J, or a name: "wilcoxon" (best for a logistic shift), "van_der_waerden" or
        "fisher_yates" (normal shift), "median" (Laplace shift), "savage" (exponential scale).
    kind : {"plug_in", "expected", "averaged"}, optional
        J at ``i / (n + 1)``; its mean at the i-th uniform order statistic; or its mean over the
        i-th of n equal cells. By default "expected" for Fisher-Yates and Savage, the ranks
        themselves for Wilcoxon, and otherwise "plug_in".

    Returns
    -------
    ndarray

    Examples
    --------
    >>> es.hypotests.rank_scores(5, "savage") * 60
    array([-48., -33., -13.,  17.,  77.])
    >>> es.hypotests.rank_scores(5, "median", kind="expected")
    array([-0.9375, -0.625 ,  0.    ,  0.625 ,  0.9375])
    """
    n = bounded_count("n", n, most=10**11)
    kind = None if kind is None else checks.option("kind", kind, _KINDS)
    if callable(scores):
        return _generated(n, scores, kind or "plug_in")
    spelled = scores.replace("-", "_").replace(" ", "_") if isinstance(scores, str) else scores
    name = checks.option("scores", spelled, _NAMED)
    generator, usual = _NAMED[name]
    kind, ranks = kind or usual, np.arange(1.0, n + 1)
    if kind == "ranks":
        return ranks
    if kind == "expected" and generator is special.ndtri:
        return _expected_normal(n).copy()
    if kind == "expected" and name == "savage":
        return np.asarray(special.digamma(n + 1) - special.digamma(ranks[::-1]) - 1)
    if kind == "expected" and name == "median":
        values = 1 - 2 * special.betainc(ranks, ranks[::-1], 0.5)
    else:
        values = _generated(
            n, generator, "plug_in" if name == "wilcoxon" and kind == "expected" else kind
        )
    # Exact antisymmetry keeps equal sums equal.
    return values if name == "savage" else (values - values[::-1]) / 2


def _generated(n: int, generator: Generator, kind: str) -> Floats:
    def evaluate(u: Floats) -> Floats:
        inside = np.clip(u, 1e-300, 1 - 2.0**-53).ravel()
        values = checks.floats("the value of scores", generator(inside))
        if values.shape != inside.shape:
            raise ValueError("scores must give one value for each point of an array in (0, 1)")
        return values.reshape(u.shape)

    if kind == "plug_in":
        values = evaluate(np.arange(1, n + 1) / (n + 1))
    else:
        # Imported here, since it takes longer to load than this package.
        from estimand.families.laws import integrate

        def expected(ranks: Floats) -> Floats:
            a, b = ranks[:, None], n + 1 - ranks[:, None]
            levels = np.array([1e-18, 1e-9, 1e-3, 0.5, 1 - 1e-3, 1 - 1e-9, 1 - 1e-16])
            edges = np.union1d(_EDGES, special.betaincinv(a[[0, -1]], b[[0, -1]], levels))

            def weighted(u: Floats) -> Floats:
                logs = special.xlogy(a - 1, u) + special.xlog1py(b - 1, -u) - special.betaln(a, b)
                return np.asarray(np.exp(logs) * evaluate(u))

            return integrate(weighted, edges, 1e-13)

        def averaged(ranks: Floats) -> Floats:
            return integrate(lambda v: evaluate((ranks[:, None] - 1 + v) / n), _EDGES, 1e-13)

        solve, ranks = expected if kind == "expected" else averaged, np.arange(1.0, n + 1)
        with np.errstate(all="ignore"):
            values = np.concatenate([solve(ranks[some]) for some in threads.split(n, 64)])
    checks.finite("scores", values)
    return values


@functools.lru_cache(maxsize=4)
def _expected_normal(n: int) -> Floats:
    """The trapezoidal rule on the logit of each uniform order statistic, which is nearly normal."""

    def task(some: slice) -> Floats:
        a = np.arange(some.start + 1.0, some.stop + 1)[:, None]
        b = n + 1 - a
        # The first few have exponential tails, which the sinh reaches.
        z = np.arange(-70, 71) / 6 if some.start == 0 else np.arange(-13, 14) * 0.7
        reach, stretch = (3 * np.sinh(z / 3), np.cosh(z / 3)) if some.start == 0 else (z, 1)
        step = np.sqrt(1 / a + 1 / b) * reach
        weights = stretch * np.exp(a * step - (n + 1) * np.log1p(a / (n + 1) * np.expm1(step)))
        logit = np.log(a / b) + step
        values = -np.sign(logit) * special.ndtri(special.expit(-np.abs(logit)))
        return np.asarray((weights * values).sum(axis=1) / weights.sum(axis=1))

    half = np.concatenate([[], *threads.run(task, threads.split(n // 2, 1024), None)])
    return np.concatenate([half, [0] * (n % 2), -half[::-1]])
