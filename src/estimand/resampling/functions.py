"""A user's own statistic, and the choice between it and a compiled one."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from estimand._core import callbacks, checks, threads
from estimand._core.typing import Array, Data, Floats
from estimand.resampling import names
from estimand.resampling.compiled import CompiledStatistic
from estimand.resampling.contrasts import Difference, Ratio, WelchT
from estimand.resampling.plans import Plan, Selection
from estimand.resampling.samples import Samples, count_samples
from estimand.resampling.sources import Run, Source, Statistic

_BY_NAME: dict[str, CompiledStatistic] = {
    **names.BY_NAME,
    **{f"{name}_difference": Difference(name) for name in names.BY_NAME},
    **{f"{name}_ratio": Ratio(name) for name in names.BY_NAME},
    "welch_t": WelchT(),
}


def choose(
    statistic: Any,
    data: Data,
    vectorized: bool | None,
    batch: int | None,
    workers: int | None,
    progress: bool,
) -> tuple[Statistic, int, Run]:
    """The statistic, how many arrays make one of its samples, and how to run it."""
    threads.check_workers(workers)
    if vectorized not in (True, False, None):
        raise ValueError(f"vectorized must be True, False or None, not {vectorized!r}")
    batch = None if batch is None else checks.count("batch", batch)
    n_arrays, label = count_samples(data), "resamples" if progress else None
    if isinstance(statistic, str):
        statistic = _BY_NAME[checks.option("statistic", statistic, _BY_NAME)]
    if not isinstance(statistic, CompiledStatistic):
        statistic = names.one_sample_statistic(statistic) or statistic
    if not isinstance(statistic, CompiledStatistic):
        run = Run(callbacks.default_workers(statistic, workers), label, batch)
        return Function("statistic", statistic, vectorized), 1, run
    n_samples, width = statistic._arity
    if n_arrays != n_samples * width:
        wanted = "one sample" if n_samples * width == 1 else f"{n_samples * width} arrays"
        raise ValueError(f"{statistic} is a statistic of {wanted}, not {n_arrays}")
    return statistic, width, Run(workers, label)


def quietly(statistic: Statistic) -> AbstractContextManager[object]:
    """Built-in statistics report what is not finite themselves; NumPy warns for a user's own."""
    return nullcontext() if isinstance(statistic, Function) else np.errstate(all="ignore")


def takes(function: Callable[..., Any], parameter: str) -> bool:
    try:
        return parameter in inspect.signature(function).parameters
    except ValueError:  # a built-in without a signature
        return False


class Function(Statistic):
    """A Python function or a compiled callback, applied to arrays (..., n)."""

    def __init__(self, name: str, function: Any, vectorized: bool | None) -> None:
        self.name, self.function = name, function
        self.callback = callbacks.as_callback(name, function)
        self.compiled = callbacks.is_compiled(function)
        if vectorized is None:
            vectorized = not self.compiled and takes(function, "axis")
        self.vectorized = bool(vectorized) and not self.compiled

    def __call__(self, arrays: Sequence[Array], weights: Sequence[Floats] = ()) -> Array:
        """There are weights for each group, if any, in the shape of its arrays."""
        if self.compiled:
            # Several samples lie one after the other, as a callback has a single vector.
            joined = checks.contiguous(
                arrays[0] if len(arrays) == 1 else np.concatenate(arrays, -1)
            )
            out = np.empty(joined.shape[:-1])
            with callbacks.raising_errors(self.callback):
                self.callback.evaluate_rows(joined.reshape(-1, joined.shape[-1]), out.reshape(-1))
            return out
        if self.vectorized:
            return self._numbers(self.function(*arrays, axis=-1, **_as_keyword(weights)))
        rows = zip(*(a.reshape(-1, a.shape[-1]) for a in (*arrays, *weights)), strict=True)
        if weights:
            results = [
                self.function(*r[: len(arrays)], **_as_keyword(r[len(arrays) :])) for r in rows
            ]
        else:
            results = [self.function(*row) for row in rows]
        values = np.moveaxis(self._numbers(results), 0, -1)
        return values.reshape(values.shape[:-1] + arrays[0].shape[:-1])

    def _read(self, name: str, sample: Data) -> Array:
        try:
            return super()._read(name, sample)
        except TypeError:
            if self.compiled:
                raise
            # A Python function may well make its number from text, dates or complex values.
            return np.asarray(sample)

    def _numbers(self, result: Any) -> Floats:
        return checks.floats(f"the value of {self.name}", result)

    def _evaluate(self, samples: Samples) -> Array:
        return self(samples.arrays)

    def _bind(self, samples: Samples, run: Run) -> Source:
        return _Applied(self, samples)

    @property
    def needs_weights(self) -> bool:
        """Whether it cannot be called without them."""
        if self.compiled or not takes(self.function, "weights"):
            return False
        parameter = inspect.signature(self.function).parameters["weights"]
        return parameter.default is parameter.empty


def _as_keyword(weights: Sequence[Floats]) -> dict[str, Any]:
    return {"weights": weights[0] if len(weights) == 1 else tuple(weights)} if weights else {}


class _Applied(Source):
    statistic: Function

    def __init__(self, statistic: Function, samples: Samples) -> None:
        self.statistic, self.samples = statistic, samples
        weights = []
        if samples.weighted and statistic.needs_weights:
            weights = [np.full(g[0].shape, 1 / g[0].shape[-1]) for g in samples.groups]
        # Copies, since a function may sort or otherwise change its argument.
        self.value = np.array(statistic([array.copy() for array in samples.arrays], weights))[
            ..., None
        ]

    def replicates(self, plans: Sequence[Plan], count: int, run: Run) -> Floats:
        selections = [plan for plan in plans if isinstance(plan, Selection)]
        if selections and not (self.samples.weighted and self.statistic.needs_weights):
            return self._formed(selections, count, run)
        if self.statistic.compiled or not takes(self.statistic.function, "weights"):
            raise TypeError(
                "to weigh the observations, statistic must be built in or have a parameter named "
                "`weights`, as numpy.average has"
            )

        def compute(batch: slice) -> Array:
            size = batch.stop - batch.start
            weights = [plan.layout.by_row(plan.weights(batch)) for plan in plans]
            shape = (*self.samples.shape, size)
            return self.statistic(
                [np.repeat(array[..., None, :], size, axis=-2) for array in self.samples.arrays],
                [
                    np.broadcast_to(w / w.sum(1, keepdims=True), (*shape, w.shape[1]))
                    for w in weights
                ],
            )

        size = run.batch_for(sum(array.size for array in self.samples.arrays))
        return run.fill(self.value.shape[:-1], count, size, compute)
