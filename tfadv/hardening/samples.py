"""From the options to the samples: those of the data, and those that the report is on."""

import dataclasses

import numpy as np

from tfadv.classifier.classifier import Classifier
from tfadv.data import Dataset
from tfadv.engine.problem import Problem
from tfadv.errors import InputError
from tfadv.evaluation.options import Options
from tfadv.evaluation.samples import Selection, selected
from tfadv.evaluation.setup import problem_for
from tfadv.hardening import model_file
from tfadv.hardening.options import HardenOptions
from tfadv.hardening.rows import Rows, held_out
from tfadv.result import Index


def shared_out(
    source: object, classifier: Classifier, chosen: HardenOptions
) -> tuple[Selection, Rows]:
    """The chosen samples, whether or not the model has seen them, and the use of each."""
    forgetful = Classifier(classifier)
    forgetful.split = None
    selection = selected(source, forgetful, dataclasses.replace(chosen.evaluation, limit=None))
    data = selection.data
    if data.y is None:
        raise InputError(f"Expected labels to train on, and {data.source} has none.")
    seen = seen_by(classifier, data, selection.index)
    return selection, held_out(data, selection.index, seen, chosen.seed, tests=chosen.test is None)


def for_the_report(
    data: Dataset, rows: Rows, hardened: Classifier, problem: Problem, chosen: HardenOptions
) -> tuple[Dataset, Options]:
    """The data to report on, and options that give both models the same samples and unit."""
    options = dataclasses.replace(chosen.evaluation, rows=rows.test, false_positive_rate=None)
    if chosen.test is None:
        return data, options
    selection = selected(chosen.test, hardened, dataclasses.replace(options, rows=None, limit=None))
    if (
        problem.data.columns
        and problem.threat.scale is not None
        and not model_file.holds_unit(hardened)
    ):
        options = dataclasses.replace(options, scale=model_file.spreads_of(problem))
    options = dataclasses.replace(options, rows=selection.index)
    problem_for(hardened, selection, options)  # Any refusal comes before the training.
    return selection.data, options


def about_the_test(original: Classifier, data: Dataset, rows: Rows, chosen: HardenOptions) -> str:
    """Which samples the report is on. A gate needs some that the original was not trained on."""
    if chosen.test is not None:
        return "The samples are from the data that was given as --test."
    source = "The samples were held out from the data that the new model was trained on."
    if original.split is None:
        doubt = "The original does not record its training samples, so these may be among them"
    elif count := len(seen_by(original, data, rows.test)):
        doubt = f"The original was trained on {count:,} of the {len(rows.test):,} held out"
    else:
        return f"{source} The original was not trained on them either."
    if chosen.has_gate:
        raise InputError(
            f"A gate needs samples that neither model was trained on, and cannot use held-out "
            f"ones. {doubt}; give other samples as --test."
        )
    return f"{source} {doubt}. Both models' figures may be too high; give other samples as --test."


def for_the_threshold(selection: Selection, rows: Rows) -> Selection:
    """The validation samples alone."""
    data = dataclasses.replace(
        selection.data, source=f"the validation part of {selection.data.source}"
    )
    benign = np.intersect1d(selection.benign, rows.validation)
    return dataclasses.replace(selection, data=data, index=rows.validation, benign=benign)


def seen_by(classifier: Classifier, data: Dataset, index: Index) -> Index:
    return index[:0] if classifier.split is None else index[classifier.split.seen(data, index)]
