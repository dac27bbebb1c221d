"""Labels of clusters, strata and subjects, as whole numbers."""

from typing import Any

import numpy as np

from estimand._core import checks
from estimand._core.typing import Data, Flags, Indices


def label_codes(name: str, labels: Data, n: int) -> Indices:
    """Small whole numbers that rise with the labels; -1 where a label is missing."""
    array = np.asarray(labels)
    if array.dtype.kind in "US" and not isinstance(labels, np.ndarray):
        array = np.asarray(labels, dtype=object)  # or a NaN among text would become "nan"
    array = checks.vector(name, array)
    if len(array) != n:
        raise ValueError(f"{name} has {len(array)} labels, but its sample has {n} observations")
    if array.dtype.kind in "iu" and n and int(array.max()) - int(low := array.min()) < 2 * n:
        wide = array.astype(np.int64 if array.dtype.kind == "i" else np.uint64, copy=False)
        codes = (wide - low).astype(np.intp, copy=False)
    elif array.dtype.kind in "biufmM":
        codes = np.where(array == array, np.unique(array, return_inverse=True)[1], -1)
    else:
        codes = _object_codes(array.tolist())
    mask = checks.mask_of(labels)
    return codes if mask is None else np.where(mask.ravel(), -1, codes)


def _object_codes(labels: list[Any]) -> Indices:
    code_of = dict.fromkeys(labels, -1)
    present = [x for x in code_of if not checks.is_missing(x)]
    try:
        present.sort()
    except TypeError:
        present.sort(key=repr)
    code_of.update(zip(present, range(len(present)), strict=True))
    return np.fromiter(map(code_of.__getitem__, labels), np.intp, len(labels))


def group_codes(name: str, labels: Data, n_rows: int, kept: Flags | None) -> Indices:
    """Consecutive codes for the rows of a fit. Labels may still include its dropped rows."""
    if kept is None or len(labels) != len(kept):
        kept = np.ones(n_rows, dtype=bool)
    codes = label_codes(name, labels, len(kept))
    if not (valid := (codes >= 0) | ~kept).all():
        checks.require(valid, name, np.asarray(labels).ravel(), "every row needs a label")
    codes = codes[kept]
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
