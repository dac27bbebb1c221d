"""The checked, aligned data of a regression, or of a batch of them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from estimand._core import checks, chunks, threads
from estimand._core.typing import Data, Flags, Floats, Indices
from estimand.families import Family
from estimand.regression.design import Design
from estimand.regression.encoding import Encoding, Predictors

_SINGLE = np.zeros((1, 5), dtype=np.intp)
POLICIES = ("raise", "omit")
VECTORS = ("y", "weights", "frequencies", "offset")


class NoObservations(ValueError):
    """No rows are left."""


@dataclass(frozen=True, eq=False)
class RegressionData:
    """Vectors have the shape (variants, rows). Row `sources[fit]` says which design, y, weights,
    frequencies and offset belong to a fit, so that what a batch shares is not copied."""

    predictors: Predictors
    encoding: Encoding
    design: Design
    y: Floats
    weights: Floats | None
    frequencies: Floats | None
    offset: Floats | None
    sources: Indices
    batch_shape: tuple[int, ...]
    # Which of the user's rows remain, if some were dropped as missing.
    kept: Flags | None
    # In a batch such rows stay, with a frequency of zero; these are they, for each fit.
    omitted: Flags | None

    def pick(self, fit: int) -> "RegressionData":
        """The data of one fit, by its flat index."""
        if not self.batch_shape:
            return self
        design, *sources = self.sources[fit]
        y, weights, frequencies, offset = (
            None if (values := getattr(self, name)) is None else values[source : source + 1]
            for name, source in zip(VECTORS, sources, strict=True)
        )
        return replace(
            self,
            design=self.design.pick(design),
            y=y,  # type: ignore[arg-type]
            weights=weights,
            frequencies=frequencies,
            offset=offset,
            sources=_SINGLE,
            batch_shape=(),
            omitted=None if self.omitted is None else self.omitted[fit : fit + 1],
        )

    def counts(self) -> Floats:
        """How many observations each row of the first fit stands for; none if its weight is 0."""
        counts = np.ones(self.design.n_rows) if self.frequencies is None else self.frequencies[0]
        return counts if self.weights is None else counts * (self.weights[0] > 0)

    def total_weights(self) -> Floats:
        """Weights times frequencies, for the first fit."""
        return self.counts() if self.weights is None else self.counts() * self.weights[0]

    def without(self, rows: Flags) -> "RegressionData":
        """A single fit's data in which these rows count for nothing."""
        return replace(self, frequencies=np.where(rows, 0, self.counts())[None])

    def linear_predictor(self, design: Design, coef: Floats) -> Floats:
        eta = design.product(coef)
        return eta if self.offset is None else eta + self.offset[0]


