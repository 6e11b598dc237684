"""From the finished shards to what `results.json` says."""

import collections
import dataclasses
import hashlib
import importlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

import tfadv
from tfadv import diagnosis, metrics, radio
from tfadv.api.transfer import judged
from tfadv.attacks import Method
from tfadv.data.labels import distinct
from tfadv.engine import allowed
from tfadv.engine.limits import changeable, without_room
from tfadv.engine.prepare import benign_class
from tfadv.engine.problem import Problem
from tfadv.engine.proofs import why_no_proof
from tfadv.engine.universal import Fitted
from tfadv.errors import NoGradient
from tfadv.evaluation.options import Options
from tfadv.evaluation.worker import Worker
from tfadv.reporting import words
from tfadv.result import Verdicts, mean, worst_case
from tfadv.storage.checkpoints import Arrays, Checkpoints, joined
from tfadv.storage.schema import FORMAT, Json, Run, plain

_LIBRARIES = ("tensorflow", "keras", "numpy")
_CURVE_POINTS = 200


def settings(worker: Worker, options: Options, mask: ArrayLike | None) -> Json:
    """What was asked for, beside the attacks and the budgets."""
    problem = worker.problem
    classifier = problem.classifier
    benign = None if options.benign is None else benign_class(problem, options.benign)
    book = problem.threat.book
    sources = [target.problem.classifier.source for target in worker.targets]
    is_scale_unnamed = problem.budgets.unit == "given" and _spreads(problem) is None
    as_given: tuple[str, ...] = ("label", "drop", "freeze", "integer", "snr", "limit", "seed")
    as_given += ("rotation", "shift", "corruptions", "goal", "false_positive_rate")
    return {
        "bounds": problem.threat.bounds,
        "target": None if options.target is None or problem.target is None else problem.target[0],
        "benign": benign,
        **{name: getattr(options, name) for name in as_given},
        "classes": options.only,
        "batch_size": worker.runner.batch_size,
        "bfloat16": classifier.bfloat16,
        "transfer": [source or f"model {k + 1}" for k, source in enumerate(sources)],
        "pixels": classifier.pixels and vars(classifier.pixels),
        "surrogate": classifier.surrogate and (classifier.surrogate.source or "a model"),
        "multi_label": problem.model.multi_label,
        "threshold": classifier.threshold,
        "mask": None if mask is None else _described(np.not_equal(mask, 0)),
        "scale": _described(problem.threat.scale) if is_scale_unnamed else None,
        "allow": allowed.in_words(problem.threat, problem.choices),
        "channel": problem.threat.channel and vars(problem.threat.channel),
        "rules": problem.threat.rules and problem.threat.rules.source,
        "rules_sha256": book and hashlib.sha256(book.key.encode()).hexdigest(),
    }


def _described(given: ArrayLike | None) -> Json:
    """Enough of a threat's array to tell it from another."""
    array = np.asarray(given, float)
    digest = hashlib.sha256(f"{array.shape}".encode() + array.tobytes())
    return {"mean": array.mean(), "sha256": digest.hexdigest()}


def planned(worker: Worker, settings: Json, data_hash: str) -> Run:
    """As much of the results as is known before any attack."""
    problem = worker.problem
    known = {
        "unit": problem.budgets.unit,
        "attacks": [{"norm": problem.threat.norm}],
        "spreads": _spreads(problem),
        "data": {"sha256": data_hash},
        "settings": settings,
    }
    return plain(known)


