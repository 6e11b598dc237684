"""The steps of an evaluation, in order."""

import collections
import contextlib
import dataclasses
import hashlib
import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tfadv
from tfadv import diagnosis, folder, metrics
from tfadv.attacks import Attack, named
from tfadv.classifier import weights_hash, wrap
from tfadv.engine.job import check_pairing
from tfadv.errors import InputError
from tfadv.evaluation import budgets, subject
from tfadv.evaluation.series import Context, Series
from tfadv.result import Verdicts
from tfadv.running import prepare, read_shard, read_targets, shards
from tfadv.threat import Norm, Threat


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The outcome of `evaluate`. `evaluation["clean_accuracy"]` reads `results`.

    Attributes:
        results: The contents of `results.json`.
        verdicts: Each row's outcome, for each entry of `results["attacks"]`.
        folder: The run folder, if one was written.
    """

    results: dict[str, Any]
    verdicts: list[Verdicts]
    folder: Path | None

    def __getitem__(self, key: str) -> Any:
        return self.results[key]


def evaluate(
    model: Any,
    data: Any,
    *,
    attacks: Sequence[Attack | str] = ("noise", "pgd"),
    norm: Norm | None = None,
    eps: Sequence[float | str] | float | str = (),
    psr: Sequence[float] = (),
    pnr: Sequence[float] = (),
    bounds: tuple[Any, Any] | None = None,
    mask: Any = None,
    freeze: Sequence[str] = (),
    integer: Sequence[str] = (),
    target: str | int | None = None,
    benign: str | int | None = None,
    label: str | None = None,
    labels: bool = True,
    rows: Any = None,
    only: Sequence[str | int] = (),
    snr: tuple[float, float] | None = None,
    limit: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Attack a model on a data set over a sweep of budgets, as `tfadv evaluate` does.

    The options are the command's; `tfadv evaluate --help` describes each.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        data: What `tfadv.data.load` opens, a data set, (x, y), x alone or a `tf.data.Dataset`.
        attacks: Attacks, or their names.
        mask: True where a value may change.
        out: The run folder to write. Without one, nothing is written.
        progress: Called with the work done and the work in all.
    """
    chosen = [named(a) if isinstance(a, str) else a for a in _several(attacks)]
    if not chosen:
        raise InputError("Expected at least one attack.")
    in_db = {"psr": _several(psr), "pnr": _several(pnr)}
    l2_only = any("linf" not in attack.norms for attack in chosen)
    threat = Threat(
        norm or ("l2" if any(in_db.values()) or l2_only else "linf"), None, bounds, mask
    )
    for attack in chosen:
        check_pairing(attack, dataclasses.replace(threat, eps=1))

    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(folder.staged(Path(out), overwrite)) if out else None
        classifier = wrap(model)
        dataset = subject.open_data(data, classifier, label)
        notes = list(dataset.notes)
        dataset = subject.match_labels(dataset, classifier, labels, notes)
        conditions = {"classes": _several(only), "snr": snr, "limit": limit, "seed": seed}
        index = subject.choose_rows(dataset, classifier, rows, notes, **conditions)
        encoding = subject.table_encoding(dataset, classifier, notes)
        job = prepare(classifier, dataset, encoding, seed, batch_size, rows=index)
        threat = dataclasses.replace(threat, bounds=threat.bounds or classifier.bounds)
        columns = {"freeze": _several(freeze), "integer": _several(integer)}
        given = {"eps": _several(eps), **in_db}
        plan = budgets.plan(dataset, job.encoding, threat, given, columns, notes)
        aim, safe = (
            subject.class_number(c, dataset, job.network.classes) for c in (target, benign)
        )

        if scratch is not None:
            row_bytes = dataset.x[index[:1]].nbytes
            folder.check_room(scratch, len(chosen) * len(plan.budgets) * len(index) * row_bytes)
        context = Context(job, dataset, index, plan, scratch, safe)
        grid = list(_series(context, chosen))
        for series in itertools.chain(*grid):
            stack.callback(series.close)
        data_hash = _attack_all(context, grid, aim, progress)
        verdicts, entries = zip(*(s.finish() for s in itertools.chain(*grid)), strict=True)

        clean = verdicts[0]
        settings: dict[str, Any] = {
            "bounds": plan.threat.bounds,
            "target": aim,
            "benign": safe,
            "label": label,
        }
        settings |= {**columns, **conditions, "batch_size": job.size, "bfloat16": job.bfloat16}
        results = {
            "format": folder.FORMAT,
            "rows": len(index),
            "labelled": dataset.y is not None,
            "clean_accuracy": clean.clean_accuracy,
            "clean_accuracy_interval": metrics.interval(clean.correct),
            "balanced_clean_accuracy": metrics.balanced_accuracy(clean.y, clean.correct),
            "unit": plan.unit,
            "attacks": entries,
            "classes": dataset.classes,
            "columns": plan.columns,
            "notes": notes,
            "warnings": _warnings(context, verdicts),
            "model": {"source": classifier.source, "sha256": weights_hash(job.network)},
            "data": {"source": dataset.source, "sha256": data_hash},
            "seed": seed,
            "settings": settings,
            "versions": {"tfadv": tfadv.__version__}
            | {name: importlib.import_module(name).__version__ for name in _LIBRARIES},
        }
        results = folder.plain(results)
        if scratch is not None:
            tfadv.figures.draw_run(results, scratch)
            folder.write_results(scratch, results)
    return Evaluation(results, list(verdicts), Path(out) if out else None)


_LIBRARIES = ("tensorflow", "keras", "numpy")


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def _series(context: Context, attacks: list[Attack]) -> Iterator[list[Series]]:
    """For each attack, a series for each budget, each with a file name of its own."""
    plan, uses = context.plan, collections.Counter[str]()
    unit = plan.unit if plan.unit in ("psr", "pnr") else ""

    def name(attack: Attack, eps: float) -> str:
        stem = f"{attack.name}-{plan.threat.norm}-{unit}{eps:g}"
        uses[stem] += 1
        return stem if uses[stem] == 1 else f"{stem}-{uses[stem]}"

    for attack in attacks:
        yield [Series(context, attack, eps, name(attack, eps)) for eps in plan.budgets]


def _attack_all(
    context: Context,
    grid: list[list[Series]],
    aim: int | None,
    progress: Callable[[int, int], None],
) -> str:
    """Read each shard once, and give it to every series. Returns the hash of rows and labels."""
    job, data = context.job, context.data
    targets = read_targets(aim, len(data), None, job)
    rows_hash, labels_hash = hashlib.sha256(), hashlib.sha256()
    done, total = 0, len(context.rows) * sum(map(len, grid))
    for rows in shards(data.x, context.rows):
        shard = read_shard(job, data, rows, targets)
        rows_hash.update(shard.x.tobytes())
        labels_hash.update(shard.y.tobytes() if data.y is not None else b"")
        threats = context.plan.threats(data, rows, shard.x)
        for row in grid:
            results = job.sweep(shard, row[0].attack, threats)
            for series, threat, result in zip(row, threats, results, strict=True):
                shard = dataclasses.replace(shard, clean=result.clean_prediction)
                series.add(shard, threat, result)
                progress(done := done + len(rows), total)
    return hashlib.sha256(rows_hash.digest() + labels_hash.digest()).hexdigest()


def _warnings(context: Context, verdicts: Sequence[Verdicts]) -> list[str]:
    worst = max(verdicts, key=lambda result: result.masked.sum())
    if worst.masked.any() and worst.masked[worst.attacked].all():
        raise InputError(str(diagnosis.masking(worst)))
    return diagnosis.concerns(worst, context.job.network.classes)
