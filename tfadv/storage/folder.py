"""The run folder. One process holds it at a time, and its results appear whole or not at all."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from tfadv.errors import InputError, explained, listed
from tfadv.storage import ownership
from tfadv.storage.ownership import LOCK, MOVING, RESULTS, SCRATCH, UNFINISHED, Content
from tfadv.storage.schema import FORMAT, Json, plain
from tfadv.utils.files import written_atomically


class InUse(InputError):
    """Another process holds the folder."""


def check_free(out: Path, overwrite: bool, content: Content = "study") -> None:
    """Refuse a folder that new `content` may not go in. Only a run carries on from shards."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"{out} is a file; choose a new folder.")
    earlier = ownership.content_of(out)
    is_stopped = ownership.stopped_run(out) is not None
    if is_stopped and content != "run":
        raise InputError(f"{out} holds an unfinished run; choose a new folder.")
    if earlier is not None and content == "report" != earlier:
        raise InputError(f"{out} holds a {earlier}, which no report replaces; choose a new folder.")
    if earlier is not None and not overwrite:
        raise InputError(f"{out} holds an earlier {earlier}; choose a new folder or --overwrite.")
    if is_stopped:
        return
    own = ownership.own_unfinished(out)
    inside = [*(out / UNFINISHED).glob("*")] if (out / UNFINISHED).is_dir() else []
    if earlier is None and not (out / MOVING).exists():
        inside += [
            path for path in out.iterdir() if not (path.name == UNFINISHED and path.is_dir())
        ]
    if foreign := [
        p.relative_to(out) for p in inside if not (p in own or ownership.leaves_it_empty(p))
    ]:
        raise InputError(
            f"{out} holds {listed(foreign, 3)}, which no earlier run wrote; choose a new folder."
        )


def check_spares(out: Path, inputs: Iterable[object]) -> None:
    """Refuse to replace a run whose own files are this one's input."""
    earlier = [(out / name).resolve() for name in ownership.own_files(out)]
    for path in (Path(each) for each in inputs if isinstance(each, str | Path)):
        if any(file.is_relative_to(path.resolve()) for file in earlier):
            raise InputError(f"The new run in {out} would replace {path}; choose a new folder.")


@contextlib.contextmanager
def claimed(out: Path, overwrite: bool, content: Content) -> Iterator[None]:
    """Hold a folder that is free for `content`."""
    check_free(out, overwrite, content)  # Before anything is written in a stranger's folder.
    with _locked(out):
        check_free(out, overwrite, content)
        yield


@contextlib.contextmanager
def staged(out: Path, overwrite: bool = False, content: Content = "study") -> Iterator[Path]:
    """A scratch folder whose contents become `out` if the block ends well.

    `overwrite` replaces the files of earlier results, and nothing else.
    """
    with claimed(out, overwrite, content), replacing(out) as scratch:
        yield scratch


@contextlib.contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """`staged`, for a folder that is held already."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=out) as name:
        yield (scratch := Path(name))
        _move_in(scratch, out, removed=ownership.own_files(out))


@contextlib.contextmanager
def amended(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files join the finished results in `folder`."""
    with _locked(folder), tempfile.TemporaryDirectory(prefix=SCRATCH, dir=folder) as name:
        results = read_results(folder)
        known = results.get("files", [])
        yield (scratch := Path(name))
        if not set(names := _files(scratch)) <= set(known):
            _write(scratch, {**results, "files": sorted({*known, *names})})
        _move_in(scratch, folder, removed=())


@contextlib.contextmanager
def default_folder(name: str, command: Sequence[str]) -> Iterator[Path]:
    """The first of runs/name, runs/name-2, … that is new, or that this command left unfinished."""
    for number in itertools.count(1):
        path = Path("runs", f"{name}-{number}" if number > 1 else name)
        path.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            path.mkdir()  # Of two processes, only one succeeds.
            break
        if (ownership.stopped_run(path) or {}).get("command") == list(command):
            with contextlib.suppress(InUse), _locked(path):
                break
    try:
        yield path
    finally:
        _remove_if_empty([path])


@contextlib.contextmanager
def _locked(out: Path) -> Iterator[None]:
    """The system drops the lock of a process that is killed. A new folder that stays empty goes."""
    new = [path for path in (out, *out.parents) if not path.exists()]
    lock = filelock.FileLock(out / LOCK, blocking=False)
    with explained(f"Cannot write to {out}"):
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InUse(f"Another tfadv is using {out}; wait, or choose a new folder.") from None
    try:
        for abandoned in out.glob(f"{SCRATCH}*"):
            shutil.rmtree(abandoned)
        yield
    finally:
        with contextlib.suppress(OSError):
            (out / LOCK).unlink()
        lock.release()
        _remove_if_empty(new)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _move_in(scratch: Path, out: Path, removed: Collection[str]) -> None:
    """Delete the files `removed`, and move in those of `scratch`, with the results last."""
    own = ownership.own_files(out)
    names = sorted(_files(scratch), key=lambda name: name == RESULTS)
    if foreign := [name for name in names if name not in own and os.path.lexists(out / name)]:
        raise InputError(
            f"{out} holds {listed(foreign, 3)}, which tfadv did not write and would replace; move "
            "that away, and repeat the command."
        )
    with written_atomically(out / MOVING) as path:
        path.write_text(json.dumps({"files": sorted({*own, *names})}))
    for name in sorted(removed, key=lambda name: name != RESULTS):
        if not (out / name).is_dir():
            (out / name).unlink(missing_ok=True)
    parents = {out / parent for name in removed for parent in Path(name).parents[:-1]}
    _remove_if_empty(sorted(parents, reverse=True))
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(scratch / name, out / name)
    (out / MOVING).unlink()


def read_results(folder: Path) -> Json:
    if not (folder / RESULTS).is_file():
        if ownership.stopped_run(folder) is not None:
            raise InputError(f"The run in {folder} is unfinished; repeat its command to carry on.")
        raise InputError(f"There is no run in {folder}: it has no {RESULTS}.")
    with explained(f"Cannot read {folder / RESULTS}"):
        results = json.loads((folder / RESULTS).read_bytes())
        is_newer = results["format"] > FORMAT
    if is_newer:
        raise InputError(f"{folder} was written by a newer tfadv; upgrade to open it.")
    return results


def check_room(folder: Path, size: int) -> None:
    """Refuse at the start a run whose examples cannot fit on the disk."""
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if size > (free := shutil.disk_usage(existing).free):
        raise InputError(
            f"The examples need {size / 1e9:,.1f} GB and the disk has {free / 1e9:,.1f} GB free; "
            "use --limit, or fewer attacks or budgets."
        )


def write_results(folder: Path, results: Mapping[str, object]) -> None:
    """Write `results.json` last, with a list of the run's other files."""
    _write(folder, plain({"format": FORMAT, **results, "files": _files(folder)}))


def _write(folder: Path, content: Json) -> None:
    (folder / RESULTS).write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def _files(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
