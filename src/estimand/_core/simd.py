"""Choice of instruction set.

A vector kernel ``_name.pyx`` is compiled into ``_name_baseline``, ``_name_v3`` and ``_name_v4``.
Importing ``_name``, from Python or by ``cimport``, loads the build for this process.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from types import ModuleType

from estimand._core._cpu import supported_levels

DESCRIPTIONS = {"baseline": "portable", "v3": "AVX2 and FMA", "v4": "AVX-512"}
SUPPORTED = supported_levels()
LEVEL = os.environ.get("ESTIMAND_SIMD", "").lower() or SUPPORTED[-1]
if LEVEL not in SUPPORTED:
    raise ImportError(
        f"ESTIMAND_SIMD={LEVEL!r} is not available with this processor and build; "
        f"unset it or choose one of {', '.join(SUPPORTED)}"
    )


class _KernelFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("estimand.") or name.endswith(f"_{LEVEL}"):
            return None
        build = find_spec(f"{name}_{LEVEL}")
        return None if build is None else spec_from_file_location(name, build.origin)


def install_finder() -> None:
    """Make vector kernels importable. The finder is asked only after the usual ones fail."""
    sys.meta_path.append(_KernelFinder())
