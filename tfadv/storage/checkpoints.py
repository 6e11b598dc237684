"""Finished shards: in memory, or in the run folder, from which a stopped run carries on."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from tfadv.errors import InputError, explained, listed
from tfadv.storage.ownership import IDENTITY, UNFINISHED, own_unfinished, stopped_run
from tfadv.storage.schema import Json
from tfadv.utils.files import written_atomically

Arrays = dict[str, np.ndarray]  # In a shard, each is named "section/name".

_MAY_CHANGE = ("command", "batch_size", "code")  # When a run carries on.


class Checkpoints:
    """Keeps verdicts in memory, and drops the examples, which have nowhere to go."""

    def __init__(self, shard_count: int):
        self.shard_count = shard_count
        self.notes: list[str] = []
        self._shards: dict[int, Arrays] = {}

    def has(self, number: int, digest: str) -> bool:
        """Whether this shard is finished. `digest` hashes the data up to its end."""
        return False

    def put(self, number: int, digest: str, arrays: Arrays) -> None:
        self._shards[number] = {k: v for k, v in arrays.items() if not k.endswith("/x")}

    def get(self, number: int, section: object, skip: str = "") -> Arrays:
        """One section of a shard, without the array called `skip`."""
        with self._opened(number) as arrays:
            return _section(arrays, section, skip)

    def examples_in(self, number: int, section: object) -> np.ndarray:
        with self._opened(number) as arrays:
            return arrays[f"{section}/x"]

    def examples(self, section: object) -> Iterator[np.ndarray]:
        """One section's examples in every shard, in order."""
        return (self.examples_in(number, section) for number in range(self.shard_count))

    def each(self, section: object, skip: str = "") -> Iterator[Arrays]:
        """One section of every shard, in order."""
        return (self.get(number, section, skip) for number in range(self.shard_count))

    def remove(self) -> None:
        self._shards.clear()

    @contextlib.contextmanager
    def _opened(self, number: int) -> Iterator[Mapping[str, np.ndarray]]:
        yield self._shards[number]


class FolderCheckpoints(Checkpoints):
    """`unfinished/` in the run folder, which appears with the first finished shard.

    `identity` is all that a shard's verdicts depend on, beside its own samples.
    """

    def __init__(self, shard_count: int, out: Path, identity: Json, overwrite: bool):
        super().__init__(shard_count)
        self.out = out
        self.folder = out / UNFINISHED
        self.identity = identity
        self.overwrite = overwrite
        if (earlier := stopped_run(out)) is not None:
            self._take_over(earlier)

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
            with written_atomically(self.folder / IDENTITY) as path:
                path.write_text(json.dumps(self.identity, indent=1))
        arrays = {**arrays, "shard/digest": np.array(digest)}
        with written_atomically(self._path(number)) as path:
            np.savez(path, **arrays)  # type: ignore[arg-type]

    def remove(self) -> None:
        for path in own_unfinished(self.out):
            path.unlink()
        with contextlib.suppress(OSError):  # It holds something of the user's.
            self.folder.rmdir()

    def bytes_on_disk(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("shard-*.npz"))

    @contextlib.contextmanager
    def _opened(self, number: int) -> Iterator[Mapping[str, np.ndarray]]:
        path = self._path(number)
        advice = "Delete that file, and it is made again."
        with explained(f"Cannot read {path}", advice), np.load(path) as file:
            yield file

    def _take_over(self, earlier: Json) -> None:
        """Keep the shards of the stopped run in the folder, if they are this run's."""
        compared = [key for key in self.identity if key not in _MAY_CHANGE]
        differing = [key for key in compared if earlier.get(key) != self.identity[key]]
        # Which of the user's modules are loaded may vary, so only those of both runs count.
        code = self.identity.get("code", {})
        edited = [
            file for file, was in earlier.get("code", {}).items() if code.get(file, was) != was
        ]
        differing = edited + differing
        if "release" in differing:
            self.notes.append("Another release of tfadv began this run, so its shards are redone.")
            self.remove()
        elif differing:
            self._refuse(listed(differing))
            self.remove()

    def _path(self, number: int) -> Path:
        return self.folder / f"shard-{number:06}.npz"

    def _refuse(self, differing: str) -> None:
        if not self.overwrite:
            raise InputError(
                f"{self.out} holds an unfinished run that differs in {differing}; repeat its "
                "command to carry on, choose a new folder, or --overwrite."
            )


def joined(shards: list[Arrays]) -> Arrays:
    """Each array over all the shards that have it."""
    names = dict.fromkeys(name for shard in shards for name in shard)
    return {name: np.concatenate([s[name] for s in shards if name in s]) for name in names}


def _section(arrays: Mapping[str, np.ndarray], section: object, skip: str) -> Arrays:
    start = f"{section}/"
    names = [name.removeprefix(start) for name in arrays if name.startswith(start)]
    return {name: arrays[start + name] for name in names if name != skip}
