"""The analysis of variance of one-way, block and factorial layouts."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from estimand._core import checks
from estimand._core.errors import warn
from estimand._core.results import Table, Tabular
from estimand._core.typing import Array, Data, Floats, Values
from estimand.hypotests import _layouts
from estimand.hypotests.arguments import unit_of
from estimand.hypotests.cell_means import Cells, Solved, Term, within
from estimand.hypotests.comparisons import ADJUSTMENTS, Comparisons
from estimand.hypotests.grouping import grouped_records
from estimand.hypotests.linear import FTest
from estimand.regression import LinearTest

_KINDS = {"sequential": "I", "marginal": "II", "partial": "III"}


@dataclass(frozen=True, repr=False, eq=False)
class Anova(Tabular):
    """An analysis of variance, made by `anova`. It prints as its table.

    Attributes
    ----------
    terms : list of str
    df, sum_squares : ndarray
        For each term, and last for the residual.
    statistic, pvalue : ndarray
        The F test of each term.
    levels : dict
        The levels of each factor, in order.
    kind : str

    Examples
    --------
    >>> es.hypotests.anova([1, 2, 3, 2, 4, 6], list("aaabbb")).means()["mean"]
    array([2., 4.])
    """

    terms: list[str]
    df: Array
    sum_squares: Floats
    statistic: Floats
    pvalue: Floats
    levels: dict[str, Array]
    kind: str
    _cells: Cells
    _model: list[Term]
    # NaN if no test is possible. It and the cells are of the response over `_unit`.
    _variance: float
    _unit: float

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return int(self.df[-1])

    @property
    def mean_squares(self) -> Floats:
        """Each sum of squares over its degrees of freedom."""
        return self.sum_squares / np.where(self.df > 0, self.df, np.nan)

    @property
    def sigma(self) -> float:
        """The estimated standard deviation of an error."""
        if np.isnan(self._variance):
            return float(np.sqrt(self.mean_squares[-1]))
        return math.sqrt(self._variance) * self._unit

    def summary(self) -> Table:
        """The table, with the columns "df", "sum_sq", "mean_sq", "F" and "p"."""
        columns = {"df": self.df, "sum_sq": self.sum_squares, "mean_sq": self.mean_squares}
        columns |= {"F": np.append(self.statistic, np.nan), "p": np.append(self.pvalue, np.nan)}
        title = f"Analysis of variance, {self.kind} (type {_KINDS[self.kind]})"
        return Table(title, [*self.terms, "residual"], columns)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _term(self, name: str | None) -> Term:
        """By default the first. Any combination of the factors has means, in the model or not."""
        return self._model[1] if name is None else _parsed(name, list(self.levels))

    def _labels(self, term: Term) -> list[str]:
        levels = list(self.levels.values())
        return [":".join(map(str, cell)) for cell in itertools.product(*(levels[j] for j in term))]

    @functools.cached_property
    def _solved(self) -> Solved:
        return self._cells.solve(self._model)

    def _combine(self, term: Term, weights: Data) -> tuple[Floats, Floats]:
        """Combinations of a term's marginal means less the origin, and their standard errors."""
        estimate, variances = self._cells.combine(self._solved, term, weights)
        if np.isnan(estimate).any():
            warn("empty cells leave some of these without an estimate, and they are NaN")
        return estimate * self._unit, np.sqrt(self._variance * variances) * self._unit

    def means(self, term: str | None = None) -> Table:
        """The fitted mean at each level of a term, with equal weight on the levels of the other
        factors: the least-squares or marginal means. The columns are "n", "mean" and "se"."""
        chosen = self._term(term)
        estimate, se = self._combine(chosen, None)
        columns = {"n": self._cells.margin(chosen)[1].astype(int)}
        columns |= {"mean": self._cells.origin * self._unit + estimate, "se": se}
        return Table("Means", self._labels(chosen), columns)

    def effects(self, term: str | None = None) -> Table:
        """The `means` less all effects of lower order, so that they sum to zero over each factor
        when weighted by its counts. The columns are "effect" and "se"."""
        chosen, cells = self._term(term), self._cells
        shares = [cells.margin((j,))[1] / cells.counts.sum() for j in chosen]
        if len(cells.shape) == 1:
            estimate = (cells.means - shares[0] @ cells.means) * self._unit
            se = np.sqrt(self._variance * (1 - shares[0]) / cells.counts) * self._unit
        else:
            centring = functools.reduce(np.kron, [np.eye(len(w)) - w for w in shares])
            estimate, se = self._combine(chosen, centring)
        return Table("Effects", self._labels(chosen), {"effect": estimate, "se": se})

    def contrasts(
        self,
        term: str | None = None,
        weights: Data = None,
        *,
        method: str | None = None,
        confidence_level: float = 0.95,
    ) -> Comparisons:
        """Contrasts of a term's `means`, with intervals that hold for all of them at once.

        Parameters
        ----------
        term : str, optional
            By default the first.
        weights : array_like, optional
            A multiplier for each mean, or rows of them, or a dict of such rows by name. By default
            all differences of a later level less an earlier one.
        method : {"tukey", "scheffe", "bonferroni", "none"}, optional
            Tukey's, the default for all pairs, is exact if they are balanced, and is otherwise
            Kramer's form. Scheffé's, the default for `weights`, covers every contrast, even one
            that the data suggested.
        confidence_level : float
        """
        chosen, level = self._term(term), checks.confidence_level(confidence_level)
        default = "tukey" if weights is None else "scheffe"
        method = checks.option("method", default if method is None else method, ADJUSTMENTS)
        labels = self._labels(chosen)
        size = dimension = len(labels)
        if size < 2:
            raise ValueError("the term has one level, so there is nothing to compare")
        if weights is None:
            if size > 3000:
                raise ValueError(
                    f"all pairs of {size} means are over the limit of 3000; give weights"
                )
            pairs = np.column_stack(np.triu_indices(size, 1)).ravel()
            signs, starts = np.resize([-1.0, 1.0], len(pairs)), np.arange(0, len(pairs) + 1, 2)
            names = [f"{b} - {a}" for a, b in itertools.combinations(labels, 2)]
            estimate, se = self._combine(chosen, csr_array((signs, pairs, starts)))
            dimension -= 1
        elif method == "tukey":
            raise ValueError("Tukey's method is for all pairs; use 'scheffe' or 'bonferroni'")
        else:
            named = isinstance(weights, Mapping)
            rows = np.atleast_2d(
                checks.floats("weights", [*weights.values()] if named else weights)
            )
            if rows.shape[1:] != (size,):
                raise ValueError(f"weights need a multiplier for each of {labels}")
            checks.finite("weights", rows)
            if not rows.any(axis=1).all():
                raise ValueError("a row of weights is all zero")
            names = [*map(str, weights)] if named else [f"c{i + 1}" for i in range(len(rows))]
            totals = rows.sum(axis=1)
            totals[np.abs(totals) < 1e-12 * np.abs(rows).sum(axis=1)] = 0
            estimate, se = self._combine(chosen, rows)
            estimate = estimate + self._cells.origin * self._unit * totals
            dimension -= not totals.any()
        return Comparisons(names, estimate, se, method, level, self.df_resid, size, dimension)

    def test(self, term: str | None = None, *, alpha: float = 0.05) -> FTest:
        """A term's F test in this layout, with its critical value and power by noncentrality."""
        chosen = self._term(term)
        if chosen not in self._model:
            raise ValueError(f"the model has no term {term!r}, only {self.terms}")
        return FTest(int(self.df[self._model.index(chosen) - 1]), self.df_resid, alpha=alpha)


