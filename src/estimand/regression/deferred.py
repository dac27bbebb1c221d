"""An array that is computed only if it is used."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from estimand._core.typing import Floats


class Deferred(NDArrayOperatorsMixin):
    """Stands for one value in each row of data that are too large to load.

    An ordinary fit never looks at it. Code for the rarer paths can treat it as any other array.
    """

    def __init__(self, compute: Callable[[], Floats]) -> None:
        self._compute = compute

    @cached_property
    def _array(self) -> Floats:
        return self._compute()[None]

    def __len__(self) -> int:
        return 1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self._array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (value._array if isinstance(value, Deferred) else value for value in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, index: Any) -> Any:
        return self._array[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __reduce__(self) -> Any:
        return np.asarray, (self._array,)


def deferred(compute: Callable[[], Floats]) -> Any:
    """The vector that `compute` gives, as a matrix of one row."""
    return Deferred(compute)
