"""What the drivers need from a statistic and its data, however it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand._core import checks, threads
from estimand._core.typing import Array, Data, Floats, Indices, Key
from estimand.resampling._resample import Law
from estimand.resampling.plans import Draws, Omissions, Plan, Selection
from estimand.resampling.samples import Samples

# Enough to hide the cost of a call, and few enough to stay near the second-level cache.
VALUES_PER_BATCH = 1 << 17

# Until it has freed a block this large, glibc hands each batch's arrays back to the system, and
# faulting their pages in again costs several times a cheap statistic. The block is never touched.
np.empty(8 * VALUES_PER_BATCH)


class Run(NamedTuple):
    """How to spend the work."""

    workers: int | None
    progress: str | None = None
    batch: int | None = None

    def fill(
        self, shape: tuple[int, ...], count: int, size: int, compute: Callable[[slice], Array]
    ) -> Floats:
        """The array (*shape, count), computed `size` resamples at a time."""
        out = np.empty((*shape, count))

        def task(batch: slice) -> None:
            values = compute(batch)
            if values.shape != out[..., batch].shape:
                raise ValueError(
                    f"statistic gave shape {values.shape} for {batch.stop - batch.start} "
                    f"resamples, not {out[..., batch].shape}; it must reduce along `axis`, or else "
                    "pass vectorized=False"
                )
            out[..., batch] = values

        threads.run(task, threads.split(count, size), self.workers, self.progress)
        return out

    def batch_for(self, n_values: int) -> int:
        """How many resamples of this many values to form at once."""
        return self.batch or max(1, VALUES_PER_BATCH // n_values)


class LeaveOneOut(NamedTuple):
    """One group's jackknife values along the last axis, by stratum, each `counts` times."""

    values: Floats
    bounds: Indices
    counts: Floats | None = None


class Statistic(ABC):
    @property
    def _centred(self) -> bool:
        """Whether it comes from sums of centred values, whose rounding errors are least."""
        return False

    def _read(self, name: str, sample: Data) -> Array:
        """A sample as an array that the statistic can take."""
        return checks.reals(name, sample)

    @abstractmethod
    def _bind(self, samples: Samples, run: Run) -> "Source": ...

    def _evaluate(self, samples: Samples) -> Array:
        """The value for each problem, with the statistic's own axes first."""
        return self._bind(samples, Run(1)).estimate


class Source(ABC):
    """A statistic bound to its data. Results have the axes (own..., problems..., resample).

    Attributes
    ----------
    origin : float or ndarray
        What to add to every result. Kept apart, a large offset costs their differences no digits.
    value : ndarray
        The result for the data themselves.
    quick_jackknife : bool
        Whether all leave-one-out values together cost about as much as a few resamples.
    """

    statistic: Statistic
    samples: Samples
    origin: Floats | float = 0.0
    value: Floats
    quick_jackknife = False

    @property
    def estimate(self) -> Floats:
        return (self.origin + self.value)[..., 0]

    @abstractmethod
    def replicates(self, plans: Sequence[Plan], count: int, run: Run) -> Floats:
        """The results for `count` resamples; there is a plan for each group."""

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        layouts = self.samples.layouts
        results = []
        for j, layout in enumerate(layouts):
            plans = [Omissions(other, int(i == j)) for i, other in enumerate(layouts)]
            results.append(LeaveOneOut(self.replicates(plans, layout.n_units, run), layout.bounds))
        return results

    def _formed(self, plans: Sequence[Selection], count: int, run: Run) -> Floats:
        shape = self.value.shape[:-1]
        values = of_resamples(self.statistic._evaluate, shape, self.samples, plans, count, run)
        return values - self.origin


class WeightedSource(Source):
    """A compiled statistic of one group, which needs only a resample's weights."""

    @abstractmethod
    def of_weights(self, weights: Floats, counts: bool) -> Floats:
        """The result for each row of weights on the units, which may be known to be counts."""

    def replicates(self, plans: Sequence[Plan], count: int, run: Run) -> Floats:
        (plan,) = plans
        if isinstance(plan, Selection) and 8 * plan.size < plan.layout.n_units:
            return self._formed([plan], count, run._replace(batch=None))
        return run.fill(
            self.value.shape[:-1],
            count,
            self._batch(),
            lambda batch: self.of_weights(plan.weights(batch), isinstance(plan, Selection)),
        )

    def _batch(self) -> int:
        return 2 * VALUES_PER_BATCH // (self.samples.layouts[0].n_units * self.value.size)

    def split(self, size: int | None, key: Key, count: int, run: Run) -> Floats:
        """The results for both sides of random splits, along a new first axis.

        The first side has `size` rows; or without it, one of the rows i and i + n/2 for each i.
        """
        layout = self.samples.layouts[0]
        if size is None:
            layout = layout.plain(layout.n_rows // 2)
        plan = Draws(layout, Law.SUBSET, np.array([size or -1], dtype=np.intp), key)

        def compute(batch: slice) -> Floats:
            weights = plan.weights(batch)
            if size is None:
                weights = np.hstack([weights, 1 - weights])
            return np.stack([self.of_weights(weights, True), self.of_weights(1 - weights, True)])

        return run.fill((2, *self.value.shape[:-1]), count, self._batch(), compute)


def of_resamples(
    evaluate: Callable[[Samples], Array],
    shape: tuple[int, ...],
    samples: Samples,
    plans: Sequence[Selection],
    count: int,
    run: Run,
) -> Floats:
    """Form the resamples, a bounded batch at a time, as one more axis of problems."""
    # `take` would otherwise copy a strided array for every batch.
    groups = [[np.ascontiguousarray(array) for array in group] for group in samples.groups]

    def of_units(drawn: list[Indices]) -> Array:
        arrays, layouts = [], []
        for group, layout, units in zip(groups, samples.layouts, drawn, strict=True):
            rows, new_layout = layout.resample(units)
            arrays += [array.take(rows, axis=-1, mode="clip") for array in group]
            layouts.append(new_layout)
        return evaluate(replace(samples, arrays=arrays, layouts=layouts))

    ragged = any(layout.ragged for layout in samples.layouts)

    def compute(batch: slice) -> Array:
        drawn = [plan.indices(batch) for plan in plans]
        if not ragged:
            return of_units(drawn)
        singles = zip(*(units[:, None] for units in drawn), strict=True)
        return np.concatenate([of_units(list(single)) for single in singles], axis=-1)

    n_values = sum(
        len(group) * group[0].size * plan.size // plan.layout.n_units + 1
        for group, plan in zip(groups, plans, strict=True)
    )
    size = run.batch_for(n_values)
    return run.fill(shape, count, min(size, 64) if ragged else size, compute)
