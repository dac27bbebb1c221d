"""Turning a user's function, Python or compiled, into the interface that drivers call."""

import ctypes
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from scipy import LowLevelCallable

from estimand._core._callback import Callback, CompiledCallback, PythonCallback
from estimand._core.shared_state import SharedSetting

_SIGNATURE = re.compile(r"double \((?:const )?double (?:const )?\*, (.+), (?:const )?void \*\)")
_INDEX_TYPES = {"Py_ssize_t", "ssize_t", "intptr_t", "npy_intp"} | {
    name
    for name, kind in [
        ("int", ctypes.c_int),
        ("long", ctypes.c_long),
        ("long long", ctypes.c_longlong),
        ("int64_t", ctypes.c_int64),
    ]
    if ctypes.sizeof(kind) == ctypes.sizeof(ctypes.c_ssize_t)
}


def is_compiled(function: object) -> bool:
    """Whether it is a built-in callback, a `scipy.LowLevelCallable` or a numba ``cfunc``."""
    return isinstance(function, Callback | LowLevelCallable) or hasattr(function, "native_name")


def as_callback(name: str, function: Any) -> Callback:
    if isinstance(function, Callback):
        return function
    if not is_compiled(function):
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {type(function).__name__}")
        return PythonCallback(function)
    if not isinstance(function, LowLevelCallable):
        function = LowLevelCallable(function.ctypes)
    match = _SIGNATURE.fullmatch(function.signature)
    if match is None or match[1] not in _INDEX_TYPES:
        raise TypeError(
            f"a compiled {name} must have the signature 'double (double *, intptr_t, void *)', "
            f"not {function.signature!r}"
        )
    return CompiledCallback(function)


def default_workers(function: object, workers: int | None) -> int | None:
    """A Python function runs on one thread unless its owner says that more are safe."""
    return 1 if workers is None and not is_compiled(function) else workers


_watching = threading.local()


def _intercept_unraisable() -> Callable[[], None]:
    previous = sys.unraisablehook

    def hook(report: "sys.UnraisableHookArgs") -> None:
        errors = getattr(_watching, "errors", None)
        if errors is None:
            previous(report)
        elif not errors:
            errors.append(report.exc_value)

    sys.unraisablehook = hook
    return lambda: setattr(sys, "unraisablehook", previous)


_interception = SharedSetting(_intercept_unraisable)


@contextmanager
def raising_errors(callback: Callback) -> Iterator[None]:
    """Raise what a compiled callback raised on this thread.

    numba and ctypes report the exception as unraisable and return 0, a plausible value.
    """
    if not isinstance(callback, CompiledCallback):
        yield
        return
    errors: list[BaseException] = []
    _watching.errors = errors
    try:
        with _interception:
            yield
    finally:
        _watching.errors = None
    if errors:
        raise errors[0]
