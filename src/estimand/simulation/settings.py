"""Grids of settings, and descriptions of them that mean the same in every process."""

import ast
import dataclasses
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
        listed = list(grid) if np.iterable(grid) else []
        if not (listed and all(isinstance(setting, Mapping) for setting in listed)):
            raise TypeError(
                "grid must be a dict of lists of values, or a list of settings as dicts"
            )
        return [dict(setting) for setting in listed], (len(listed),)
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
    return [code.co_code.hex(), code.co_names, code.co_varnames, code.co_freevars, constants]


def _source(function: Any) -> Any:
    """Without comments or layout. A lambda's line holds more than it, and a prompt keeps none."""
    try:
        if function.__name__ != "<lambda>":
            return ast.unparse(
                ast.parse("if 1:\n" + textwrap.indent(inspect.getsource(function), " "))
            )
    except (OSError, TypeError, SyntaxError):
        pass
    if not inspect.isfunction(function):
        return None
    return [_code(function.__code__), describe([function.__defaults__, function.__kwdefaults__])]


def describe_experiment(experiment: Any) -> Any:
    """Its name and source, and the arguments or the object that are bound to it."""
    if isinstance(experiment, functools.partial):
        given = describe([experiment.args, experiment.keywords])
        return [describe_experiment(experiment.func), given]
    if inspect.ismethod(experiment):
        return [describe_experiment(experiment.__func__), describe(experiment.__self__)]
    if not hasattr(experiment, "__name__"):
        return [describe_experiment(type(experiment)), describe(experiment)]
    return [experiment.__name__, _source(experiment)]


def _attributes(value: Any) -> dict[str, Any]:
    """Without those that change as the object is used."""
    held = getattr(value, "__dict__", {})
    if "shapes" in held:
        # A SciPy family has dozens of working attributes, which change between its releases.
        return {name: held.get(name) for name in ("name", "xk", "pk", "_histogram")}
    return {
        name: entry
        for name, entry in held.items()
        if "cache" not in name
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
        and not isinstance(entry, np.random.RandomState | np.random.Generator)
    }


def describe(value: Any, depth: int = 6) -> Any:
    """Plain data that differ where the values do, with no memory address or abridged array."""
    if isinstance(value, np.generic):
        return repr(value.item())
    if depth < 0:
        return type(value).__name__
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords], depth)
    if inspect.isfunction(value):
        # The functions that one factory makes differ only in these.
        bound = [value.__defaults__, value.__kwdefaults__, inspect.getclosurevars(value).nonlocals]
        return [describe_experiment(value), describe(bound, depth - 1)]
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
    if hasattr(value, "tocoo") and not isinstance(value, type):
        entries = value.tocoo()
        return describe([entries.shape, entries.coords, entries.data])
    attributes = {} if inspect.isclass(value) or inspect.ismodule(value) else _attributes(value)
    if " at 0x" in (text := repr(value)) or (attributes and dataclasses.is_dataclass(value)):
        return [type(value).__name__, describe(attributes, depth - 1)]
    # A repr may round or leave out data. What else such an object holds, as a logger holds all the
    # others, can differ between processes.
    data = {
        name: entry for name, entry in attributes.items() if isinstance(entry, np.ndarray | float)
    }
    return [text, describe(data, depth - 1)] if data else text


def digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
