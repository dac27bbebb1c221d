"""Columns of labels as numbers, so that they are checked and dropped with the data's rows."""

import numpy as np

from estimand._core import checks
from estimand._core.labels import label_codes
from estimand._core.typing import Array, Data, Floats, Indices


def coded(name: str, labels: Data, n: int) -> tuple[Floats, Array]:
    """Codes, NaN where a label is missing, and the label of each code.

    Labels are in their declared order if they have one, as in a regression, and else sorted.
    """
    factor = None
    if not isinstance(labels, np.ndarray | list | tuple | range):
        import narwhals as nw

        from estimand.regression.factors import factorize

        series = nw.from_native(labels, series_only=True, pass_through=True)
        factor = factorize(series) if isinstance(series, nw.Series) else None
    if factor is not None and len(factor[0]) == n:
        codes, levels = factor[0], np.fromiter(factor[1], dtype=object)
    elif n == 0:
        return np.empty(0), np.empty(0)
    else:
        codes = label_codes(name, labels, n)
        rows = np.zeros(codes.max() + 2, dtype=np.intp)
        rows[codes] = np.arange(n)
        levels = np.asarray(labels).ravel()[rows[:-1]]
    numbers = (
        codes.astype(float) if codes.min(initial=0) >= 0 else np.where(codes < 0, np.nan, codes)
    )
    mask = checks.mask_of(labels)
    return (numbers if mask is None else np.ma.masked_array(numbers, mask.ravel())), levels


def compacted(codes: Floats, levels: Array) -> tuple[Indices, Array]:
    """Consecutive codes and their labels, without the labels that no row has."""
    whole, seen = codes.astype(np.intp), np.zeros(len(levels), dtype=bool)
    seen[whole] = True
    return (whole, levels) if seen.all() else ((np.cumsum(seen) - 1)[whole], levels[seen])
