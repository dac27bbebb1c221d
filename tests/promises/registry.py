"""Every call that has joined the battery."""

import importlib
from pathlib import Path

LISTS = {
    path.stem.removeprefix("calls_"): importlib.import_module(f"promises.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("calls_*.py"))
}
CALLS = [call for module in LISTS.values() for call in module.CALLS]
