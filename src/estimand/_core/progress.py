"""The progress bar of long calls."""

import time
from typing import Any, Self

DELAY_SECONDS = 2.0


class Progress:
    """Counts finished work, and shows a bar in a terminal or notebook once a call proves long."""

    def __init__(self, label: str, total: int | None, enabled: bool) -> None:
        self._label, self._total, self._enabled = label, total, enabled
        self._start = time.monotonic()
        self._done = 0
        self._bar: Any = None

    def expect(self, remaining: int) -> None:
        """Set the total, once it is known."""
        self._total = self._done + remaining
        if self._bar is not None:
            self._bar.total = self._total

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif self._enabled and time.monotonic() - self._start > DELAY_SECONDS:
            # tqdm has a delay of its own, but making a bar costs more than a small call does.
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc=self._label, total=self._total, initial=self._done, leave=False, disable=None
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
