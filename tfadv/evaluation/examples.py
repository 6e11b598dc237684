"""Save a run's examples, and the few that its report shows."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfadv.data import write_images, write_table
from tfadv.data.description import describe
from tfadv.data.formats.npz import DESCRIPTION
from tfadv.engine.problem import Problem
from tfadv.result import Index, Verdicts
from tfadv.storage.checkpoints import Checkpoints
from tfadv.storage.examples import ExampleFile
from tfadv.storage.schema import Run, Shown, plain

_SHOWN = 3


def save(
    run: Run, verdicts: Sequence[Verdicts], problem: Problem, checkpoints: Checkpoints, folder: Path
) -> None:
    """Write each entry's examples into `folder`, and name the files in `run`."""
    uses = collections.Counter[str]()
    unit = run["unit"] if problem.budgets.in_decibels else ""
    for number, (entry, result) in enumerate(zip(run["attacks"], verdicts, strict=True)):
        stem = f"{entry['attack']}-{entry['norm']}-{unit}{entry['eps']:g}"
        uses[stem] += 1
        name = f"examples/{stem}.npz" if uses[stem] == 1 else f"examples/{stem}-{uses[stem]}.npz"
        _save_entry(folder / name, number, result, problem, checkpoints)
        entry["examples"] = name
    run["shown"] = _save_shown(run, verdicts, problem, checkpoints, folder)


def _save_entry(
    path: Path, number: int, result: Verdicts, problem: Problem, checkpoints: Checkpoints
) -> None:
    """Write the examples a shard at a time, as an `.npz` and in the data's own format."""
    data = problem.data
    done = 0
    with contextlib.closing(ExampleFile(path, len(result))) as file:
        for arrays in checkpoints.each(number):
            x = arrays["x"]
            index = problem.index[done : done + len(x)]
            file.append(x)
            if data.columns is not None:
                is_arff = ".arff" in data.source.lower()[-8:] or data.weights is not None
                suffix = ".arff" if is_arff else ".csv"
                table = dataclasses.replace(data.take(index), x=x)
                write_table(path.with_suffix(suffix), table, append=done > 0)
            if data.files is not None:
                write_images(path.with_suffix(""), data.files[index], x)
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
    for arrays in checkpoints.each(number):
        here = places[(done <= places) & (places < done + len(arrays["x"]))]
        examples += list(arrays["x"][here - done])
        done += len(arrays["x"])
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
        "files": None if data.files is None else data.files[index],
        "credits": data.credits(index),
    }
    return plain(shown)


def _of_different_classes(result: Verdicts) -> Index:
    """The places of a few broken samples, each of another class where there are enough."""
    broken = np.flatnonzero(result.broken)
    _, firsts = np.unique(result.y[broken], return_index=True)
    preferred = dict.fromkeys([*broken[np.sort(firsts)], *broken[: 2 * _SHOWN]])
    return np.sort(list(preferred)[:_SHOWN])