def _parsed(name: str, factors: list[str]) -> Term:
    parts = [name] if name in factors else [part.strip() for part in str(name).split(":")]
    if unknown := [part for part in parts if part not in factors]:
        raise ValueError(f"there is no factor {unknown[0]!r}, only {factors}")
    return tuple(sorted({factors.index(part) for part in parts}))


def _names_in(data: Data) -> Any:
    if not (isinstance(data, Mapping) or hasattr(data, "columns")):
        raise TypeError(f"data must be a data frame or a dict, not {type(data).__name__}")
    return getattr(data, "column_names", getattr(data, "columns", data))


def _column(data: Data, name: str) -> Data:
    if name not in _names_in(data):
        raise ValueError(f"the data have no column {name!r}; for a formula, use lm(...).anova()")
    return data[name]


def _named_factors(factors: Data, data: Data) -> dict[str, Data]:
    if factors is None:
        return {}
    if data is not None:
        return {
            name: _column(data, name)
            for name in ([factors] if isinstance(factors, str) else factors)
        }
    if isinstance(factors, Mapping) or hasattr(factors, "columns"):
        return {str(name): factors[name] for name in _names_in(factors)}
    if isinstance(factors, str):
        raise TypeError("factors given by name need data=")
    return {"group": factors}


def _summarised(y: Floats, codes: list[Array], shape: tuple[int, ...]) -> tuple[Cells, float]:
    """The cells, and the sum of squares within them."""
    if (size := math.prod(shape)) > 2**62:
        raise ValueError("the factors have too many combinations; use lm(...).anova()")
    index = codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, shape)
    places = None
    if size > 4 * len(y):
        places, index = np.unique(index, return_inverse=True)
    counts, means = np.zeros((2, size if places is None else len(places)))
    squares = _layouts.cell_moments(y, index, counts, means)
    filled = np.flatnonzero(counts)
    levels = np.array(np.unravel_index(filled if places is None else places, shape))
    return Cells(shape, levels, counts[filled], means[filled], float(y[0])), squares


