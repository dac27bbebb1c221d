"""Permutation tests."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from estimand._core import checks, streams
from estimand._core.typing import Array, Data, Floats, Indices, Key, Seed
from estimand.resampling import _resample, functions, ties
from estimand.resampling.bootstrap_result import ALTERNATIVES
from estimand.resampling.compiled import OneSampleStatistic
from estimand.resampling.contrasts import Contrast
from estimand.resampling.null_laws import ResamplingTestResult
from estimand.resampling.plans import count_partitions, resamples_wanted
from estimand.resampling.ranked import Spearman
from estimand.resampling.samples import Samples, prepare
from estimand.resampling.sources import Run, Statistic
from estimand.resampling.sums import Pearson, standardised
from estimand.resampling.units import Layout


def permutation_test(
    data: Data,
    statistic: Any,
    *,
    permutation_type: str | None = None,
    vectorized: bool | None = None,
    n_resamples: float = 9999,
    batch: int | None = None,
    alternative: str = "two-sided",
    axis: int = 0,
    rng: Seed = None,
    nan_policy: str = "propagate",
    workers: int | None = None,
    progress: bool = True,
) -> ResamplingTestResult:
    """A permutation test, called as `scipy.stats.permutation_test` is.

    Values of the statistic that differ only by the rounding of the data count as ties.

    Parameters
    ----------
    data : sequence of array_like
        The samples. Masked entries are left out.
    statistic : callable or str
        Any function of the samples, or a compiled statistic as for `bootstrap`, such as
        "mean_difference", "median_difference", "welch_t" or "spearman".
    permutation_type : {"independent", "samples", "pairings"}, optional
        What the null hypothesis lets be exchanged: observations between samples; the members of
        each pair, or the signs of a single sample; or the order within each sample. By default
        "independent", or "pairings" for a compiled correlation.
    vectorized : bool, optional
        Whether the function takes batches and an ``axis``; by default, if it has that parameter.
    n_resamples : int or inf
        The number of random arrangements. If there are no more than this, all are enumerated, up
        to a limit of 1e8.
    batch : int, optional
        How many resamples a function gets at once. It changes no result.
    alternative : {"two-sided", "less", "greater"}
    axis : int
        The axis of the observations. The others hold separate problems.
    rng : optional
        Anything that `numpy.random.default_rng` takes.
    nan_policy : {"propagate", "omit", "raise"}
        Whether NaN is passed to the statistic, is dropped, or is an error.
    workers : int, optional
        The number of threads: by default all, or one for a Python function.
    progress : bool
        Whether a long call may show a progress bar.

    Returns
    -------
    ResamplingTestResult

    Examples
    --------
    >>> x, y = [1.8, 3.1, 4.2, 5.5], [0.3, 1.1, 2.0, 2.7, 3.6]
    >>> result = es.permutation_test((x, y), "mean_difference", alternative="greater")
    >>> print(round(result.pvalue * 126), result.exact)
    8 True
    """
    alternative = checks.option("alternative", alternative, ALTERNATIVES)
    if n_resamples != math.inf:
        n_resamples = checks.count("n_resamples", n_resamples)
    chosen, width, run = functions.choose(statistic, data, vectorized, batch, workers, progress)
    if permutation_type is None:
        permutation_type = "pairings" if isinstance(chosen, Pearson | Spearman) else "independent"
    kind = checks.option(
        "permutation_type", permutation_type, ("independent", "samples", "pairings")
    )
    if kind == "independent" and len(data) < 2 * width:
        raise ValueError(
            "an 'independent' test needs at least two samples; permutation_type='samples' flips "
            "the signs of one, and 'pairings' reorders it"
        )
    if kind != "independent" and len(data) == width:
        width = 1
    given = prepare(
        data,
        chosen._read,
        axis=axis,
        paired=kind != "independent",
        nan_policy=nan_policy,
        width=width,
    )
    test = _Test(chosen, kind, width, n_resamples, streams.draw_key(rng), run)
    with functions.quietly(chosen):
        null, observed, tolerance, count, exact = given.solve(test)
    given.report_undefined(observed)
    return ResamplingTestResult._of(null, observed, tolerance, count, exact, alternative)


class _Arrangements:
    """Each of `copies` sets of items is dealt into parts of these sizes, or this many of size 1."""

    def __init__(self, parts: list[int] | int, copies: int, key: Key, n_resamples: float) -> None:
        self.copies, self.key = copies, key
        self.n_items = parts if isinstance(parts, int) else sum(parts)
        # The orders of 30 items are already far too many to enumerate.
        self.sizes = [1] * min(parts, 30) if isinstance(parts, int) else parts
        self.each = count_partitions(self.sizes)
        total = self.each**copies if copies * math.log(self.each) < 60 else math.inf
        self.count, self.exact = resamples_wanted(n_resamples, total)

    def __getitem__(self, batch: slice) -> Indices:
        """The axes are (resample, copy, item)."""
        out = np.empty((batch.stop - batch.start, self.copies, self.n_items), dtype=np.intp)
        if self.exact:
            sizes = np.array(self.sizes, dtype=np.intp)
            _resample.partitions(sizes, int(self.each), batch.start, out)
        else:
            _resample.shuffles(self.key, batch.start, out)
        return out


@dataclass(frozen=True, eq=False)
class _Test:
    statistic: Statistic
    kind: str
    # The number of columns that move together.
    width: int
    n_resamples: float
    key: Key
    run: Run

    def __call__(self, samples: Samples) -> list[Array]:
        observed = self.statistic._bind(samples, self.run).estimate
        arrays, rounded = samples.arrays, samples
        if self.kind != "independent" and isinstance(self.statistic, Contrast):
            layouts = [samples.layouts[0]] * 2  # evaluating the sides apart is quicker
            samples = replace(samples, layouts=layouts)
        if self.kind == "pairings":
            null, plan = self._reorder(samples, observed.shape)
        else:
            sides = [arrays[j : j + self.width] for j in range(0, len(arrays), self.width)]
            if len(sides) == 1:
                signed = {"u": float, "b": int}.get(arrays[0].dtype.kind, arrays[0].dtype)
                sides.append([-arrays[0].astype(signed)])
            pooled = [np.concatenate(columns, axis=-1) for columns in zip(*sides, strict=True)]
            sizes = [side[0].shape[-1] for side in sides]
            null, plan = self._exchange(samples, pooled, sizes, observed.shape)
            if self.kind == "independent":
                rounded = replace(samples, arrays=pooled)
        tolerance = ties.tolerance(self.statistic, null, observed, rounded)
        facts = (
            observed,
            tolerance,
            np.full_like(observed, plan.count),
            np.full_like(observed, plan.exact),
        )
        return [null, *(fact[..., None] for fact in facts)]

    def _evaluate(self, samples: Samples, arrays: list[Array], shape: tuple[int, ...]) -> Array:
        statistic = self.statistic
        if not (isinstance(statistic, functions.Function) and statistic.vectorized):
            return statistic._evaluate(samples.like(arrays))
        # SciPy's tests, unlike its bootstrap, put the resamples on the first axis.
        values = statistic([np.moveaxis(array, -2, 0) for array in arrays])
        if values.shape != (expected := (arrays[0].shape[-2], *shape)):
            raise ValueError(
                f"statistic gave shape {values.shape} for {expected[0]} resamples, not {expected}; "
                "it must reduce along `axis`, or else pass vectorized=False"
            )
        return np.moveaxis(values, 0, -1)

    def _exchange(
        self, samples: Samples, pooled: list[Array], sizes: list[int], shape: tuple[int, ...]
    ) -> tuple[Floats, _Arrangements]:
        """Deal the pooled rows to the samples anew: freely, or within each pair."""
        free, n = self.kind == "independent", sizes[0]
        parts, copies = (sizes, 1) if free else (len(sizes), n)
        plan = _Arrangements(parts, copies, self.key, self.n_resamples)
        statistic = self.statistic
        inner = statistic.of if isinstance(statistic, Contrast) else statistic
        if (
            not plan.exact
            and isinstance(inner, OneSampleStatistic)
            and inner.n_columns == self.width
        ):
            layout = Layout.plain(sum(sizes))
            source = inner._bind(
                Samples(pooled, [layout], samples.precision, by_unit=True), self.run
            )
            first, second = source.split(n if free else None, self.key, plan.count, self.run)
            if isinstance(statistic, Contrast):
                return statistic._combine([source.origin] * 2, first, second), plan
            return source.origin + first, plan

        def compute(batch: slice) -> Array:
            if free:
                rows = np.split(plan[batch][:, 0], np.cumsum(sizes[:-1]), axis=1)
            else:
                rows = list(np.moveaxis(plan[batch], 2, 0) * n + np.arange(n))
            rows = rows[: len(samples.arrays) // self.width]
            arrays = [column.take(some, axis=-1, mode="clip") for some in rows for column in pooled]
            return self._evaluate(samples, arrays, shape)

        size = self.run.batch_for(sum(column.size for column in pooled))
        return self.run.fill(shape, plan.count, size, compute), plan

    def _reorder(self, samples: Samples, shape: tuple[int, ...]) -> tuple[Floats, _Arrangements]:
        arrays = [np.ascontiguousarray(array) for array in samples.arrays]
        n, size = arrays[0].shape[-1], self.run.batch_for(sum(array.size for array in arrays))
        if isinstance(self.statistic, Pearson | Spearman):
            # Only the pairing matters, and only the sum of products changes with it.
            plan = _Arrangements(n, 1, self.key, self.n_resamples)
            x, y = (_unit_vectors(self.statistic._scores(array)) for array in arrays)

            def compute(batch: slice) -> Array:
                shuffled = y.take(plan[batch][:, 0], axis=-1, mode="clip")
                return np.asarray(np.einsum("...ri,...i->...r", shuffled, x).clip(-1, 1))

        else:
            plan = _Arrangements(n, len(arrays), self.key, self.n_resamples)

            def compute(batch: slice) -> Array:
                orders = plan[batch]
                shuffled = [
                    a.take(orders[:, j], axis=-1, mode="clip") for j, a in enumerate(arrays)
                ]
                return self._evaluate(samples, shuffled, shape)

        return self.run.fill(shape, plan.count, size, compute), plan


def _unit_vectors(scores: Array) -> Floats:
    scores = standardised(scores, centred=True, scaled=True)[0]
    scores -= scores.mean(axis=-1, keepdims=True)
    return np.asarray(scores / np.sqrt((scores * scores).sum(axis=-1, keepdims=True)))
