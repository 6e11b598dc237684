"""What a run says as a whole: its curves, warnings, gate and the examples that it shows."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfadv import diagnosis, metrics
from tfadv.classifier.traced import TracedModel
from tfadv.errors import NoGradient
from tfadv.evaluation.series import Context, Entry
from tfadv.result import Verdicts

_SHOWN = 3


def warnings(network: TracedModel, verdicts: Sequence[Verdicts]) -> list[str]:
    """Why the result may mislead. A run that tested nothing at all is an error."""
    suites = [result for result in verdicts if result.signs is not None]
    worst = suites[0] if suites else max(verdicts, key=lambda result: result.masked.sum())
    if not suites and worst.masked.any() and worst.masked[worst.attacked].all():
        raise NoGradient(str(diagnosis.masking(worst)))
    return diagnosis.concerns(worst, network.classes, network.random)


def curve(context: Context, result: Verdicts) -> dict[str, Any] | None:
    """Accuracy against every budget, from each row's nearest example, at up to 200 points."""
    if result.smallest is None or result.target is not None:
        return None
    nearest = result.smallest
    plan = context.plan
    if plan.unit in ("psr", "pnr"):  # Each frame has its own budget for a number of dB.
        first = [plan.threats(context.data, r, context.data.x[r])[0].eps for r in context.shards]
        with np.errstate(divide="ignore", invalid="ignore"):
            nearest = plan.budgets[0] + 20 * np.log10(nearest / np.concatenate(first))
    steps = np.sort(nearest[result.correct])
    finite = steps[np.isfinite(steps)]
    eps = np.unique(finite[np.linspace(0, len(finite) - 1, min(len(finite), 200)).astype(int)])
    standing = len(steps) - np.searchsorted(steps, eps, side="right")
    median = metrics.median(steps)
    return {"eps": eps, "robust_accuracy": standing / len(result), "median_distance": median}


def gate(least: float, verdicts: Sequence[Verdicts], flagged: Sequence[str]) -> dict[str, Any]:
    """A row counts only if it stands against every attack."""
    accuracy = float(np.mean(np.all([result.robust for result in verdicts], axis=0)))
    passed = accuracy >= least and not flagged
    return {"min_robust_accuracy": least, "robust_accuracy": accuracy, "passed": passed}


def save_shown(context: Context, series: Sequence[Entry], verdicts: Sequence[Verdicts]) -> Any:
    """Save a few examples with their clean rows, for the report. Returns what they are.

    They come from the smallest budget at which an attack fools half of what the best one does.
    """
    assert context.folder is not None
    fallen = [np.flatnonzero(result.attacked & result.success) for result in verdicts]
    if not (most := max(map(len, fallen))):
        return None
    enough = [i for i, rows in enumerate(fallen) if 2 * len(rows) >= most]
    pick = min(enough, key=lambda i: (series[i].eps, -len(fallen[i])))
    result = verdicts[pick]
    data = context.data
    rows = fallen[pick]
    _, firsts = np.unique(result.y[rows], return_index=True)  # Of different classes, at best.
    places = np.sort(np.array(list(dict.fromkeys([*rows[np.sort(firsts)], *rows[:9]]))[:_SHOWN]))
    size = len(context.shards[0])
    numbers = context.rows[places]
    read = functools.lru_cache(1)(lambda shard: context.store.get(shard, series[pick].number)["x"])
    x = [read(i // size)[i % size].copy() for i in places]
    np.savez_compressed(context.folder / "shown.npz", original=data.x[numbers], adversarial=x)
    return {
        "attack": series[pick].attack.name,
        "eps": series[pick].eps,
        "rows": numbers,
        "y": result.y[places],
        "prediction": result.prediction[places],
        "columns": data.column_names,
        "files": None if data.files is None else data.files[numbers],
        "credits": data.credits(numbers),
    }
