"""Measures of performance, and their Monte Carlo errors."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from estimand._core import checks
from estimand._core.typing import Array, Floats

_MEASURES = ("mean", "bias", "variance", "rmse", "width", "coverage", "rejection_rate")
COLUMNS = ("used", "failed", *(name + error for name in _MEASURES for error in ("", "_se")))
_PVALUE = re.compile(r"(.*[_. ])?p[_-]?val(ue)?s?", re.IGNORECASE)


class Quantity(NamedTuple):
    """`arrays` has the values, or an interval's two ends, each as (setting, replicate, ...)."""

    name: str
    kind: str
    arrays: tuple[Array, ...]


def quantities(
    columns: dict[str, Array], flags: list[str], pvalues: Collection[str] | None
) -> list[Quantity]:
    pvalues = [pvalues] if isinstance(pvalues, str) else pvalues
    found, paired = [], set()
    for name in columns:
        if (match := re.fullmatch(r"(.*[._])?low", name)) and (
            high := f"{match[1] or ''}high"
        ) in columns:
            ends = tuple(np.broadcast_arrays(columns[name], columns[high]))
            found.append(Quantity(name[:-4] or "interval", "interval", ends))
            paired |= {name, high}
    plain = []
    for name, values in columns.items():
        if name not in paired:
            is_pvalue = _PVALUE.fullmatch(name) if pvalues is None else (name or "value") in pvalues
            known = values[~np.isnan(values)]
            kind = "pvalue" if is_pvalue else "flag" if name in flags else "estimate"
            if is_pvalue and ((known < 0) | (known > 1)).any():
                raise ValueError(
                    f"{name} lies outside [0, 1]; say which are p-values with pvalues="
                )
            plain.append(Quantity(name or "value", kind, (values,)))
    _require_known("pvalues", pvalues or (), plain)
    return plain + found


def _require_known(argument: str, names: Collection[str], among: list[Quantity]) -> None:
    known = [quantity.name for quantity in among]
    for name in names:
        if name not in known:
            raise ValueError(f"{argument} names {name!r}, but the results are {known}")


def _mean(name: str, x: Array) -> dict[str, Any]:
    error = x.std(ddof=1) / np.sqrt(len(x)) if len(x) > 1 else np.nan
    return {name: x.mean() if len(x) else np.nan, f"{name}_se": error}


def _at_most(x: Floats, limit: float, tolerance: float = 1e-15) -> Array:
    """Discrete data give p-values of exactly alpha and intervals that end at the truth. Rounding,
    in double or single precision, must not break those ties."""
    return np.asarray((x <= limit) | np.isclose(x, limit, tolerance, 0) | (x == np.float32(limit)))


def _estimate(x: Floats, truth: float | None) -> dict[str, Any]:
    figures, n = _mean("mean", x), len(x)
    spread = _mean("variance", (x - figures["mean"]) ** 2 * (n / (n - 1) if n > 1 else np.nan))
    if truth is None:
        return figures | spread
    square, error = _mean("", (x - truth) ** 2).values()
    rmse = {"rmse": np.sqrt(square), "rmse_se": error / (2 * np.sqrt(square)) if square else error}
    return figures | spread | rmse | _mean("bias", x - truth)


def _target(truth: Any, quantity: Quantity) -> Floats | None:
    if isinstance(truth, Mapping):
        truth = truth.get(quantity.name)
    elif quantity.kind == "flag":
        return None
    if truth is None or quantity.kind == "pvalue":
        return None
    values, shape = checks.floats("truth", truth), quantity.arrays[0].shape[2:]
    if values.ndim == 0:
        return np.broadcast_to(values, shape)
    # At this setting the result may be smaller than at others.
    if values.ndim == len(shape) and (np.array(values.shape) <= shape).all():
        padding = [(0, size - own) for size, own in zip(shape, values.shape, strict=True)]
        return np.pad(values, padding, constant_values=np.nan)
    raise ValueError(
        f"truth has shape {values.shape}, but {quantity.name} has {shape}; give a dict with the "
        "truth for each result that has one, or a function of the setting"
    )


def assess(
    among: list[Quantity], setting: int, truth: Any, alpha: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The label and the figures of each entry of each quantity."""
    _require_known("truth", truth if isinstance(truth, Mapping) else (), among)
    for quantity in among:
        targets = _target(truth, quantity)
        for index in np.ndindex(quantity.arrays[0].shape[2:]):
            place: Any = (setting, slice(None), *index)
            rows = np.array([array[place] for array in quantity.arrays], dtype=float)
            rows = rows[:, ~np.isnan(rows).any(axis=0)]
            target = None if targets is None else float(targets[index])
            if target != target and rows.size:
                raise ValueError(f"truth has no value for {quantity.name}{list(index) or ''}")
            with np.errstate(invalid="ignore", over="ignore"):
                if quantity.kind == "interval":
                    figures = _mean("width", rows[1] - rows[0])
                    if target is not None:
                        covered = _at_most(rows[0], target) & _at_most(-rows[1], -target)
                        figures |= _mean("coverage", covered)
                else:
                    figures = _estimate(rows[0], target)
            if quantity.kind == "pvalue":
                figures |= _mean("rejection_rate", _at_most(rows[0], alpha, 1e-12))
            yield f"{quantity.name}{list(index) or ''}", {"used": rows.shape[1]} | figures
