"""The steps of an evaluation, in order."""

import contextlib
import dataclasses
import hashlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tfadv
from tfadv import diagnosis, metrics
from tfadv.api.run import check_finite, prepare, shards
from tfadv.attacks import Method, defaults, named
from tfadv.classifier.classifier import wrap
from tfadv.data import Dataset, select
from tfadv.engine.runner import check_pairing
from tfadv.errors import InputError
from tfadv.evaluation import budgets, cluster, subject, summary
from tfadv.evaluation.series import Context, Entry
from tfadv.evaluation.store import FolderStore, Store
from tfadv.evaluation.worker import Piece, Worker
from tfadv.result import Verdicts
from tfadv.storage import folder
from tfadv.threat.threat import Norm, Threat

_LIBRARIES = ("tensorflow", "keras", "numpy")
# SSIM and the simulated channel cost more than the attack, so they use a sample of the frames.
_MEASURED_FRAMES = 128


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
    attacks: Sequence[Method | str] | Method | str | None = None,
    norm: Norm | None = None,
    eps: Sequence[float | str] | float | str = (),
    psr: Sequence[float] = (),
    pnr: Sequence[float] = (),
    bounds: tuple[Any, Any] | None = None,
    mask: Any = None,
    rules: Any = None,
    freeze: Sequence[str] = (),
    integer: Sequence[str] = (),
    target: str | int | None = None,
    transfer: Sequence[Any] = (),
    benign: str | int | None = None,
    label: str | None = None,
    labels: bool = True,
    rows: Any = None,
    only: Sequence[str | int] = (),
    snr: tuple[float, float] | None = None,
    limit: int | None = None,
    image_size: tuple[int, int] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    shard_rows: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    min_robust_accuracy: float | None = None,
    command: Sequence[str] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Attack a model on a data set over a sweep of budgets, as `tfadv evaluate` does.

    The options are the command's; `tfadv evaluate --help` describes each.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        data: What `tfadv.data.load` opens, a data set, (x, y), x alone or a `tf.data.Dataset`.
        attacks: Attacks, or their names. The default is Auto, and with `transfer` MI-FGSM too.
        mask: True where a value may change.
        rules: `Rules`, a TOML file or a shipped file's name.
        transfer: Other models to score the examples on.
        command: The command line to record, for the report.
        out: The run folder to write, or to carry on in. Without one, nothing is written.
        progress: Called with the work done and the work in all.
    """
    if attacks is None:
        attacks = defaults(transfers=bool(_several(transfer)))
    chosen = tuple(named(a) if isinstance(a, str) else a for a in _several(attacks))
    given = {"eps": _several(eps), "psr": _several(psr), "pnr": _several(pnr)}
    norm = norm or _default_norm(chosen, in_db=bool(given["psr"] or given["pnr"]))
    threat = Threat(norm, None, bounds, mask, rules=rules)
    for attack in chosen:
        check_pairing(attack, dataclasses.replace(threat, eps=1))
    for name, count in (("workers", workers), ("shard_rows", shard_rows)):
        if count is not None and count < 1:
            raise InputError(f"Expected {name} to be at least 1, received {count}.")
    if workers and scheduler:
        raise InputError("Give --workers for a new local cluster or --scheduler, not both.")
    if min_robust_accuracy is not None:
        _check_gate(min_robust_accuracy, given, target)
    if out is not None:
        folder.check_free(out := Path(out), overwrite)

    classifier = wrap(model)
    dataset = subject.open_data(data, classifier, label, image_size)
    notes = list(dataset.notes)
    dataset = subject.match_labels(dataset, classifier, labels, notes)
    if min_robust_accuracy is not None and dataset.y is None:
        raise InputError(f"A gate needs real labels, and {dataset.source} is used without any.")
    conditions = {"classes": _several(only), "snr": snr, "limit": limit, "seed": seed}
    index = subject.choose_rows(dataset, classifier, rows, notes, **conditions)
    encoding = subject.table_encoding(dataset, classifier, notes)
    job = prepare(classifier, dataset, encoding, seed, batch_size, rows=index)
    threat = threat.completed(classifier.bounds, dataset.column_names)
    if threat.rules:
        notes += diagnosis.breaches(threat.rules.book.breaches(dataset.x[index]))
    columns = {"freeze": _several(freeze), "integer": _several(integer)}
    plan = budgets.plan(dataset, job.encoding, threat, given, columns, notes)
    aim, safe = (subject.class_number(c, dataset, job.network.classes) for c in (target, benign))
    others = tuple(map(wrap, _several(transfer)))
    sample = dataset.take(index[:8])
    work = Worker(classifier, others, sample, job.encoding, chosen, aim, seed, job.size)
    names = [other.source or f"model {k + 1}" for k, other in enumerate(others)]

    settings: dict[str, Any] = {"bounds": plan.threat.bounds, "target": aim, "benign": safe}
    settings |= {"label": label, **columns, **conditions, "batch_size": job.size}
    settings |= {"bfloat16": job.bfloat16, "transfer": names, "threshold": classifier.threshold}
    settings["rules"] = threat.rules and threat.rules.source
    parts = shards(dataset.x, index, shard_rows)
    series = list(Entry.all_of(chosen, plan))
    store = Store()
    if out is not None:
        identity = _identity(work, plan, parts) | settings | {"command": command}
        store = FolderStore(out, folder.plain(identity), overwrite)
        # Examples are held twice at the end: as shards, and in their own files.
        folder.check_room(out, 2 * len(series) * len(index) * sample.x[:1].nbytes - store.size())
    context = Context(dataset, parts, plan, store, None, safe, names)
    data_hash = _attack_all(context, work, workers, scheduler, progress)

    with contextlib.ExitStack() as stack:
        stack.enter_context(store.removed_unless_interrupted())
        if out is not None:
            scratch = stack.enter_context(folder.staged(out, overwrite))
            context = dataclasses.replace(context, folder=scratch)
        verdicts, entries = zip(*(each.finish(context) for each in series), strict=True)
        clean = verdicts[0]
        flagged = summary.warnings(job.network, verdicts)
        for result, entry in list(zip(verdicts, entries, strict=True))[:: len(plan.budgets)]:
            entry["curve"] = summary.curve(context, result) if len(plan.budgets) > 1 else None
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
            "warnings": flagged,
            "model": {"source": classifier.source, "sha256": work.own_hashes[0]},
            "data": {"source": dataset.source, "sha256": data_hash},
            "seed": seed,
            "settings": settings,
            "command": command,
            "versions": _versions(),
        }
        if min_robust_accuracy is not None:
            results["gate"] = summary.gate(min_robust_accuracy, verdicts, flagged)
        if out is not None:
            results["shown"] = summary.save_shown(context, series, verdicts)
            tfadv.reporting.redraw(folder.plain(results), scratch)
            folder.write_results(scratch, results)
    return Evaluation(folder.plain(results), list(verdicts), out)


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def _default_norm(attacks: Sequence[Method], in_db: bool) -> Any:
    """The first norm that all the attacks work under; for a budget in dB, L2 comes first."""
    if not attacks:
        raise InputError("Expected at least one attack.")
    order = ("l2", "linf", "l0") if in_db else ("linf", "l2", "l0")
    return next((norm for norm in order if all(norm in a.norms for a in attacks)), order[0])


def _check_gate(least: float, budgets: dict[str, list[Any]], target: Any) -> None:
    if not 0 <= least <= 1:
        raise InputError(f"Expected a least robust accuracy from 0 to 1, received {least:g}.")
    if sum(map(len, budgets.values())) != 1:
        raise InputError("A gate needs exactly one budget, as --eps, --psr or --pnr.")
    if target is not None:
        raise InputError("A gate cannot have a target, which would leave other errors untried.")


def _versions() -> dict[str, str]:
    libraries = {name: importlib.import_module(name).__version__ for name in _LIBRARIES}
    return {"tfadv": tfadv.__version__} | libraries


def _identity(work: Worker, plan: budgets.Budgets, parts: list[NDArray[np.intp]]) -> dict[str, Any]:
    """What a shard's verdicts depend on, beside its own rows and the settings."""

    def digest(*values: Any) -> str:
        return hashlib.sha256(repr(folder.plain(values)).encode()).hexdigest()

    network = work.job.network
    threat = plan.threat
    # Other preprocessing, or another head, shows in the logits of fixed rows.
    logits = network.numpy_logits(network.probe, work.size) if not network.random else np.zeros(1)
    return {
        "model": work.own_hashes,
        "model or data": digest([f"{z:.2e}" for z in logits.max(axis=-1).ravel()], work.sample.y),
        "rows": hashlib.sha256(np.concatenate(parts).tobytes()).hexdigest(),
        "shard_rows": len(parts[0]),
        "attacks": list(map(repr, work.attacks)),
        "budgets": [threat.norm, plan.unit, plan.budgets],
        "threat": digest(threat.mask, threat.scale, threat.integer, repr(threat.rules)),
    }


