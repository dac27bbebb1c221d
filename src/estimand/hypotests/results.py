"""The base of the results that can hold a batch."""

from dataclasses import fields

import numpy as np

from estimand._core.results import TestResult


class BatchResult(TestResult):
    """It prints only the ends of a long batch."""

    def _shown(self) -> list[str]:
        return [field.name for field in fields(self) if field.repr]

    def __repr__(self) -> str:
        with np.printoptions(threshold=12, legacy="1.25"):
            shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown())
        return f"{type(self).__name__}({shown})"