def prepare(
    X: Data,
    y: Data,
    *,
    frame: Data = None,
    weights: Data = None,
    frequencies: Data = None,
    offset: Data = None,
    intercept: bool,
    family: Family,
    nan_policy: str,
    workers: int | None,
    may_stream: bool = False,
) -> RegressionData:
    """Check and align the arguments of a fit.

    X is not searched for NaN under "raise": that would cost a pass, and one spoils any Gram matrix.
    A fit that meets trouble calls ``predictors.require_finite()``. With `may_stream`, an X that is
    too large to load stays where it is.
    """
    threads.check_workers(workers)
    omit = checks.option("nan_policy", nan_policy, POLICIES) == "omit"
    given = dict(zip(VECTORS, (y, weights, frequencies, offset), strict=True))
    formula = kept = None
    if isinstance(X, str):
        from estimand.regression.formula import read

        if y is not None:
            raise TypeError("a formula names its own response; pass the data frame as data=")
        formula, X, given, kept = read(X, frame, given, bool(intercept), omit)
        intercept = formula.intercept
    elif y is None or frame is not None:
        raise TypeError("give either X and y, or a formula and data=")
    if may_stream and (chunks.is_dask(X) or chunks.is_large_map(X)):
        from estimand.regression.chunked import needs_chunks, prepare_chunks

        if needs_chunks(X, given, omit):
            return prepare_chunks(X, given, intercept, family, nan_policy, workers)
    predictors = Predictors(X)
    vectors, masks = {}, [predictors.mask]
    for name, values in given.items():
        if values is not None:
            vectors[name] = row_values(name, checks.floats(name, values), predictors)
            if (mask := checks.mask_of(values)) is not None:
                masks.append(row_values(name, mask, predictors))
    batch_shape = _batch_shape(predictors, vectors)

    if omit:
        masks += [predictors.missing_rows(), *map(np.isnan, vectors.values())]
    dropped = None
    for mask in masks:
        if mask is not None and mask.any():
            dropped = mask if dropped is None else dropped | mask
    _check_values(vectors, family, dropped)
    if dropped is not None:
        vectors = _drop_rows(predictors, vectors, dropped, batch_shape, family)
        if not batch_shape:
            kept = np.ones(len(dropped), dtype=bool) if kept is None else kept
            kept[kept] = ~dropped
    if predictors.n_rows == 0:
        raise NoObservations("there are no observations")

    encoding = predictors.encoding(bool(intercept))
    if formula is not None:
        named = offset if isinstance(offset, str) else None
        encoding = replace(encoding, formula=formula, offset_column=named)
    design = predictors.design(encoding, workers)
    if design.size == 0:
        raise ValueError("X has no columns and there is no intercept, so there is nothing to fit")
    sources = _SINGLE
    if batch_shape:
        shapes = [predictors.batch_shape]
        shapes += [vectors[name].shape[:-1] if name in vectors else () for name in VECTORS]
        sources = np.empty((*batch_shape, 5), dtype=np.intp)
        for column, shape in enumerate(shapes):
            sources[..., column] = np.arange(math.prod(shape)).reshape(shape)
    flat = {name: checks.contiguous(v).reshape(-1, design.n_rows) for name, v in vectors.items()}
    return RegressionData(
        predictors,
        encoding,
        design,
        flat["y"],
        flat.get("weights"),
        flat.get("frequencies"),
        flat.get("offset"),
        sources.reshape(-1, 5),
        batch_shape,
        kept,
        None
        if dropped is None or not batch_shape
        else np.broadcast_to(dropped, (*batch_shape, design.n_rows)).reshape(-1, design.n_rows),
    )


def row_values(name: str, values: Data, predictors: Predictors) -> Data:
    """An array with one value for each row of X along its last axis."""
    n = predictors.n_rows
    if values.shape == (n, 1) and not predictors.batch_shape:
        return values[:, 0]
    if values.ndim == 0 and name != "y":
        return np.broadcast_to(values, n)
    if values.shape[-1:] != (n,):
        raise ValueError(
            f"{name} has shape {values.shape}, but its last axis must match the {n} rows of X"
        )
    return values


def _batch_shape(predictors: Predictors, vectors: dict[str, Floats]) -> tuple[int, ...]:
    shapes = {"X": predictors.batch_shape} | {name: v.shape[:-1] for name, v in vectors.items()}
    if not any(shapes.values()):
        return ()
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"the leading axes do not broadcast: {shapes}") from None


def _check_values(vectors: dict[str, Floats], family: Family, dropped: Flags | None) -> None:
    """Check before rows are dropped, so that errors name the user's rows."""
    for name, values in vectors.items():
        if values.size == 0:
            continue
        if dropped is not None:
            values = np.where(dropped, family.typical_mean if name == "y" else 0, values)
        if name == "y":
            family.check_response(values)
            continue
        checks.finite(name, values)
        if name != "offset":
            checks.weights(name, values, whole=name == "frequencies")


def _drop_rows(
    predictors: Predictors,
    vectors: dict[str, Floats],
    dropped: Flags,
    batch_shape: tuple[int, ...],
    family: Family,
) -> dict[str, Floats]:
    if not batch_shape:
        predictors.drop(dropped)
        return {name: values[~dropped] for name, values in vectors.items()}
    # The fits of a batch miss different rows, so these stay in place with a frequency of zero.
    predictors.fill_missing()
    return {
        name: np.where(dropped, family.typical_mean if name == "y" else 0, values)
        for name, values in ({"frequencies": np.ones(1)} | vectors).items()
    }
