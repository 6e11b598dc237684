"""From an evaluation's options to its worker: the samples to score, the threat and the budgets."""

import dataclasses
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from tfadv import radio
from tfadv.api.transfer import TransferTarget
from tfadv.attacks import Auto, Method, Noise, Universal
from tfadv.classifier.classifier import Classifier, ModelLike, as_classifier
from tfadv.data import Dataset, select
from tfadv.data.labels import positions
from tfadv.engine import universal
from tfadv.engine.budgets import check_span
from tfadv.engine.prepare import prepare
from tfadv.engine.problem import Problem
from tfadv.engine.proofs import why_no_proof
from tfadv.engine.runner import Runner
from tfadv.errors import InputError
from tfadv.evaluation.distortions import Distortions
from tfadv.evaluation.gate import with_auto
from tfadv.evaluation.options import Options
from tfadv.evaluation.samples import Selection, selected
from tfadv.evaluation.spreads import read_scale
from tfadv.evaluation.threshold import with_threshold
from tfadv.evaluation.usual_values import UsualValues
from tfadv.evaluation.worker import Worker
from tfadv.result import Flags, Index
from tfadv.rules import Rules
from tfadv.storage.schema import Norm
from tfadv.threat.threat import Threat, read_budget

# SSIM and the receiver cost more than the attack, so they use only some frames.
_MEASURED_FRAMES = 128
_LABELLED_BY_THE_SOURCE = 128


def set_up(
    model: ModelLike,
    source: object,
    attacks: Sequence[Method],
    others: Sequence[ModelLike],
    mask: ArrayLike | None,
    options: Options,
) -> tuple[Worker, Selection]:
    norm = options.norm or _default_norm(attacks, options)
    for attack in attacks:
        attack.check_threat(norm)
    if options.has_gate or options.prove is not None:
        attacks = with_auto(attacks, options.seconds_to_prove)

    classifier = as_classifier(model)
    targets = list(map(as_classifier, others))
    selection = selected(source, classifier, options, any(map(_needs_fitting, attacks)), targets)
    data = selection.data
    options = dataclasses.replace(options, norm=norm, eps=options.eps or _patches(attacks, data))
    classifier = with_threshold(classifier, selection, options)
    problem = problem_for(classifier, selection, options, mask)
    is_given = options.budgets or problem.budgets.unit == "amount"
    if options.has_gate and not (is_given and len(problem.budgets.levels) == 1):
        raise InputError("A gate needs exactly one budget, as --eps, --psr, --pnr or amounts.")
    if options.weak_features and data.columns is None:
        raise InputError(f"Weak features are a table's columns, and {data.source} is none.")
    if options.has_gate and problem.data.y is None:
        raise InputError(f"A gate needs real labels, and {data.source} is used without any.")
    if options.min_certified_accuracy is not None and (why := why_no_proof(problem, Auto(prove=0))):
        raise InputError(f"A gate on certified accuracy cannot pass. {why}")
    distortions = Distortions.of(problem, options)
    band = problem.threat.band
    if data.kind == "radio":
        band = band or radio.occupied_band(data.sample())
    if problem.threat.channel and norm in ("l2", "linf") and not _has_noise(attacks):
        attacks = [*attacks, Noise(band=band)]  # The control.

    # An example for other models is not finished when this one is fooled.
    early_stop = False if others else None
    runner = Runner(problem, options.seed, options.batch_size, early_stop, len(attacks) > 1)
    for attack in attacks:
        runner.check_access(attack)
    fitted = [
        universal.fitted(runner, selection.spare, attack) if _needs_fitting(attack) else attack
        for attack in attacks
    ]
    count = problem.model.class_count - problem.model.is_open_ended
    judges = tuple(
        TransferTarget(other, problem.data, count, problem.model.multi_label) for other in targets
    )
    worker = Worker(
        runner=runner,
        attacks=tuple(fitted),
        targets=judges,
        doubts=tuple(_checked(judges, runner, selection.index)),
        measured=select(problem.data, problem.index, limit=_MEASURED_FRAMES, seed=options.seed),
        band=band,
        distortions=distortions,
        usual=UsualValues.of(problem),
    )
    return worker, selection


def problem_for(
    classifier: Classifier, selection: Selection, options: Options, mask: ArrayLike | None = None
) -> Problem:
    """The selected samples under the threat that the options describe."""
    data = selection.data
    threat = Threat(
        options.norm or _default_norm([Auto()], options),
        bounds=options.bounds,
        mask=mask,
        scale=read_scale(options, classifier, data),
        rules=_rules(options),
        psr=next(iter(options.psr), None),
        pnr=next(iter(options.pnr), None),
        channel=options.channel,
    )
    problem = prepare(
        classifier,
        data,
        _with_named_columns(threat, data, options),
        budgets=options.psr or options.pnr or list(map(read_budget, options.eps)),
        target=None if options.target is None else [options.target],
        benign=options.benign if options.goal == "evade" else None,
        index=selection.index,
        any_order=True,
    )
    if mask is not None and not np.any(mask):
        raise InputError("No value may change: the mask is false everywhere.")
    if options.eps:
        _check_against_the_data(problem)
    return problem


def _checked(targets: Sequence[TransferTarget], runner: Runner, index: Index) -> list[str]:
    """The doubts about the targets. With no labels, the source's own classes stand in."""
    data = runner.problem.data
    if targets and data.y is None:
        data = data.take(select(data, index, limit=_LABELLED_BY_THE_SOURCE, seed=runner.seed))
        data = dataclasses.replace(data, y=runner.predict(data.x[:]))
        index = np.arange(len(data))
    return [doubt for target in targets for doubt in target.checked_on(data, index)]


def _rules(options: Options) -> Rules | None:
    """The allowed columns take the place of any that the rules allow."""
    rules = options.rules if isinstance(options.rules, Rules | None) else Rules.load(options.rules)
    if not options.allow:
        return rules
    return dataclasses.replace(rules or Rules(source="the options"), allow=options.allow)


def _needs_fitting(attack: Method) -> TypeGuard[Universal]:
    return isinstance(attack, Universal) and attack.perturbation is None


def _has_noise(attacks: Sequence[Method]) -> bool:
    return any(isinstance(attack, Noise) for attack in attacks)


def _patches(attacks: Sequence[Method], data: Dataset) -> list[float]:
    """The budget that the largest patch needs, if there is one."""
    sides = [attack.patch for attack in attacks if isinstance(attack, Universal) and attack.patch]
    return [universal.patch_budget(data, max(sides))] if sides else []


def _default_norm(attacks: Sequence[Method], options: Options) -> Norm:
    """The first norm that all the attacks work under; where power matters, L2 comes first."""
    if not attacks:
        raise InputError("Expected at least one attack.")
    by_power = options.psr or options.pnr or isinstance(options.channel, radio.Channel)
    order: tuple[Norm, ...] = ("l2", "linf", "l0") if by_power else ("linf", "l2", "l0")
    return next((norm for norm in order if all(norm in a.norms for a in attacks)), order[0])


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


def _check_against_the_data(problem: Problem) -> None:
    """Where nothing bounds the data, its own spread still shows a budget in other units."""
    threat = problem.threat
    if threat.norm == "linf" and threat.bounds is None and problem.budgets.unit == "data":
        values = problem.encoding.values(problem.data.sample())
        check_span(problem.budgets.levels[-1], float(np.ptp(values)))
