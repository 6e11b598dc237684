"""The one way in: make a model, data and a threat into a problem, and check that they fit."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tfadv import diagnosis
from tfadv.classifier.classifier import PROBE_SIZE, Classifier, ModelLike, as_classifier
from tfadv.classifier.model import Access, Labelling, Model
from tfadv.data.dataset import Dataset
from tfadv.data.labels import are_positions, check_range, class_numbers, positions, read_labels
from tfadv.encoding import Encoding, TableEncoding
from tfadv.engine import allowed, limits
from tfadv.engine.budgets import (
    Budgets,
    check_budget,
    check_not_in_model_units,
    default_sweep,
    in_decibels,
    in_units,
    read_levels,
)
from tfadv.engine.fit import check_fit, check_surrogate, scale_doubts
from tfadv.engine.problem import Problem, check_finite
from tfadv.errors import InputError, listed
from tfadv.result import Index, Labels, Unit
from tfadv.threat.threat import Threat, checked_threat
from tfadv.utils.hardware import unused_gpu

_PNR = "A frame's noise is its power / (1 + SNR), with the SNR as the data states it."


def prepare(
    model: ModelLike,
    source: object,
    threat: Threat | None = None,
    *,
    budgets: Sequence[ArrayLike | None] | None = None,
    target: ArrayLike | None = None,
    benign: str | int | None = None,
    index: Index | None = None,
    per_sample: bool = True,
    any_order: bool = False,
    labelling: Labelling | None = None,
) -> Problem:
    """Decide the data's kind, encoding, class order, bounds and unit. Every entry point calls it.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        source: Anything that `tfadv.data.load` opens.
        threat: What may change. None is for a model that only predicts.
        budgets: Rising budgets in place of the threat's own, and in dB if that is. None of them
            asks for a sweep that suits the data.
        target: The class to reach, for all samples or for each.
        benign: A detector's benign class, as which the samples of other classes are to pass.
        index: The samples to attack. The default is all.
        per_sample: Whether a budget may have an entry for each sample. It may not where the data
            only stands for samples that come later.
        any_order: Whether the budgets are single numbers that are to be sorted.
        labelling: What is known of the classes, where the data does not tell.
    """
    classifier = as_classifier(model)
    attacks_now = threat is not None and per_sample
    threat = Threat("linf") if threat is None else checked_threat(threat)
    given = limits.with_pixel_range(classifier.load(source), threat, classifier)
    index = np.arange(len(given)) if index is None else index
    data = with_model_classes(given, classifier)
    data = allowed.with_the_models_values(data, threat.rules, classifier)
    encoding = classifier.encoding_for(data)
    probe = data.x[index[:PROBE_SIZE]]
    check_finite(encoding, probe, index, data.source)
    labelling = labelling or classifier.labelling_for(data)
    traced = classifier.searched(encoding, encoding.encode(probe), labelling)
    classifier.check_on(data, encoding)
    data = _for_its_outputs(data, traced)
    _check_labels(given, data, index, traced)
    if target is not None and traced.multi_label:
        raise InputError("A target is one class, but the model has several labels.")

    complete, unit = limits.completed(threat, classifier, data, encoding)
    complete, choices = allowed.settled(complete, classifier, data, encoding)
    span = limits.pixel_span(complete, classifier, data, unit)
    unit, about_amounts = allowed.unit_of(complete, choices, unit)
    notes = [*_notes(data, classifier, threat, unit), *_model_notes(traced), *about_amounts]
    if unit == "amount" and all(
        level is None for level in ([threat.eps] if budgets is None else budgets)
    ):
        budgets = [1.0]
    if unit == "model" and (bare := limits.unscaled_columns(classifier, encoding)):
        notes.append(
            f"In standard deviations, as the model has no linear scaling for them: {listed(bare)}."
        )
    if (decibels := threat.decibels) is not None:
        given_levels = [getattr(threat, decibels)] if budgets is None else budgets
        if not any_order and sorted(set(given_levels)) != list(given_levels):  # type: ignore[type-var]
            raise InputError(f"Expected budgets in rising order, received {budgets}.")
        chosen = in_decibels(given_levels, decibels, data, threat.norm)
        notes += [_PNR] * (decibels == "pnr")
    elif budgets is not None and not len(budgets):
        chosen, note = default_sweep(data, encoding, threat.norm, unit, span)
        notes.append(note)
    else:
        if budgets is not None and read_levels([threat.eps], data, per_sample=True)[1] is not None:
            raise InputError(
                "The budgets replace the threat's eps; give each feature's share as its `scale`."
            )
        levels, typed = in_units([threat.eps] if budgets is None else budgets, data, span)
        levels = sorted(set(levels)) if any_order else levels
        complete, chosen = _with_budgets(complete, levels, unit, data, per_sample)
        chosen = dataclasses.replace(chosen, typed=typed)
    if not chosen.in_decibels:
        _check_budgets(chosen, complete, unit, encoding, span)
        if classifier.pixels and classifier.pixels.span < 255 == span and threat.norm == "l2":
            check_not_in_model_units(chosen)
    if complete.random_channel and (traced.multi_label or not chosen.are_finite):
        raise InputError("A rate over a channel needs a budget, and a model of one label a sample.")

    coding = _coding(data, classifier, encoding)
    is_guessed = bool(coding.keys() & set(data.guessed))
    problem = Problem(
        classifier=classifier,
        labelling=labelling,
        model=traced,
        data=data,
        index=index,
        encoding=encoding,
        threat=complete,
        budgets=chosen,
        target=None if target is None else _targets(target, data, traced.class_count),
        notes=(*notes, *[_coding_note(coding, False)] * (bool(coding) and not is_guessed)),
        cautions=tuple(_cautions(given, data, classifier, complete, index)),
        warnings=(_coding_note(coding, True),) * is_guessed,
        choices=choices,
    )
    if attacks_now:
        check_surrogate(problem)
        limits.check_changeable(complete, data, index, encoding, chosen.levels[-1])
        check_fit(problem, by_name=is_settled(given, classifier))
        problem = dataclasses.replace(problem, warnings=(*problem.warnings, *scale_doubts(problem)))
    return problem if benign is None else _evading(problem, benign)


def _evading(problem: Problem, benign: str | int) -> Problem:
    data = problem.data
    number = benign_class(problem, benign)
    if data.y is None or problem.target is not None:
        raise InputError("To evade a detector, the samples need labels, and no other target.")
    if not len(index := problem.index[data.y[problem.index] != number]):
        raise InputError(f"All the chosen samples of {data.source} are benign, so none can evade.")
    target = np.broadcast_to(number, len(data))
    return dataclasses.replace(problem, benign=number, index=index, target=target)


def benign_class(problem: Problem, benign: str | int) -> int:
    number = problem.data.class_number(benign)
    if problem.model.multi_label:
        raise InputError("A benign class needs a model of one label a sample.")
    if not 0 <= number < (count := problem.model.class_count):
        raise InputError(f"Expected a class from 0 to {count - 1}, received {benign}.")
    return number


def _check_budgets(
    budgets: Budgets, threat: Threat, unit: Unit, encoding: Encoding, span: float | None
) -> None:
    if threat.norm != "l0" and unit not in ("data", "pixel"):
        return
    in_steps = encoding.integer_range() is not None or span == 255
    scale = 1.0
    if unit != "pixel":
        span = threat.bounds and float(np.max(np.subtract(*threat.bounds[::-1], dtype=float)))
        scale = (
            1.0 if threat.scale is None or threat.norm == "l0" else np.asarray(threat.scale).max()
        )
    for level in budgets.levels:
        check_budget(float(np.max(level) * scale), threat.norm, span, grey_levels=in_steps)


def is_settled(given: Dataset, classifier: Classifier) -> bool:
    """Whether the model's names leave no doubt about the order of the classes."""
    names = classifier.classes
    return names is not None and bool(given.classes or are_positions(names))


