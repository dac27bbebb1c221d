"""Grids of settings, and descriptions of them that mean the same in every process."""

import ast
import functools
import hashlib
import inspect
import itertools
import textwrap
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

Setting = dict[str, Any]
Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def read_grid(grid: Grid) -> tuple[list[Setting], tuple[int, ...]]:
    """Every setting, the last name varying fastest, and the shape that they form."""
    if grid is None:
        return [{}], ()
    if not isinstance(grid, Mapping):
        if not (len(grid) and all(isinstance(setting, Mapping) for setting in grid)):
            raise TypeError(
                "grid must be a dict of lists of values, or a list of settings as dicts"
            )
        return [dict(setting) for setting in grid], (len(grid),)
    axes = []
    for name, values in grid.items():
        if isinstance(values, str | set | frozenset | Mapping) or not np.iterable(values):
            raise TypeError(f"grid[{name!r}] must be a list of values, not {values!r}")
        axes.append(list(values))
        if not axes[-1]:
            raise ValueError(f"grid[{name!r}] has no values")
    settings = [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]
    return settings, tuple(map(len, axes))


def label(value: Any) -> Any:
    """A number or text as it is, and for anything else a short text."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float | str):
        return value
    if hasattr(value, "dist") and hasattr(value, "kwds"):
        keywords = (f"{name}={entry}" for name, entry in value.kwds.items())
        return f"{value.dist.name}({', '.join([*map(str, value.args), *keywords])})"
    return textwrap.shorten(str(getattr(value, "__name__", value)), 40, placeholder=" ...")


def _code(code: CodeType) -> list[Any]:
    constants = [_code(c) if isinstance(c, CodeType) else describe(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _source(function: Any) -> Any:
    """Without comments or layout. A lambda's line holds more than it, and a prompt keeps none."""
    try:
        if function.__name__ != "<lambda>":
            return ast.unparse(
                ast.parse("if 1:\n" + textwrap.indent(inspect.getsource(function), " "))
            )
    except (OSError, TypeError, SyntaxError):
        pass
    return _code(function.__code__) if hasattr(function, "__code__") else None


def describe_experiment(experiment: Any) -> Any:
    if isinstance(experiment, functools.partial):
        given = describe([experiment.args, experiment.keywords])
        return [describe_experiment(experiment.func), given]
    function = experiment if hasattr(experiment, "__name__") else type(experiment)
    return [function.__name__, _source(function)]


def describe(value: Any, depth: int = 6) -> Any:
    """Plain data that differ where the values do, with no memory address or abridged array."""
    if isinstance(value, np.generic):
        return repr(value.item())
    if isinstance(value, functools.partial) or inspect.isfunction(value):
        return describe_experiment(value)
    if isinstance(value, Mapping):
        return sorted([repr(name), describe(entry, depth)] for name, entry in value.items())
    if isinstance(value, set | frozenset):
        return sorted(digest(describe(entry, depth)) for entry in value)
    if isinstance(value, list | tuple):
        return [describe(entry, depth) for entry in value]
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return describe(array.tolist(), depth)
        return [array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()]
    if inspect.ismethod(value):
        return [value.__name__, describe(value.__self__, depth - 1)]
    if " at 0x" not in (text := repr(value)):
        return text
    public = {name: v for name, v in getattr(value, "__dict__", {}).items() if name[0] != "_"}
    if hasattr(value, "shapes"):
        # A SciPy family has dozens of working attributes, which change between its releases.
        public = {name: public.get(name) for name in ("name", "xk", "pk")}
    return [type(value).__name__, describe(public, depth - 1) if depth > 0 else None]


def digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
