"""Regression data in a Dask array or a memory map. A pass runs the usual kernels on each chunk."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks, chunks, extras
from estimand._core.chunks import Chunks
from estimand._core.typing import Array, Data, Flags, Floats, Indices
from estimand.families import Family
from estimand.regression.data import VECTORS, NoObservations, RegressionData, prepare
from estimand.regression.deferred import Deferred, deferred
from estimand.regression.design import Design

# A fit starts from a fit to about this many numbers, from rows spread through the data.
_SAMPLE_ENTRIES = 1 << 21

Task = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class _Reader:
    """From a chunk's arrays to its checked data, as the current design and vectors see it."""

    names: tuple[str, ...]
    options: dict[str, Any]
    first_row: int
    rows: Indices | None = None
    added: tuple[Floats, ...] = ()
    centre: Floats | None = None

    def read(self, X: Array, *vectors: Array) -> RegressionData:
        given: dict[str, Any] = dict(zip(self.names, vectors, strict=True))
        data = prepare(X, **given, **self.options, workers=1)
        design = data.design if self.rows is None else data.design.take(self.rows)
        return replace(data, design=design.with_columns([*design.blocks, *self.added], self.centre))

    def apply(self, task: Task, arguments: Sequence[Any], *arrays: Array) -> Any:
        return task(self.read(*arrays), *arguments)

    def survey(self, every: int, *arrays: Array) -> tuple[int, list[Floats]]:
        """Check it all. Give the number of rows that remain, and every so many of them."""
        try:
            data = self.read(*arrays)
            _require_finite(data, arrays[0])
        except NoObservations:
            return 0, []
        except ValueError as error:
            raise ValueError(f"in the chunk that starts at row {self.first_row}, {error}") from None
        columns = [data.design.blocks[0][0], *(getattr(data, name)[0] for name in self.names)]
        return data.design.n_rows, [column[::every].copy() for column in columns]


def _require_finite(data: RegressionData, X: Array) -> None:
    if data.kept is None:
        data.predictors.require_finite()
    else:
        checks.finite("X", np.where(data.kept, np.asarray(X).T, 0).T)


def _on_design(name: str, options: dict[str, Any], data: RegressionData, *arguments: Any) -> Any:
    return getattr(data.design, name)(*arguments, **options)


def _with_vectors(task: Task, names: list[str], data: RegressionData, *vectors: Floats) -> Any:
    changes: dict[str, Any] = {k: vector[None] for k, vector in zip(names, vectors, strict=True)}
    return task(replace(data, **changes))


def _vector(name: str, data: RegressionData) -> Floats:
    return np.asarray(getattr(data, name)[0])


def _kept(reader: _Reader, *arrays: Array) -> Flags:
    try:
        kept = reader.read(*arrays).kept
    except NoObservations:
        return np.zeros(len(arrays[0]), dtype=bool)
    return np.ones(len(arrays[0]), dtype=bool) if kept is None else kept


class _Sample(NamedTuple):
    rows: Indices
    data: RegressionData