def summarise(
    worker: Worker, checkpoints: Checkpoints, settings: Json, data_hash: str
) -> tuple[Run, list[Verdicts]]:
    """The results, and the verdicts of each of their entries."""
    problem = worker.problem
    shared = joined(list(checkpoints.each("shard", skip="digest")))
    entries = []
    verdicts = []
    for number, (attack, eps) in enumerate(worker.entries):
        arrays = joined(list(checkpoints.each(number, skip="x")))
        verdicts.append(result := _verdicts(arrays, problem.benign is not None))
        entry = _entry(problem, attack, eps, result, settings["benign"])
        entries.append(entry | _measures(result, arrays, shared, settings["transfer"]))
    levels = problem.budgets.levels
    for entry, result in list(zip(entries, verdicts, strict=True))[:: len(levels)]:
        entry["curve"] = _curve(problem, result, shared) if len(levels) > 1 else None

    clean = verdicts[0]
    notes = [*problem.notes, *problem.cautions, *shared["notes"], *checkpoints.notes]
    notes += [
        f"{other['target']} is right on only {other['clean_accuracy']:.1%} of the clean samples; "
        "check its input and the order of its classes."
        for other in entries[0].get("transfer", ())
        if other["clean_accuracy"] < clean.clean_accuracy / 2
    ]
    if any(isinstance(attack, Fitted) for attack in worker.attacks):
        notes.append("The shared perturbation was fitted to other samples than those scored.")
    notes += filter(None, (why_no_proof(problem, attack) for attack in worker.attacks))
    run = {
        "format": FORMAT,
        "rows": len(clean),
        "labelled": problem.data.y is not None,
        "kind": problem.data.kind,
        "clean_accuracy": clean.clean_accuracy,
        "clean_accuracy_interval": metrics.interval(clean.correct_share, clean.weight),
        "balanced_clean_accuracy": metrics.balanced_accuracy(
            clean.y, clean.correct_share, clean.weight
        ),
        "unit": problem.budgets.unit,
        "attacks": entries,
        "worst_case": [
            _worst_case(problem, entries[k :: len(levels)], verdicts[k :: len(levels)])
            for k in range(len(levels))
        ],
        "classes": problem.data.classes,
        "columns": _column_budgets(problem),
        "fixed_columns": without_room(problem.threat, problem.data, problem.encoding),
        "spreads": _spreads(problem),
        "channel": _channel(clean),
        "band": worker.band,
        "distortions": worker.distortions.summary(shared, clean),
        "notes": list(dict.fromkeys(notes)),
        "warnings": [*problem.warnings, *worker.doubts, *_warnings(problem, verdicts)],
        "fallbacks": np.unique(shared["fallbacks"]),
        "device": ", ".join(np.unique(shared["device"])),
        "model": {"source": problem.classifier.source, "sha256": problem.model.fingerprint()},
        "data": {"source": problem.data.source, "sha256": data_hash},
        "seed": worker.runner.seed,
        "settings": settings,
        "versions": _versions(),
    }
    return plain(run), verdicts


def _channel(clean: Verdicts) -> Json | None:
    if clean.draws is None:
        return None
    return {"draws": clean.draws.shape[1], "accuracy_without": mean(clean.correct, clean.weight)}


def _verdicts(arrays: Arrays, evades: bool) -> Verdicts:
    fields: Json = {field.name: arrays.get(field.name) for field in dataclasses.fields(Verdicts)}
    fields["seconds"] = float(arrays["seconds"].sum())
    fields["evades"] = evades
    return Verdicts(**fields)


def _scores(problem: Problem, attack: str, eps: float, result: Verdicts) -> Json:
    data = problem.data
    names = distinct(data.classes or ())
    by_class = metrics.by_label(result)
    status = result.status
    scores = {
        "attack": attack,
        "eps": eps,
        "typed": problem.budgets.typed.get(eps),
        "robust_accuracy": result.robust_accuracy,
        "robust_accuracy_interval": metrics.interval(result.robust_share, result.weight),
        "certified_accuracy": result.certified_accuracy,
        "status": {name: np.sum(status == name) for name in words.STATUSES},
        "wrong_when_clean": np.sum((status == "broken") & ~result.correct),
        "by_class": {names[int(k)] if names else k: v for k, v in by_class.items()},
    }
    if data.snr is not None:
        by_snr = metrics.by_group(result, data.snr[problem.index])
        scores["by_snr"] = {f"{snr:g}": group for snr, group in by_snr.items()}
    return scores


def _entry(
    problem: Problem, attack: Method, eps: float, result: Verdicts, benign: int | None
) -> Json:
    entry = _scores(problem, attack.name, eps, result) | {
        "norm": problem.threat.norm,
        "balanced_robust_accuracy": metrics.balanced_accuracy(
            result.y, result.robust_share, result.weight
        ),
        "success_rate": result.success_rate,
        "median_distance": metrics.median(result.distance[result.broken]),
        "masked_rows": result.masked.sum(),
        "untested": dict(collections.Counter(result.reason[result.masked].tolist())),
        "queries": {
            "mean": mean(made := result.steps[result.attacked]),
            "most": made.max(initial=0),
        },
        "seconds": result.seconds,
        "seconds_per_row": result.seconds / len(result),
        "settings": attack.settings,
        "examples": None,
    }
    if benign is not None and not result.evades:
        entry["taken_for_benign"] = metrics.evasion(result, benign)
    if result.found_by is not None:
        entry["found_by"] = collections.Counter(result.found_by[result.broken].tolist())
    return entry


