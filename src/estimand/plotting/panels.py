"""The table from a result's type to its panels.

A registered function takes the result and those of `plot`'s options that apply to it. It returns
panels, and leaves costly work to their `draw`, since only some of them may be wanted.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

Axes = Any


class Panel(NamedTuple):
    kind: str
    draw: Callable[[Axes], object]
    by_default: bool = True


@singledispatch
def panels_of(result: object, **options: Any) -> list[Panel]:
    raise TypeError(
        f"es.plot cannot draw this {type(result).__name__}. It takes results that hold a curve, a "
        "distribution or intervals, such as those of ecdf, glm, smoothing_spline, bootstrap, "
        "metropolis_hastings and simulate; see help(es.plot)"
    )


def require_single(batch_shape: tuple[int, ...]) -> None:
    if batch_shape:
        raise ValueError(f"this is a batch of shape {batch_shape}; plot one of its results")


def entry_names(stem: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{stem}{list(index) or ''}" for index in np.ndindex(shape)]


def chosen(names: Sequence[str], select: Any, most: int | None = None) -> list[int]:
    """The positions that `select` names or gives; by default all, if they are not too many."""
    names = list(names)
    if select is None:
        if most is not None and len(names) > most:
            raise ValueError(
                f"there are {len(names)} quantities, {names[0]!r} to {names[-1]!r}, which is too "
                f"many to draw; choose some by name or position, as in select=range({most})"
            )
        return list(range(len(names)))
    places = []
    for item in [select] if isinstance(select, str | int | np.integer) else select:
        if isinstance(item, str) and item in names:
            places.append(names.index(item))
        elif isinstance(item, int | np.integer) and -len(names) <= item < len(names):
            places.append(int(item) % len(names))
        else:
            listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
            raise ValueError(f"select has {item!r}, but the {len(names)} choices are {listed}")
    if not places:
        raise ValueError("select is empty, so there is nothing to draw")
    return places