def _attack_all(
    context: Context,
    work: Worker,
    workers: int | None,
    scheduler: str | None,
    progress: Callable[[int, int], None],
) -> str:
    """Read each shard once, and attack it unless it is finished. Returns the data's hash."""
    data = context.data
    store = context.store
    count = len(work.attacks) * len(context.plan.budgets)
    measured = select(data, context.rows, limit=_MEASURED_FRAMES, seed=work.seed)
    rows_hash = hashlib.sha256()
    labels_hash = hashlib.sha256()
    done = 0

    def advance(rows: int) -> None:
        nonlocal done
        progress(done := done + rows, count * sum(map(len, context.shards)))

    def digest() -> str:
        return hashlib.sha256(rows_hash.digest() + labels_hash.digest()).hexdigest()

    def pieces() -> Iterator[tuple[tuple[int, str], Piece]]:
        for number, rows in enumerate(context.shards):
            own: Dataset = dataclasses.replace(data.take(rows), aside={})
            check_finite(work.encoding, x := own.x[:], rows, data.source)
            rows_hash.update(x.tobytes())
            labels_hash.update(b"" if own.y is None else own.y.tobytes())
            so_far = digest()
            if store.has(number, so_far):
                advance(count * len(rows))
                continue
            threats = context.plan.threats(data, rows, x)
            yield (number, so_far), Piece(own, rows, threats, np.isin(rows, measured))

    if workers is None and scheduler is None:
        for tag, piece in pieces():
            store.put(*tag, work(piece, lambda: advance(len(piece.index))))  # noqa: B023
    else:
        with cluster.connected(workers, scheduler) as client:
            sent = dataclasses.replace(work, hashes=work.own_hashes)
            for tag, arrays in cluster.spread(client, sent, pieces()):
                store.put(*tag, arrays)
                advance(count * len(context.shards[tag[0]]))
    return digest()