def _measures(result: Verdicts, arrays: Arrays, shared: Arrays, targets: Sequence[str]) -> Json:
    """What the worker measured beside the verdicts: on radio frames, and on other models."""
    found: Json = {}
    if measures := {k.removeprefix("radio "): v for k, v in arrays.items() if "radio " in k}:
        found["radio"] = {"frames": len(measures["ssim"]), **radio.summarise(measures)}
    if "impossible" in arrays:
        found["impossible"] = mean(arrays["impossible"][result.broken])
    for k, name in enumerate(targets):
        moved = judged(result, shared[f"transfer {k}"], arrays[f"transfer {k}"])
        transfer = {
            "target": name,
            "clean_accuracy": moved.clean_accuracy,
            "robust_accuracy": moved.robust_accuracy,
            "success_rate": moved.success_rate,
            "success_rate_interval": metrics.interval(
                moved.success[moved.attacked], moved.weights_of(moved.attacked)
            ),
        }
        found.setdefault("transfer", []).append(transfer)
    return found


def _worst_case(problem: Problem, entries: list[Json], verdicts: list[Verdicts]) -> Json:
    """All the attacks at one budget. A sample counts only if it is correct under each."""
    worst = worst_case(verdicts)
    strongest = min(entries, key=lambda entry: entry["robust_accuracy"])
    if strongest["robust_accuracy"] == worst.robust_accuracy:
        name = strongest["attack"]
    else:
        name = " + ".join(dict.fromkeys(entry["attack"] for entry in entries))
    curve = entries[0].get("curve") if len(entries) == 1 else None
    return _scores(problem, name, strongest["eps"], worst) | {"curve": curve}


def _curve(problem: Problem, result: Verdicts, shared: Arrays) -> Json | None:
    """Accuracy against every budget, from each sample's nearest example."""
    if result.smallest is None or (result.target is not None and not result.evades):
        return None
    nearest = result.smallest
    if problem.budgets.in_decibels:  # Each frame has its own budget for a number of dB.
        with np.errstate(divide="ignore", invalid="ignore"):
            nearest = problem.budgets.levels[0] + 20 * np.log10(nearest / shared["first budget"])
    order = np.argsort(nearest[result.correct])
    steps = nearest[result.correct][order]
    weights = np.ones(len(result)) if result.weight is None else result.weight
    remaining = np.append(np.cumsum(weights[result.correct][order][::-1])[::-1], 0)
    finite = steps[np.isfinite(steps)]
    evenly = np.linspace(0, len(finite) - 1, min(len(finite), _CURVE_POINTS))
    eps = np.unique(finite[evenly.astype(int)])
    still_correct = remaining[np.searchsorted(steps, eps, side="right")]
    return {
        "eps": eps,
        "robust_accuracy": still_correct / weights.sum(),
        "median_distance": metrics.median(steps),
    }


def _warnings(problem: Problem, verdicts: Sequence[Verdicts]) -> list[str]:
    """Why the result may mislead. A run that tested nothing at all is an error."""
    model = problem.model
    suites = [result for result in verdicts if result.found_by is not None]
    worst = max(suites or verdicts, key=lambda result: result.masked.sum())
    tested_nothing = all(result.masked[result.attacked].all() for result in verdicts)
    if not suites and worst.masked.any() and tested_nothing:
        raise NoGradient(str(diagnosis.untested(worst)))
    return diagnosis.concerns(worst, model.class_count, model.is_random)


def _column_budgets(problem: Problem) -> list[Json] | None:
    """How far each budget lets each column rise from its median."""
    threat = problem.threat
    encoding = problem.encoding
    columns = problem.data.columns
    if problem.budgets.unit == "amount":
        return None
    if columns is None or threat.norm == "l0" or np.ndim(np.asarray(threat.scale)) > 1:
        return None
    table = problem.data.table_sample()
    median = np.ma.median(np.ma.masked_invalid(table), axis=0).filled(0)
    scale = np.asarray(1.0 if threat.scale is None else threat.scale)
    changes = [
        encoding.unscale(encoding.scale(median) + eps * scale) - median
        for eps in problem.budgets.levels
    ]
    free = changeable(threat, problem.data, encoding)
    return [
        {"name": column.name, "median": median[i], "change": [change[i] for change in changes]}
        for i, column in enumerate(columns)
        if free[i]
    ]


def _spreads(problem: Problem) -> dict[str, float] | None:
    """The size of the budget's unit in each column of numbers, where it is the same throughout."""
    columns = problem.data.columns
    scale = np.asarray(1.0 if problem.threat.scale is None else problem.threat.scale)
    if columns is None or problem.encoding.is_scaled or scale.ndim > 1:
        return None
    pairs = zip(columns, np.broadcast_to(scale, len(columns)), strict=True)
    return {column.name: spread for column, spread in pairs if column.values is None}


def _versions() -> dict[str, str]:
    libraries = {name: importlib.import_module(name).__version__ for name in _LIBRARIES}
    return {"tfadv": tfadv.__version__} | libraries