class ChunkedDesign(Design):
    """`blocks` starts with a stand-in for the stored columns. Any others are in memory, as are the
    vectors that its methods take and give."""

    is_chunked = True

    def __init__(
        self,
        source: Chunks,
        readers: list[_Reader],
        lengths: Sequence[int],
        sample: _Sample,
        added: Sequence[Floats] = (),
        centre: Floats | None = None,
    ) -> None:
        own = sample.data.design
        self.source, self.readers, self.lengths, self.sample = source, readers, lengths, sample
        stops = np.cumsum(lengths, dtype=np.intp).tolist()
        self.spans = list(map(slice, [0, *stops[:-1]], stops))
        self.n_rows, self.intercept, self.indexed = int(sum(lengths)), own.intercept, None
        self.blocks, self.workers = [np.empty((1, 0, 0)), *added], source.workers
        self.size = self.n_dense = own.size + sum(extra.shape[2] for extra in added)
        self.centre = np.zeros(self.size) if centre is None else centre
        self.single_precision = own.single_precision

    def __reduce__(self) -> Any:
        parts = self.source, self.readers, self.lengths, self.sample
        return ChunkedDesign, (*parts, self.blocks[1:], self.centre)

    def _tasks(self, task: Task, vectors: Sequence[Array]) -> list[Task]:
        tasks: list[Task] = []
        for reader, span in zip(self.readers, self.spans, strict=True):
            added = tuple(extra[:, span] for extra in self.blocks[1:])
            own = replace(reader, added=added, centre=self.centre)
            tasks.append(partial(own.apply, task, [vector[span] for vector in vectors]))
        return tasks

    def _total(self, task: Task, *vectors: Array) -> Floats:
        return np.asarray(self.source.total(self._tasks(task, vectors)))

    def gather(self, task: Task, shape: tuple[int, ...] = ()) -> Floats:
        """The rows that a function of each chunk's data gives."""
        return np.concatenate([np.empty((0, *shape)), *self.source.map(self._tasks(task, ()))])

    def sum_over(self, data: RegressionData, task: Callable[[RegressionData], Floats]) -> Floats:
        """Add up a function of each chunk, with any vectors that `data` has in place of its own."""
        replaced = _replaced(data)
        return self._total(partial(_with_vectors, task, list(replaced)), *replaced.values())

    def sampled(self, data: RegressionData) -> RegressionData:
        """Rows spread through the data, in memory."""
        rows, own = self.sample
        blocks = [*own.design.blocks, *(extra[:, rows] for extra in self.blocks[1:])]
        changes: dict[str, Any] = {k: vector[None, rows] for k, vector in _replaced(data).items()}
        return replace(own, design=own.design.with_columns(blocks, self.centre), **changes)

    def with_columns(self, blocks: list[Floats], centre: Floats | None = None) -> Design:
        return ChunkedDesign(
            self.source, self.readers, self.lengths, self.sample, blocks[1:], centre
        )

    def pick(self, which: int) -> Design:
        return self

    def take(self, rows: Indices | Flags) -> Design:
        """Some rows, in increasing order, still on disk or in the cluster."""
        wanted: Array = np.flatnonzero(rows) if rows.dtype == bool else rows
        groups = np.split(wanted, wanted.searchsorted([span.stop for span in self.spans[:-1]]))
        used, readers = [i for i, group in enumerate(groups) if len(group)], []
        for i in used:
            reader, own = self.readers[i], groups[i] - self.spans[i].start
            readers.append(replace(reader, rows=own if reader.rows is None else reader.rows[own]))
        lengths, added = [len(groups[i]) for i in used], [e[:, wanted] for e in self.blocks[1:]]
        return ChunkedDesign(
            self.source.subset(used), readers, lengths, self.sample, added, self.centre
        )

    def to_array(self) -> Floats:
        return self.gather(partial(_on_design, "to_array", {}), (self.size,))

    def product(self, coef: Floats, *, exact: bool = False) -> Floats:
        return self.gather(partial(_on_design, "product", {"coef": coef, "exact": exact}))

    def quadratic_forms(self, matrix: Floats) -> Floats:
        return self.gather(partial(_on_design, "quadratic_forms", {"matrix": matrix}))

    def transposed_product(self, values: Floats) -> Floats:
        return self._total(partial(_on_design, "transposed_product", {}), values)

    def gram(self, weights: Floats) -> Floats:
        return self._total(partial(_on_design, "gram", {}), weights)

    def sums_by_group(self, values: Floats, groups: Indices, n_groups: int) -> Floats:
        task = partial(_on_design, "sums_by_group", {"n_groups": n_groups})
        return self._total(task, values, groups)


def _replaced(data: RegressionData) -> dict[str, Floats]:
    vectors = {name: getattr(data, name) for name in VECTORS}
    return {k: v[0] for k, v in vectors.items() if not (v is None or isinstance(v, Deferred))}


