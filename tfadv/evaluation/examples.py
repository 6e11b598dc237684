"""Save a run's examples, and the few that its report shows."""

import collections
import concurrent.futures
import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfadv.data import write_images
from tfadv.data.description import describe
from tfadv.data.formats.npz import DESCRIPTION
from tfadv.data.tables.writer import TableText, write_csv
from tfadv.engine.problem import Problem
from tfadv.engine.universal import Fitted
from tfadv.evaluation.worker import Worker
from tfadv.result import Index, Verdicts
from tfadv.storage.checkpoints import Checkpoints, joined
from tfadv.storage.examples import ExampleFile
from tfadv.storage.schema import Run, Shown, plain

_SHOWN = 3
_ROWS = 1024  # Their text stays in the cache.


def save(
    run: Run, verdicts: Sequence[Verdicts], problem: Problem, checkpoints: Checkpoints, folder: Path
) -> None:
    """Write each entry's examples into `folder`, and name the files in `run`."""
    uses = collections.Counter[str]()
    unit = run["unit"] if problem.budgets.in_decibels else ""
    for entry in run["attacks"]:
        stem = f"{entry['attack']}-{entry['norm']}-{unit}{entry['eps']:g}"
        uses[stem] += 1
        entry["examples"] = f"examples/{stem}{f'-{uses[stem]}' * (uses[stem] > 1)}.npz"
    paths = [folder / str(entry["examples"]) for entry in run["attacks"]]
    paths[0].parent.mkdir()
    # Writing arrays waits on the disk, and spelling a table on Python, so they go side by side.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        tables = pool.submit(_save_tables, paths, problem, checkpoints)
        for number, (path, result) in enumerate(zip(paths, verdicts, strict=True)):
            _save_entry(path, number, result, problem, checkpoints)
        tables.result()
    run["shown"] = _save_shown(run, verdicts, problem, checkpoints, folder)


def save_others(run: Run, worker: Worker, checkpoints: Checkpoints, folder: Path) -> None:
    """Write each shared perturbation beside its examples, and each image's worst pose."""
    count = len(worker.problem.budgets.levels)
    for number, (entry, (attack, _)) in enumerate(zip(run["attacks"], worker.entries, strict=True)):
        if isinstance(attack, Fitted):
            entry["perturbation"] = f"{str(entry['examples']).removesuffix('.npz')}.npy"
            np.save(folder / entry["perturbation"], attack.arrays[number % count])
    if worker.distortions.poses is not None:
        poses = joined(list(checkpoints.each("shard", skip="digest")))["worst pose"]
        falls = ~np.isnan(poses[:, 0])
        rows = [
            [n, *p]
            for n, p in zip(
                worker.problem.index[falls], np.asarray(poses[falls], np.float32), strict=True
            )
        ]
        write_csv(
            folder / "examples" / "worst-poses.csv", ["row", "degrees", "down", "right"], rows
        )


def _save_entry(
    path: Path, number: int, result: Verdicts, problem: Problem, checkpoints: Checkpoints
) -> None:
    """Write the examples a shard at a time, as an `.npz` and as any image files."""
    data = problem.data
    done = 0
    with contextlib.closing(ExampleFile(path, len(result))) as file:
        for x in checkpoints.examples(number):
            file.append(x)
            if data.files is not None:
                write_images(path.with_suffix(""), data.files[problem.index[done:][: len(x)]], x)
            done += len(x)
        about = {
            "row": problem.index,
            "status": result.status,
            "reason": result.reason,
            "classes": data.classes,
            "snr": None if data.snr is None else data.snr[problem.index],
            "samples_per_symbol": None if data.snr is None else data.samples_per_symbol,
            DESCRIPTION: describe(data),
        }
        file.finish({**result.arrays(), **about})


def _save_tables(paths: Sequence[Path], problem: Problem, checkpoints: Checkpoints) -> None:
    """Write a table's examples as rows. Most stay the same from one budget to the next."""
    data = problem.data
    if data.columns is None:
        return
    is_arff = ".arff" in data.source.lower()[-8:] or data.weights is not None
    paths = [path.with_suffix(".arff" if is_arff else ".csv") for path in paths]
    done = 0
    for shard in range(checkpoints.shard_count):
        before = None
        for number, path in enumerate(paths):
            x = np.ascontiguousarray(checkpoints.examples_in(shard, number))
            if before is None:
                text = TableText(data.take(problem.index[done:][: len(x)]), path)
                lines = np.empty(len(x), object)
            is_new = before is None or np.any(x.view("u8") != before.view("u8"), axis=1)
            changed = np.flatnonzero(np.broadcast_to(is_new, len(x)))
            for start in range(0, len(changed), _ROWS):
                rows = changed[start : start + _ROWS]
                lines[rows] = text.lines(x[rows], rows)
            with path.open("ab") as file:
                file.write(b"" if shard else text.header())
                for start in range(0, len(x), _ROWS):
                    file.write(b"".join(lines[start : start + _ROWS].tolist()))
            before = x
        done += len(x)


def _save_shown(
    run: Run, verdicts: Sequence[Verdicts], problem: Problem, checkpoints: Checkpoints, folder: Path
) -> Shown | None:
    """Save a few examples with their clean samples. Returns what they are.

    They come from the smallest budget at which an attack breaks half of what the best one does.
    """
    counts = [result.broken.sum() for result in verdicts]
    if not max(counts):
        return None
    enough = [number for number, count in enumerate(counts) if 2 * count >= max(counts)]
    number = min(enough, key=lambda number: (run["attacks"][number]["eps"], -counts[number]))
    result = verdicts[number]
    places = _of_different_classes(result)
    examples = []
    done = 0
    for x in checkpoints.examples(number):
        here = places[(done <= places) & (places < done + len(x))]
        examples += list(x[here - done])
        done += len(x)
        if len(examples) == len(places):
            break
    data = problem.data
    index = problem.index[places]
    np.savez_compressed(folder / "shown.npz", original=data.x[index], adversarial=examples)
    shown = {
        "attack": run["attacks"][number]["attack"],
        "eps": run["attacks"][number]["eps"],
        "rows": index,
        "y": result.y[places],
        "prediction": result.prediction[places],
        "columns": data.column_names,
        "values": data.columns and [column.values for column in data.columns],
        "files": None if data.files is None else data.files[index],
        "credits": data.credits(index),
    }
    return plain(shown)


def _of_different_classes(result: Verdicts) -> Index:
    """The places of a few broken samples, each of another class where there are enough."""
    broken = np.flatnonzero(result.broken)
    _, firsts = np.unique(result.y[broken], axis=0, return_index=True)
    preferred = dict.fromkeys([*broken[np.sort(firsts)], *broken[: 2 * _SHOWN]])
    return np.sort(list(preferred)[:_SHOWN])
