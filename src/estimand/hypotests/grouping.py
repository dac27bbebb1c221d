"""Columns of labels, checked and dropped together with the rows of the data."""

from typing import NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.labels import label_codes
from estimand._core.typing import Array, Data, Floats, Indices
from estimand.empirical.curves import records
from estimand.hypotests import _layouts


class Factor(NamedTuple):
    """Consecutive codes and their labels: in declared order if there is one, and else sorted."""

    codes: Indices
    levels: Array


def _coded(name: str, labels: Data, n: int) -> tuple[Indices, Array | None]:
    """Codes, -1 where a label is missing, and the levels if a data frame's column has them."""
    if not isinstance(labels, np.ndarray | list | tuple | range):
        import narwhals as nw

        from estimand.regression.factors import factorize

        series = nw.from_native(labels, series_only=True, pass_through=True)
        factor = factorize(series) if isinstance(series, nw.Series) else None
        if factor is not None and len(factor[0]) == n:
            return np.ascontiguousarray(factor[0], np.intp), np.fromiter(factor[1], dtype=object)
    return label_codes(name, labels, n) if n else np.arange(0), None


def _compacted(codes: Indices, levels: Array | None, labels: Data, rows: Indices | None) -> Factor:
    """Without the labels that none of `rows` has."""
    codes = codes if rows is None else codes[rows]
    first = np.full(codes.max() + 1, -1)
    _layouts.first_rows(codes, first)
    seen = np.flatnonzero(first >= 0)
    if levels is None:
        levels = np.asarray(labels).ravel()[first[seen] if rows is None else rows[first[seen]]]
    else:
        levels = levels[seen]
    return Factor(codes if len(seen) == len(first) else (np.cumsum(first >= 0) - 1)[codes], levels)


def grouped_records(
    given: dict[str, Data], labels: dict[str, Data], frequencies: Data, nan_policy: str
) -> tuple[dict[str, Array], Floats | None, list[Factor]]:
    """`records`, with a factor for each column of labels."""
    arrays, counts = records(given, frequencies, nan_policy)
    name, first = next(iter(given.items()))
    n, rows = len(first), None
    coded = {key: _coded(key, column, n) for key, column in labels.items()}
    if len(arrays[name]) < n or any(codes.min() < 0 for codes, _ in coded.values()):
        gaps = {key: np.where(codes < 0, np.nan, 0) for key, (codes, _) in coded.items()}
        for key, column in labels.items():
            if (mask := checks.mask_of(column)) is not None:
                gaps[key] = np.ma.masked_array(gaps[key], mask.ravel())
        arrays, counts = records(given | gaps | {"row": np.arange(n)}, frequencies, nan_policy)
        rows = arrays["row"].astype(np.intp)
    return arrays, counts, [_compacted(*coded[key], labels[key], rows) for key in labels]
