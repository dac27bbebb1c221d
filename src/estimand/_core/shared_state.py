"""Process-wide settings that overlapping calls must share."""

import os
import threading
from collections.abc import Callable


class SharedSetting:
    """A context manager that applies a setting on the first entry and undoes it on the last exit.

    `apply` makes the change and returns the function that undoes it.
    """

    def __init__(self, apply: Callable[[], Callable[[], object]]) -> None:
        self._apply = apply
        self._lock = threading.Lock()
        self._users: list[int] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo = self._apply()
            self._users.append(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users.remove(threading.get_ident())
            if not self._users:
                self._undo()

    def _forget_other_threads(self) -> None:
        self._lock = threading.Lock()
        applied = bool(self._users)
        self._users = [user for user in self._users if user == threading.get_ident()]
        if applied and not self._users:
            self._undo()