def with_model_classes(data: Dataset, classifier: Classifier) -> Dataset:
    """The data with the model's class numbers; -1 marks a class that the model lacks."""
    y = None if classifier.classes or data.classes else data.y
    if y is not None and y.ndim == 1 and y.min() == -1 and np.all(abs(y) == 1):
        return dataclasses.replace(data, y=(y + 1) // 2, classes=("-1", "1"))
    if data.free_labels and classifier.classes is None:
        return dataclasses.replace(data, y=None, classes=None)
    return data.labelled_as(classifier.classes)


def _for_its_outputs(data: Dataset, model: Model) -> Dataset:
    if model.is_open_ended and data.classes:
        others = ["(another class)"] * (model.class_count - len(data.classes))
        return dataclasses.replace(data, classes=(*data.classes, *others))
    if model.multi_label and data.y is not None and data.y.ndim == 1:
        check_range(data.y, model.class_count, f"labels of {data.source}")
        return dataclasses.replace(data, y=np.eye(model.class_count, dtype=np.int64)[data.y])
    return data


def _check_labels(given: Dataset, data: Dataset, index: Index, model: Model) -> None:
    class_count = model.class_count
    if given.y is None or data.y is None:
        return
    if data.y.ndim > 1:
        if data.y.shape[1] != class_count or not model.multi_label:
            kind = "labels" if model.multi_label else "classes, of which one holds"
            raise InputError(
                f"Each sample of {data.source} has a set of {data.y.shape[1]} labels, but the "
                f"model has {class_count} {kind}."
            )
        return
    if given.classes and data.classes:
        present = [given.classes[label] for label in np.unique(given.y[index][data.y[index] < 0])]
        positions(present, data.classes, data.source)
    if data.classes and len(data.classes) != class_count:
        raise InputError(
            f"{data.source} names {len(data.classes)} classes and the model has {class_count}; "
            "give the model's class names in order (--classes), so that they can be matched."
        )
    check_range(data.y[index], class_count, f"labels of {data.source}")


def _with_budgets(
    threat: Threat, given: Sequence[ArrayLike | None], unit: Unit, data: Dataset, per_sample: bool
) -> tuple[Threat, Budgets]:
    """A budget for each feature becomes the threat's scale."""
    levels, by_feature = read_levels(given, data, per_sample=per_sample)
    if by_feature is None:
        return threat, Budgets(tuple(levels), unit)
    if threat.norm == "l0":
        raise InputError("An L0 budget counts a sample's values, so it cannot be for each feature.")
    scale = by_feature * np.asarray(1.0 if threat.scale is None else threat.scale)
    return dataclasses.replace(threat, scale=scale), Budgets(tuple(levels), "given")


def _targets(target: ArrayLike, data: Dataset, class_count: int) -> Labels:
    """A target for each sample, from one class or from a class a sample."""
    given = np.atleast_1d(target)
    if given.dtype.kind == "U":
        given = class_numbers(given.tolist(), data.classes)
    targets, _ = read_labels(given, data.classes, "the targets")
    if len(targets) not in (1, len(data)):
        raise InputError(f"Expected 1 target or {len(data)}, received {len(targets)}.")
    check_range(targets, class_count, "targets")
    return np.broadcast_to(targets, len(data))


def _notes(data: Dataset, classifier: Classifier, threat: Threat, unit: Unit) -> list[str]:
    notes = list(data.notes)
    if data.y is None:
        notes.append("With no labels, each sample is judged against the model's own prediction.")
    if data.pixel_range and not (threat.bounds or classifier.bounds):
        low, high = data.pixel_range
        notes.append(
            f"The samples look like pixels, so they stay in {low} to {high}; see --bounds."
        )
    if classifier.pixels and not data.pixel_range:
        notes.append(f"The images are taken to be as {classifier.pixels.options()} makes them.")
    elif data.kind == "image" and not (data.pixel_range or threat.bounds or classifier.bounds):
        notes.append(
            "The images lie neither in 0–1 nor in 0–255, so budgets are in their own units, and "
            "nothing bounds them; see --mean, --std and --bounds."
        )
    if classifier.scaling and data.kind == "array" and len(data.x.shape) == 2:
        notes.append(
            "The rows are a plain array, so budgets are in their own units. With --kind table, "
            "they are in the model's scaled units."
        )
    if unit == "scale":
        notes.append(
            "The model does not scale the columns itself, so budgets are in this data's standard "
            "deviations, and a constant column stays as it is. To compare with other data, give "
            "that run this one's folder as --scale."
        )
    return notes


def _model_notes(model: Model) -> list[str]:
    notes = []
    if model.multi_label:
        notes.append("A sample counts as correct only if the model gives its whole set of labels.")
    elif model.has_sigmoids:
        notes.append(
            "The model ends in several sigmoids, and the highest counts; see --multi-label."
        )
    if model.has_surrogate:
        notes.append("Attacks follow the surrogate's gradients, and the model itself judges.")
    if model.is_opaque and (access := model.access(PROBE_SIZE)) < Access.GRADIENTS:
        notes.append(
            f"The model runs outside TensorFlow and gives only {access.name.lower()}, so attacks "
            "search by queries. One with gradients may find more; see --surrogate."
        )
    return notes


def _coding(data: Dataset, classifier: Classifier, encoding: Encoding) -> dict[str, str]:
    """How each nominal column reaches a model that does not name its values."""
    if (
        classifier.encoding is not None
        or not isinstance(encoding, TableEncoding)
        or encoding.groups
    ):
        return {}
    is_named = classifier.scaling and classifier.scaling.names and not data.has_numbered_columns
    used = dict(encoding.cells)
    coding = {}
    for column in encoding.columns:
        if column.values and (column.name, None) in encoding.cells:
            coding[column.name] = listed((f"{v}={i}" for i, v in enumerate(column.values)), 8)
        elif column.values and column.name in used and not is_named:
            coding[column.name] = f"one-hot cells for {listed(column.values, 8)}"
    return coding


def _coding_note(coding: dict[str, str], is_guessed: bool) -> str:
    columns = "; ".join(f"{name} as {text}" for name, text in list(coding.items())[:8])
    columns += f"; and {len(coding) - 8} more" * (len(coding) > 8)
    if not is_guessed:
        return f"Nominal columns reach the model in their declared order: {columns}."
    return (
        f"The coding of categories is a guess, from the values that this data holds: {columns}. "
        "To settle it, save the model with its encoding, or give the columns as numbers."
    )


def _cautions(
    given: Dataset, data: Dataset, classifier: Classifier, threat: Threat, index: Index
) -> list[str]:
    cautions = []
    if given.y is not None and data.y is None:
        cautions.append(
            "The annotations are not used, since the model has no class names (--classes) to "
            "match them to."
        )
    if classifier.encoding and (unknown := classifier.encoding.unknown_values(data)):
        cautions.append(f"Values that the model never met count as missing: {listed(unknown)}.")
    if threat.book:
        cautions += diagnosis.breaches(threat.book.breaches(data.x[index]))
    if gpu := unused_gpu():
        cautions.append(gpu)
    return cautions
