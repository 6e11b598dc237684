"""From an evaluation's options to its worker: the samples to score, the threat and the budgets."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tfadv.api.transfer import TransferTarget
from tfadv.attacks import Method
from tfadv.classifier.classifier import Classifier, ModelLike, as_classifier
from tfadv.data import Dataset, select
from tfadv.data.labels import positions
from tfadv.engine.budgets import check_span
from tfadv.engine.prepare import prepare, with_model_classes
from tfadv.engine.problem import Problem
from tfadv.engine.runner import Runner
from tfadv.errors import InputError, listed
from tfadv.evaluation.options import Options
from tfadv.evaluation.worker import Worker
from tfadv.result import Flags, Index
from tfadv.storage.schema import Norm
from tfadv.threat.threat import Threat, read_budget

# SSIM and the simulated channel cost more than the attack, so they use only some frames.
_MEASURED_FRAMES = 128


def set_up(
    model: ModelLike,
    source: object,
    attacks: tuple[Method, ...],
    others: Sequence[ModelLike],
    mask: ArrayLike | None,
    scale: ArrayLike | None,
    options: Options,
) -> Worker:
    norm = options.norm or _default_norm(attacks, in_decibels=bool(options.psr or options.pnr))
    threat = Threat(norm, None, options.bounds, mask, scale=scale, rules=options.rules)
    levels = sorted({np.asarray(read_budget(eps), float).item() for eps in options.eps})
    for attack in attacks:
        attack.check_threat(norm)

    classifier = as_classifier(model)
    data, index = _samples(source, classifier, options)
    problem = prepare(
        classifier,
        data,
        _with_named_columns(threat, data, options),
        budgets=options.psr or options.pnr or levels,
        decibels="psr" if options.psr else "pnr" if options.pnr else None,
        target=None if options.target is None else [options.target],
        index=index,
    )
    if options.min_robust_accuracy is not None and problem.data.y is None:
        raise InputError(f"A gate needs real labels, and {data.source} is used without any.")
    _check_against_the_data(problem, levels)

    # An example for other models is not finished when this one is fooled.
    early_stop = False if others else None
    runner = Runner(problem, options.seed, options.batch_size, early_stop, len(attacks) > 1)
    count = problem.model.class_count
    return Worker(
        runner=runner,
        attacks=attacks,
        targets=tuple(TransferTarget(other, problem.data, count) for other in others),
        measured=select(problem.data, index, limit=_MEASURED_FRAMES, seed=options.seed),
    )


def _default_norm(attacks: Sequence[Method], in_decibels: bool) -> Norm:
    """The first norm that all the attacks work under; for a budget in dB, L2 comes first."""
    if not attacks:
        raise InputError("Expected at least one attack.")
    order: tuple[Norm, ...] = ("l2", "linf", "l0") if in_decibels else ("linf", "l2", "l0")
    return next((norm for norm in order if all(norm in a.norms for a in attacks)), order[0])


def _samples(source: object, classifier: Classifier, options: Options) -> tuple[Dataset, Index]:
    """The data, with notes on what is left out, and the numbers of the samples to score."""
    kind = options.kind or ("radio" if options.psr or options.pnr else None)
    data = classifier.load(source, label=options.label, kind=kind, image_size=options.image_size)
    if not options.labels:
        data = dataclasses.replace(data, y=None, classes=None)
    matched = with_model_classes(data, classifier)
    notes = list(data.notes)
    index = select(data, options.rows)

    if data.y is not None and matched.y is not None and data.classes and classifier.classes:
        unknown = matched.y < 0
        names = listed(data.classes[label] for label in np.unique(data.y[unknown]))
        if unknown.all():
            known = listed(classifier.classes)
            raise InputError(f"{data.source} has the classes {names}; the model's are {known}.")
        if unknown.any():
            notes.append(f"Samples left out as the model has no class {names}: {unknown.sum():,}.")
        index = index[~unknown[index]]

    if options.rows is None and classifier.split is not None:
        seen = np.isin(index, classifier.split.training_rows(data))
        if len(index) and seen.all():
            raise InputError(
                f"The model was trained on every sample of {data.source}; give other data, or name "
                "the samples to score with --rows."
            )
        if seen.any():
            notes.append(f"Samples skipped as the model was trained on them: {seen.sum():,}.")
        index = index[~seen]

    if not len(index):
        raise InputError(f"None of the chosen samples of {data.source} has a class of the model's.")
    index = select(
        matched,
        index,
        classes=options.only,
        snr=options.snr,
        limit=options.limit,
        seed=options.seed,
    )
    return dataclasses.replace(data, notes=tuple(notes)), index


def _with_named_columns(threat: Threat, data: Dataset, options: Options) -> Threat:
    """The threat with the columns that are named as frozen or integer."""
    if not (options.freeze or options.integer):
        return threat
    if (names := data.column_names) is None:
        raise InputError(f"Columns can be named for a table only, and {data.source} is none.")

    def flags(named: Sequence[str], option: str) -> Flags:
        return np.isin(np.arange(len(names)), positions(named, names, option, "columns"))

    mask = ~flags(options.freeze, "--freeze")
    if threat.mask is not None:
        mask = mask & np.not_equal(threat.mask, 0)
    return dataclasses.replace(threat, mask=mask, integer=flags(options.integer, "--integer"))


def _check_against_the_data(problem: Problem, levels: Sequence[float]) -> None:
    """Where nothing bounds the data, its own spread still shows a budget in other units."""
    threat = problem.threat
    if (
        levels
        and threat.norm == "linf"
        and threat.bounds is None
        and problem.budgets.unit == "data"
    ):
        check_span(levels[-1], float(np.ptp(problem.encoding.values(problem.data.sample()))))