def _model_of(interactions: Any, names: list[str], cells: Cells) -> list[Term]:
    everything = tuple(range(len(names)))
    if interactions is None or isinstance(interactions, bool | np.bool_):
        wanted = cells.counts.max() > 1 if interactions is None else interactions
        interactions = len(names) if wanted else 1
    if isinstance(interactions, str | Sequence):
        given = [interactions] if isinstance(interactions, str) else interactions
        highest = [_parsed(name, names) for name in given] + [(j,) for j in everything]
    else:
        order = min(checks.count("interactions", interactions), len(names))
        highest = list(itertools.combinations(everything, order))
    return sorted({part for term in highest for part in within(term)}, key=lambda t: (len(t), t))


def anova(
    y: Data,
    factors: Data = None,
    *,
    data: Data = None,
    interactions: bool | int | Sequence[str] | None = None,
    kind: str = "sequential",
    nan_policy: str = "raise",
) -> Anova:
    """The analysis of variance of a response by crossed factors, balanced or not.

    One pass reduces the data to the means of their cells, and `lm` fits those where the terms are
    not orthogonal. For numeric covariates or nested terms, use ``lm(...).anova()``.

    Parameters
    ----------
    y : array_like or str
    factors : array_like, dict, data frame, or names
        A label for each row, or several such factors by name. Numbers are labels too.
    data : data frame or dict, optional
        Where `y` and `factors` are found, if they are names.
    interactions : bool, int or sequence of str, optional
        All, none, those up to this order, or those named, as "a:b". By default all if some cell
        is replicated, and otherwise none, as for randomised blocks.
    kind : {"sequential", "marginal", "partial"}
        Each term after the earlier ones (type I), after all that do not contain it (II), or after
        all others, with effects that sum to zero (III). They agree in a balanced layout.
    nan_policy : {"raise", "omit"}

    Returns
    -------
    Anova
        The table, with `means`, `effects` and simultaneous `contrasts`.

    Examples
    --------
    >>> es.hypotests.anova([1, 2, 3, 2, 4, 6, 6, 7, 11], list("aaabbbccc"))
    Analysis of variance, sequential (type I)
              df  sum_sq  mean_sq    F      p
    group      2      56       28    7  0.027
    residual   6      24        4  nan    nan
    """
    if isinstance(y, str) and data is None:
        raise TypeError("a response given by name needs data=")
    y = _column(data, y) if isinstance(y, str) else y
    kind, named = checks.option("kind", kind, _KINDS), _named_factors(factors, data)
    if not named:
        raise ValueError("there are no factors")
    labels = {f"factor {name!r}": column for name, column in named.items()}
    arrays, _, coded = grouped_records({"y": y}, labels, None, nan_policy)
    codes, levels = zip(*coded, strict=True)
    response = arrays["y"]
    if not np.isfinite(unit := unit_of(response)):
        checks.finite("y", np.nan_to_num(checks.floats("y", y), posinf=np.inf, neginf=-np.inf))
    response = response if unit == 1 else response / unit
    cells, pure = _summarised(response, list(codes), tuple(map(len, levels)))
    names = list(named)
    model = _model_of(interactions, names, cells)
    fitted = functools.cache(cells.fitted)
    full, rank = fitted(tuple(model))
    if kind == "partial" and rank < sum(math.prod(k - 1 for k in cells.shape_of(t)) for t in model):
        raise ValueError(
            "with these empty cells type III tests no clear hypothesis; use 'marginal'"
        )

    def rise(position: int, term: Term) -> tuple[Values, int]:
        """From the change in the fitted values, which cannot cancel as two residual sums do."""
        larger = model[: position + 1] if kind == "sequential" else model
        if kind == "marginal":
            larger = [other for other in model if not set(term) < set(other)]
        (with_it, more), (without, fewer) = (
            fitted(tuple(terms)) for terms in (larger, [t for t in larger if t != term])
        )
        return ((with_it - without) ** 2 * cells.counts).sum() * (more > fewer), more - fewer

    squares, df = zip(*(rise(i, term) for i, term in enumerate(model) if term), strict=True)
    df_resid = len(response) - rank
    residual = pure + float(((cells.means - full) ** 2 * cells.counts).sum()) if df_resid else 0.0
    magnitude = len(response) * (abs(cells.origin) + np.abs(cells.means).max()) ** 2
    variance = residual / df_resid if residual > 1e-31 * magnitude else np.nan
    if np.isnan(variance):
        warn("the model fits exactly, and no test is possible without residual variance")
    tests = LinearTest.from_chi_square(np.array(squares) / variance, np.array(df), df_resid)
    sums = np.array([*squares, residual])
    if unit != 1:
        with np.errstate(over="ignore"):
            sums = sums * unit * unit
        if not 1e-150 < unit < 1e150:
            warn("no float holds the sums of squares of y; its tests, means and contrasts stand")
    return Anova(
        [":".join(names[j] for j in term) for term in model[1:]],
        np.array([*df, df_resid]),
        sums,
        tests.statistic,
        tests.pvalue,
        dict(zip(names, levels, strict=True)),
        kind,
        cells,
        model,
        variance,
        unit,
    )
