"""Finished blocks on disk. The format is in the manual, under "Checkpoints"."""

import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from estimand._core.typing import Key
from estimand.simulation.blocks import Block
from estimand.simulation.settings import digest

FORMAT = 1
_MANIFEST = "study.json"
_PARTS = {
    "seed": "seed",
    "grid": "grid",
    "experiment": "experiment (its name, source or bound values have changed)",
    "version": "version",
    "block_size": "block_size, or form of experiment",
}


class Checkpoint:
    """`identity` has an entry for each of `_PARTS` but the seed. Unless the seed is `given`, a
    stored one replaces `key`."""

    def __init__(
        self, path: str | os.PathLike[str], identity: dict[str, Any], key: Key, given: bool
    ) -> None:
        self.folder = Path(path).expanduser().absolute()
        if self.folder.is_file():
            raise ValueError(f"checkpoint must be a folder, but {self.folder} is a file")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.manifest = {"format": FORMAT, "seed": [f"{word:016x}" for word in key], **identity}
        self.begun = (self.folder / _MANIFEST).exists()
        if self.begun:
            self._compare(given)
        self.key: Key = np.array([int(word, 16) for word in self.manifest["seed"]], np.uint64)
        self.stamp = digest([self.manifest[part] for part in _PARTS])

    def _compare(self, seed_is_given: bool) -> None:
        advice = "name another folder, or delete this one to start afresh"
        try:
            stored = json.loads((self.folder / _MANIFEST).read_text(encoding="utf-8"))
            version, seed = stored["format"], stored["seed"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self.folder / _MANIFEST} is not a study's manifest; {advice}"
            ) from None
        if version != FORMAT:
            raise ValueError(f"the checkpoint has format {version}, which needs a newer estimand")
        if not seed_is_given:
            self.manifest["seed"] = seed
        for part, words in _PARTS.items():
            if stored.get(part) != self.manifest[part]:
                raise ValueError(f"the checkpoint {self.folder} is of another {words}; {advice}")

    def _write(self, name: str, fill: Callable[[IO[bytes]], object]) -> None:
        temporary = self.folder / f"{uuid.uuid4().hex}.part"
        try:
            with temporary.open("wb") as file:
                fill(file)
                if name == _MANIFEST:
                    # A block that a power cut tears is recomputed, but the seed cannot be.
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(self.folder / name)
        finally:
            temporary.unlink(missing_ok=True)

    def save(self, block: Block) -> None:
        if not self.begun:
            self._write(_MANIFEST, lambda file: file.write(json.dumps(self.manifest).encode()))
            self.begun = True
        header = {
            "study": self.stamp,
            "range": block[:3],
            "names": list(block.values),
            "errors": list(block.errors.items()),
        }
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        self._write(
            f"{self.stamp[:8]}-{block.setting}-{block.start}-{block.stop}.npz",
            lambda file: np.savez(file, *block.values.values(), header=text),
        )

    def load(self) -> list[Block]:
        """Every block that is whole, and of this study."""
        blocks = []
        for path in sorted(self.folder.glob(f"{self.stamp[:8]}-*.npz")):
            try:
                with zipfile.ZipFile(path) as archive:
                    blocks += self._read(archive)
            except (
                zipfile.BadZipFile,
                zlib.error,
                EOFError,
                KeyError,
                ValueError,
                OSError,
                RuntimeError,
            ):
                continue
        return blocks

    def _read(self, archive: zipfile.ZipFile) -> list[Block]:
        def array(name: str) -> Any:
            # Reading the whole member checks its CRC before NumPy parses any of it.
            return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

        header = json.loads(array("header").tobytes())
        values = {name: array(f"arr_{j}") for j, name in enumerate(header["names"])}
        setting, start, stop = header["range"]
        block = Block(setting, start, stop, values, dict(header["errors"]))
        return [block] if header["study"] == self.stamp else []
