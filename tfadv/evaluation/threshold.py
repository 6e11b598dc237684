"""A detector's false positives: their rate, and the threshold that gives a wanted one."""

import math

import numpy as np

from tfadv import metrics
from tfadv.classifier.classifier import Classifier
from tfadv.classifier.detector import Detector
from tfadv.classifier.model import Access
from tfadv.engine.prepare import prepare, with_model_classes
from tfadv.engine.problem import Problem
from tfadv.errors import InputError
from tfadv.evaluation.options import Options
from tfadv.evaluation.samples import Selection
from tfadv.result import Index, mean
from tfadv.storage.schema import Json


def with_threshold(classifier: Classifier, selection: Selection, options: Options) -> Classifier:
    """The classifier that raises an alarm on at most `false_positive_rate` of the benign samples.

    Its threshold lies just past the highest score that must pass, so it detects all that it can.
    """
    rate = options.false_positive_rate
    if options.benign is None or (rate is None and classifier.threshold is None):
        return classifier
    benign = with_model_classes(selection.data, classifier).class_number(options.benign)
    classifier = Classifier(classifier, benign=benign)
    if rate is None:
        return classifier
    if (count := len(selection.benign)) < (needed := math.ceil(round(1 / rate, 6))):
        raise InputError(
            f"A false-positive rate of {rate:g} needs at least {needed:,} benign samples, and "
            f"{selection.data.source} has {count:,}."
        )
    problem = prepare(classifier, selection.data, index=selection.benign)
    model = classifier.traced(problem.encoding, problem.model.probe, problem.labelling)
    assert isinstance(model, Detector)
    if model.access(len(model.probe)) is Access.LABELS:
        raise InputError("A false-positive rate needs scores, but the model gives only labels.")
    batches = (problem.encoding.encode(problem.data.x[index]) for index in problem.shard_indices())
    scores = np.concatenate(list(map(model.scores, batches)))
    sign = -1 if model.width == 1 and benign == 1 else 1  # One output is the score of class 1.
    suspicion = np.sort(sign * scores)[::-1]
    highest_passed = suspicion[math.floor(round(rate * count, 6))]
    flagged = suspicion[suspicion > highest_passed]
    end = model.score_range[1] if sign > 0 else -model.score_range[0]
    lowest_flagged = flagged.min(initial=min(end, suspicion[0] + max(np.ptp(suspicion), 1.0)))
    if lowest_flagged == highest_passed:
        raise InputError(
            f"No threshold gives a false-positive rate of {rate:g}: the model is certain of an "
            f"alarm on {np.mean(suspicion == highest_passed):.2%} of the benign samples."
        )
    size = abs(highest_passed)
    is_probability = np.isfinite(model.score_range[0])
    rounding = 1e-6 * size + 1e-4 * (min(size, 1 - size) if is_probability else max(size, 1))
    threshold = float(
        sign * (highest_passed + min((lowest_flagged - highest_passed) / 2, rounding or 1e-6))
    )
    return Classifier(classifier, threshold=threshold)


def false_positives(problem: Problem, benign: Index) -> Json | None:
    """The share of these benign samples that raise an alarm."""
    if problem.benign is None or not len(benign):
        return None
    model = problem.model
    parts = np.array_split(benign, math.ceil(len(benign) * model.probe[0].size / 2**21))
    classes = [
        model.labels(
            problem.encoding.encode(problem.data.x[part]), model.batch_sizes.for_samples(len(part))
        )
        for part in filter(len, parts)
    ]
    alarms = np.concatenate(classes) != problem.benign
    weights = None if problem.data.weights is None else problem.data.weights[benign]
    interval = metrics.interval(alarms, weights)
    return {"rows": len(benign), "rate": mean(alarms, weights), "interval": interval}
