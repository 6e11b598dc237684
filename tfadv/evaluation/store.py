"""Finished shards: in memory, or in the run folder, from which a stopped run carries on."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv.errors import InputError, NoGradient, explained, listed
from tfadv.evaluation.worker import Arrays
from tfadv.storage.folder import IDENTITY, UNFINISHED

_FREE = ("command", "batch_size")  # What may change when a run carries on.


class Store:
    """Keeps verdicts in memory, and drops the examples, which have nowhere to go."""

    def __init__(self) -> None:
        self._shards: dict[int, Arrays] = {}

    def has(self, number: int, digest: str) -> bool:
        """Whether this shard is finished. `digest` hashes the rows and labels up to its end."""
        return False

    def put(self, number: int, digest: str, arrays: Arrays) -> None:
        self._shards[number] = {k: v for k, v in arrays.items() if not k.endswith("/x")}

    def get(self, number: int, series: object) -> Arrays:
        return _under(self._shards[number], series)

    def size(self) -> int:
        """The bytes on disk."""
        return 0

    def remove(self) -> None:
        self._shards.clear()

    @contextlib.contextmanager
    def removed_unless_interrupted(self) -> Iterator[None]:
        """Shards are of no more use once the run is written, or shown to have tested nothing."""
        try:
            yield
        except NoGradient:
            self.remove()
            raise
        self.remove()


class FolderStore(Store):
    """`unfinished/` in the run folder, which appears with the first finished shard."""

    def __init__(self, out: Path, identity: dict[str, Any], overwrite: bool):
        super().__init__()
        self.out = out
        self.folder = out / UNFINISHED
        self.identity = identity
        self.overwrite = overwrite
        if not (self.folder / IDENTITY).exists():
            return
        with explained(f"Cannot read {self.folder / IDENTITY}"):
            earlier = dict(json.loads((self.folder / IDENTITY).read_bytes()))
        if differing := [k for k in identity if k not in _FREE and earlier.get(k) != identity[k]]:
            self._refuse(listed(differing))
            self.remove()

    def has(self, number: int, digest: str) -> bool:
        if not self._path(number).exists():
            return False
        if self.get(number, "shard")["digest"] == digest:
            return True
        self._refuse("'data'")
        return False

    def put(self, number: int, digest: str, arrays: Arrays) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / IDENTITY).exists():
            text = json.dumps(self.identity, indent=1).encode()
            _atomically(self.folder / IDENTITY, lambda file: file.write(text))
        whole: dict[str, Any] = {**arrays, "shard/digest": digest}
        _atomically(self._path(number), lambda file: np.savez(file, **whole))

    def get(self, number: int, series: object) -> Arrays:
        advice = "Delete that file, and it is made again."
        with (
            explained(f"Cannot read {self._path(number)}", advice),
            np.load(self._path(number)) as f,
        ):
            return _under(f, series)

    def remove(self) -> None:
        shutil.rmtree(self.folder)
        if not any(self.out.iterdir()):
            self.out.rmdir()

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("shard-*.npz"))

    def _path(self, number: int) -> Path:
        return self.folder / f"shard-{number:06}.npz"

    def _refuse(self, differing: str) -> None:
        if not self.overwrite:
            raise InputError(
                f"{self.out} holds an unfinished run that differs in {differing}; repeat its "
                "command to carry on, choose a new folder, or --overwrite."
            )


def _under(arrays: Any, series: object) -> dict[str, NDArray[Any]]:
    start = f"{series}/"
    return {name.removeprefix(start): arrays[name] for name in arrays if name.startswith(start)}


def _atomically(path: Path, write: Any) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
