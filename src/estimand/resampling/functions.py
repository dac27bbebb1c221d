"""Resampling of a user's own statistic, a bounded batch of resamples at a time."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand._core import callbacks, checks, threads
from estimand._core.typing import Array, Floats, Indices, Key
from estimand.resampling import _resample
from estimand.resampling.sources import LeaveOneOut, Run, Source

# A batch of this many values stays in the second-level cache while the statistic reads it.
_VALUES_PER_BATCH = 1 << 16


def takes_axis(function: Callable[..., Any]) -> bool:
    try:
        return "axis" in inspect.signature(function).parameters
    except ValueError:  # a built-in without a signature
        return False


def along_last_axis(
    statistic: Any, vectorized: bool | None, n_samples: int
) -> Callable[..., Array]:
    """The statistic as a function of samples (..., n), whose own axes come before the "..."."""
    callback = callbacks.as_callback("statistic", statistic)
    if callbacks.is_compiled(statistic):
        if n_samples != 1:
            raise ValueError(f"a compiled statistic takes one sample, not {n_samples}")

        def compiled(sample: Array) -> Array:
            out = np.empty(sample.shape[:-1])
            rows = checks.contiguous(sample).reshape(-1, sample.shape[-1])
            with callbacks.raising_errors(callback):
                callback.evaluate_rows(rows, out.reshape(-1))
            return out

        return compiled
    if takes_axis(statistic) if vectorized is None else vectorized:
        return lambda *samples: np.asarray(statistic(*samples, axis=-1))

    def one_by_one(*samples: Array) -> Array:
        rows = zip(*(sample.reshape(-1, sample.shape[-1]) for sample in samples), strict=True)
        values = np.moveaxis(np.array([statistic(*row) for row in rows]), 0, -1)
        return values.reshape(values.shape[:-1] + samples[0].shape[:-1])

    return one_by_one


class FunctionSource(Source):
    def __init__(
        self,
        function: Callable[..., Array],
        samples: list[Array],
        paired: bool,
        batch: int | None,
        precision: float,
    ) -> None:
        self.function, self.samples = function, samples
        # The samples in a group are resampled with the same indices.
        self.groups = [range(len(samples))] if paired else [[j] for j in range(len(samples))]
        self.sizes = [samples[group[0]].shape[-1] for group in self.groups]
        if max(self.sizes) >= 1 << 32:
            raise ValueError("a function's sample must have fewer than 2**32 observations")
        self.batch = batch or max(1, _VALUES_PER_BATCH // sum(sample.size for sample in samples))
        # Copies, since a function may sort or otherwise change its argument.
        value = function(*(sample.copy() for sample in samples))
        self.estimate = np.array(checks.floats("the value of statistic", value))
        self.noise = 4 * precision * np.abs(self.estimate)

    def _evaluate(
        self, count: int, indices_of: Callable[[slice], list[Indices]], run: Run
    ) -> Floats:
        out = np.empty((*self.estimate.shape, count))

        def evaluate(batch: slice) -> None:
            indices = indices_of(batch)
            values = self.function(
                *(
                    self.samples[j].take(chosen, axis=-1, mode="clip")
                    for group, chosen in zip(self.groups, indices, strict=True)
                    for j in group
                )
            )
            if values.shape != out[..., batch].shape:
                raise ValueError(
                    f"statistic gave shape {values.shape} for {batch.stop - batch.start} "
                    f"resamples, not {out[..., batch].shape}; it must reduce along `axis`, or else "
                    "pass vectorized=False"
                )
            out[..., batch] = values

        threads.run(evaluate, threads.split(count, self.batch), *run)
        return out

    def replicates(self, keys: Key, n_resamples: int, run: Run) -> Floats:
        def indices_of(batch: slice) -> list[Indices]:
            indices = [np.empty((batch.stop - batch.start, n), dtype=np.intp) for n in self.sizes]
            for key, out in zip(keys, indices, strict=False):
                _resample.resampled_indices(key, batch.start, out)
            return indices

        return self._evaluate(n_resamples, indices_of, run)

    def leave_one_out(self, run: Run) -> list[LeaveOneOut]:
        def omitting(which: int) -> Floats:
            def indices_of(batch: slice) -> list[Indices]:
                omitted = np.arange(batch.start, batch.stop)[:, None]
                indices = [np.broadcast_to(np.arange(n), (len(omitted), n)) for n in self.sizes]
                indices[which] = indices[which][:, :-1] + (indices[which][:, :-1] >= omitted)
                return indices

            return self._evaluate(self.sizes[which], indices_of, run)

        return [LeaveOneOut(omitting(which)) for which in range(len(self.groups))]