def needs_chunks(X: Data, vectors: dict[str, Data], omit: bool) -> bool:
    """A memory map of complete float64 rows is read in place, as any other array is."""
    if chunks.is_dask(X):
        return True
    if not chunks.is_large_map(X) or X.ndim > 2:
        return False
    single = all(np.shape(v) in ((), (len(X),), (len(X), 1)) for v in vectors.values())
    return single and (omit or X.dtype != np.float64 or not X.flags.aligned)


def _aligned(name: str, values: Data, X: Any) -> Any:
    if chunks.is_dask(values):
        values = chunks.with_known_shape(values)
        values = values if chunks.is_dask(X) and values.ndim else values.compute()
    elif checks.mask_of(values) is None:
        values = checks.reals(name, values)
    else:
        values = np.ma.asarray(values)
    if values.ndim == 0 and name != "y":
        return np.broadcast_to(values, len(X))
    if values.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(
            f"{name} has shape {values.shape}, but must have one value for each of the {len(X)} "
            "rows of X; a batch of models needs X in memory"
        )
    return values


def prepare_chunks(
    X: Data,
    given: dict[str, Data],
    intercept: bool,
    family: Family,
    nan_policy: str,
    workers: int | None,
) -> RegressionData:
    """`prepare` in one pass, which holds no more than a few chunks at a time."""
    X = chunks.with_known_shape(X) if chunks.is_dask(X) else X
    if X.ndim not in (1, 2):
        raise ValueError(
            f"a Dask X must have shape (n, p), not {X.shape}; a batch needs X in memory"
        )
    vectors = {name: _aligned(name, v, X) for name, v in given.items() if v is not None}
    source, spans = Chunks.of_rows([X, *vectors.values()], workers)
    options = {"intercept": intercept, "family": family, "nan_policy": nan_policy}
    readers = [_Reader(tuple(vectors), options, span.start) for span in spans]
    width = 1 + int(np.prod(X.shape[1:]))
    every = max(len(X) // max(_SAMPLE_ENTRIES // width, 100 * width), 8)
    surveys = source.map([partial(reader.survey, every) for reader in readers])
    used = [i for i, (length, _) in enumerate(surveys) if length]
    if not used:
        raise NoObservations("there are no observations")

    lengths = [surveys[i][0] for i in used]
    starts = np.cumsum([0, *lengths])
    rows = np.concatenate([np.arange(a, b, every) for a, b in itertools.pairwise(starts)])
    columns = [np.concatenate(part) for part in zip(*(surveys[i][1] for i in used), strict=True)]
    del surveys
    own = readers[0].read(*columns)
    if X.dtype.kind == "f" and X.dtype.itemsize == 4:
        own.design.single_precision = list(range(own.design.intercept, own.design.size))
    design = ChunkedDesign(
        source.subset(used), [readers[i] for i in used], lengths, _Sample(rows, own)
    )
    changes = {name: deferred(partial(design.gather, partial(_vector, name))) for name in vectors}
    kept = None
    if design.n_rows < len(X):
        kept = np.concatenate(source.map([partial(_kept, reader) for reader in readers]))
    return replace(own, design=design, kept=kept, **changes)


def predict_lazily(predict: Task, X: Any, offset: Data) -> Any:
    dask_array = extras.require("dask.array", "dask")
    X = chunks.in_whole_rows(X)
    predict(np.zeros((1, *X.shape[1:])), None if offset is None else 0)  # for any error, now
    arguments = [X, "ij"[: X.ndim]]
    if offset is not None:
        column = dask_array.asarray(_aligned("offset", offset, X)).reshape(-1)
        arguments += [column.rechunk(X.chunks[:1]), "i"]
    return dask_array.blockwise(predict, "i", *arguments, concatenate=True, meta=np.empty(0))
