"""The run folder, which appears whole or not at all."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfadv.errors import InputError, explained
from tfadv.storage.schema import FORMAT, Json, plain

UNFINISHED = "unfinished"  # Holds a run's finished shards until the whole is written.
IDENTITY = "run.json"  # There, what those shards were made with.
_RESULTS = "results.json"


def check_free(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but unfinished work, or a run to overwrite."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if _earlier_files(out) is None:
        if (out / UNFINISHED / IDENTITY).is_file() or list(out.glob("*")) == [out / UNFINISHED]:
            return
        raise InputError(f"{out} exists and holds no earlier run; choose a new folder.")
    if not overwrite:
        raise InputError(f"{out} holds an earlier run; choose a new folder or --overwrite.")


def check_spares(out: Path, inputs: Iterable[object]) -> None:
    """Refuse to replace a run whose own files are this one's input."""
    earlier = [(out / name).resolve() for name in _earlier_files(out) or ()]
    for path in (Path(each) for each in inputs if isinstance(each, str | Path)):
        if any(file.is_relative_to(path.resolve()) for file in earlier):
            raise InputError(f"The new run in {out} would replace {path}; choose a new folder.")


@contextlib.contextmanager
def staged(out: Path, overwrite: bool = False) -> Iterator[Path]:
    """A scratch folder whose contents become `out` if the block ends well.

    `overwrite` replaces the files of an earlier run, and nothing else.
    """
    check_free(out, overwrite)
    with explained(f"Cannot write to {out}"):
        parent = out.resolve().parent
        parent.mkdir(parents=True, exist_ok=True)
        # Scratch lies with any shards, so that what a kill leaves of it goes when they do.
        parent = out / UNFINISHED if (out / UNFINISHED).is_dir() else parent
        scratch = tempfile.TemporaryDirectory(prefix=f".{out.resolve().name}.", dir=parent)
    with scratch:
        (folder := Path(scratch.name, "run")).mkdir()
        yield folder
        check_free(out, overwrite)
        if not out.exists():
            folder.rename(out)
            return
        earlier = set(_earlier_files(out) or ())
        (out / _RESULTS).unlink(missing_ok=True)
        for path in out.rglob("*"):
            if path.relative_to(out).as_posix() in earlier:
                path.unlink()
        for name in sorted(_files(folder), key=lambda name: name == _RESULTS):
            _move(folder, out, name)


def _move(source: Path, target: Path, name: str) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source / name, target / name)


def unfinished_command(out: Path) -> list[str] | None:
    """The command line of the stopped run in `out`, if there is one."""
    try:
        return json.loads((out / UNFINISHED / IDENTITY).read_bytes())["command"]
    except (OSError, ValueError, KeyError):
        return None


def read_results(folder: Path) -> Json:
    if not (folder / _RESULTS).is_file():
        if (folder / UNFINISHED).is_dir():
            raise InputError(f"The run in {folder} is unfinished; repeat its command to carry on.")
        raise InputError(f"There is no run in {folder}: it has no {_RESULTS}.")
    with explained(f"Cannot read {folder / _RESULTS}"):
        results = json.loads((folder / _RESULTS).read_bytes())
        is_newer = results["format"] > FORMAT
    if is_newer:
        raise InputError(f"{folder} was written by a newer tfadv; upgrade to open it.")
    return results


@contextlib.contextmanager
def amended(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files join the finished run in `folder`."""
    results = read_results(folder)
    known = results.get("files", [])
    with tempfile.TemporaryDirectory(prefix=".redraw.", dir=folder) as name:
        yield (scratch := Path(name))
        if not set(names := _files(scratch)) <= set(known):
            _write(scratch, {**results, "files": sorted({*known, *names})})
            names.append(_RESULTS)
        for name in names:
            _move(scratch, folder, name)


def _earlier_files(out: Path) -> list[str] | None:
    """The files of the run in `out`; None if it holds none, as another tool's results are not."""
    try:
        return list(json.loads((out / _RESULTS).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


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
    (folder / _RESULTS).write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def _files(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
