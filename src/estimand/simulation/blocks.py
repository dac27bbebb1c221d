"""Running consecutive replicates of one setting. This is all that a worker needs."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from estimand._core import checks, threads
from estimand._core.typing import Array, Key

# The name of a result that is not a dict.
SOLE = ""


class Block(NamedTuple):
    """The replicates from `start` up to `stop`. Arrays have a row for each that did not fail."""

    setting: int
    start: int
    stop: int
    values: dict[str, Array]
    errors: dict[int, str]
    seconds: float = 0.0


class _Seed(ISpawnableSeedSequence):
    """Ready words for a generator. Mixing them again would cost more than a small replicate."""

    def __init__(self, words: Key) -> None:
        self.words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        if n_words == 4 and dtype is np.uint64:
            return self.words
        return self._sequence.generate_state(n_words, dtype)

    @cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.words.tolist())

    def spawn(self, n_children: int) -> Any:
        return self._sequence.spawn(n_children)


def seeds(key: Key, setting: int, first: int, count: int) -> Key:
    """Four words for each stream. Philox is a keyed bijection of its counter, so they all differ,
    and any one is found without the others."""
    counter = np.array([first, setting, *key[2:]], dtype=np.uint64)
    return np.random.Philox(key=key[:2], counter=counter).random_raw((count, 4))


def generator(words: Key) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_Seed(words)))  # type: ignore[arg-type]


def is_interval(result: Any) -> bool:
    return getattr(result, "_fields", None) == ("low", "high")


def flatten(result: Any, name: str = SOLE) -> dict[str, Any]:
    """Numbers and private copies of arrays by name; for an interval "name.low" and "name.high"."""
    if type(result) in (float, np.float64, bool):
        return {name: result}
    if name == SOLE and isinstance(result, Mapping):
        flat: dict[str, Any] = {}
        for key, value in result.items():
            if not (key and isinstance(key, str)):
                raise TypeError(f"the keys of a result must be names, not {key!r}")
            flat |= flatten(value, key)
        return flat
    if is_interval(result):
        return flatten(result.low, f"{name}.low") | flatten(result.high, f"{name}.high")
    if result is None and name == SOLE:
        raise TypeError("the experiment returned None, not a number, an array or a dict of them")
    array = checks.reals(label := name or "the experiment's result", result)
    if array.dtype.kind == "f" or checks.mask_of(result) is not None:
        array = checks.floats(label, result)
    return {name: array.copy()}


def stack(parts: Sequence[Array | None], lengths: Sequence[int]) -> Array:
    """Join arrays of rows. NaN fills a part that is absent, and pads rows that are smaller."""
    given = [part for part in parts if part is not None]
    if len(given) == len(parts) and len({part.shape[1:] for part in given}) == 1:
        return np.concatenate(given)
    ndim = max(part.ndim for part in given)

    def shape(part: Array) -> tuple[int, ...]:
        return (1,) * (ndim - part.ndim) + part.shape[1:]

    out = np.full(
        (sum(lengths), *np.max([shape(part) for part in given], axis=0).astype(int)), np.nan
    )
    for part, stop, length in zip(parts, np.cumsum(lengths), lengths, strict=True):
        if part is not None:
            place = (slice(stop - length, stop), *map(slice, shape(part)))
            out[place] = part.reshape(length, *shape(part))
    return out


def _columns(results: list[dict[str, Any]]) -> dict[str, Array]:
    columns = {}
    for name in dict.fromkeys(name for result in results for name in result):
        try:
            columns[name] = np.array([result[name] for result in results])
        except (KeyError, ValueError):
            rows = [np.array([result[name]]) if name in result else None for result in results]
            columns[name] = stack(rows, [1] * len(rows))
    return columns


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


@dataclass(frozen=True, eq=False)
class Job:
    """An experiment at one setting. `size` is that of a batched one's calls, and otherwise None."""

    experiment: Callable[..., Any]
    setting: int
    arguments: dict[str, Any]
    key: Key
    size: int | None

    def words(self, replicate: int) -> Key:
        return np.asarray(seeds(self.key, self.setting, replicate // (self.size or 1), 1)[0])

    def call(self, words: Key) -> Any:
        if self.size is None:
            return self.experiment(generator(words), **self.arguments)
        return self.experiment(generator(words), self.size, **self.arguments)

    def _results(self, words: Key) -> dict[str, Any]:
        values = flatten(self.call(words))
        for name, array in values.items() if self.size else ():
            if np.shape(array)[:1] != (self.size,):
                raise ValueError(
                    f"{name or 'the result'} has shape {np.shape(array)}, but a batched experiment "
                    f"must return its {self.size} replicates along the first axis"
                )
        return values

    def attempt(self, replicate: int) -> None:
        """Raise what this replicate raises."""
        with threads.serial_blas:
            self._results(self.words(replicate))

    def run(self, start: int, stop: int, cancelled: Sequence[object] = ()) -> Block:
        """It ends early once `cancelled` is no longer empty."""
        unit, results, errors = self.size or 1, [], {}
        first = start
        # A threaded BLAS would make the last bits depend on the machine's cores.
        with threads.serial_blas:
            began = time.perf_counter()
            for words in seeds(self.key, self.setting, start // unit, (stop - start) // unit):
                if cancelled:
                    break
                try:
                    results.append(self._results(words))
                except Exception as error:
                    errors.update(dict.fromkeys(range(first, first + unit), _describe(error)))
                first += unit
        values = merge(results, [unit] * len(results)) if self.size else _columns(results)
        return Block(self.setting, start, first, values, errors, time.perf_counter() - began)


def merge(parts: Sequence[dict[str, Array]], lengths: Sequence[int]) -> dict[str, Array]:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: stack([part.get(name) for part in parts], lengths) for name in names}


def run_remotely(job: Job, start: int, stop: int) -> Block:
    """Other workers have the other cores, so the library's own calls stay on this thread."""
    return threads.as_task(job.run, start, stop)
