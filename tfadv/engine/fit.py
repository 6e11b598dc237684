"""Before attacking: would another usual scale of pixels, or order of classes, fit far better?

The model would then be judged on input, or against labels, that it was never meant for.
"""

import math
import shlex
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfadv import metrics
from tfadv.data.labels import are_numbers
from tfadv.encoding.pixels import Pixels, channel_axis
from tfadv.engine.problem import Problem
from tfadv.errors import InputError
from tfadv.result import Index, Labels

_USUAL = (Pixels((0, 1)), Pixels((0, 255)), Pixels((-1, 1)))
_IMAGENET = Pixels((0, 1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_FEW = 32
_MOST = 512
_STANDARD_ERRORS = 3
_HUGE_LEAD = 200  # In logits. Training stops pushing a lead up long before.


class Finding(NamedTuple):
    accuracy: float
    message: str


def check_fit(problem: Problem, by_name: bool) -> None:
    """With `by_name`, names have settled the order of the classes."""
    y = problem.data.y
    if y is None or y.ndim > 1:
        return
    count = np.clip(2**36 // max(problem.model.batch_sizes.work, 1), _FEW, _MOST)
    index = _class_by_class(problem.index, y)[:count]
    first = min(max(_FEW, 3 * len(np.unique(y[index]))), len(index))
    prediction = _predicted(problem, problem.data.x[index[:first]])
    if np.mean(prediction == y[index[:first]]) > 0.95:
        return
    prediction = np.r_[prediction, _predicted(problem, problem.data.x[index[first:]])]
    findings = [None if by_name else _better_order(problem, y[index], prediction)]
    if _may_need_scaling(problem):
        findings.append(_better_scale(problem, index, y[index], prediction))
    if best := max(filter(None, findings), default=None):
        raise InputError(best.message)


def check_surrogate(problem: Problem) -> None:
    """With the gradients of a model that is no twin, the model would look robust."""
    model = problem.model
    if not model.has_surrogate:
        return
    x = problem.data.x[problem.index[:: math.ceil(len(problem.index) / (4 * _FEW))]]
    features = problem.encoding.encode(x).astype(np.float32)
    twin = model.numpy_logits(features, model.batch_sizes.for_samples(len(x))).argmax(axis=1)
    agrees = twin == _predicted(problem, x)
    if metrics.interval(agrees)[1] < 0.8:
        raise InputError(
            f"The surrogate gives the model's class on only {agrees.mean():.0%} of {len(x)} "
            "samples, so it is no twin. Check that the two take the same input, and order their "
            "classes alike."
        )


def scale_doubts(problem: Problem) -> list[str]:
    """A network of ReLUs may be as accurate on 255 times its input. Its scores then show it."""
    data = problem.data
    if not (_may_need_scaling(problem) and data.pixel_range == (0, 255)):
        return []
    model = problem.model
    if model.is_random or model.multi_label:
        return []
    features = problem.encoding.encode(data.x[problem.index[:_FEW]]).astype(np.float32)

    def leads(x: np.ndarray) -> tuple[float, Labels]:
        logits = model.numpy_logits(x, model.batch_sizes.for_samples(len(x)))
        return float(np.median(np.diff(np.sort(logits)[:, -2:]))), logits.argmax(axis=1)

    lead, classes = leads(features)
    if not lead > _HUGE_LEAD:
        return []
    other_lead, other_classes = leads(features / 255)
    if other_lead > _HUGE_LEAD / 4 or np.mean(classes == other_classes) < 0.8:
        return []
    return [
        f"The model's top score leads by about {lead:,.0f} on these pixels in 0–255, and by "
        f"{other_lead:.1f} on the same in 0–1, so it probably expects those. Give --input-range 0 "
        "1, or --input-range 0 255 to keep them as they are."
    ]


def _may_need_scaling(problem: Problem) -> bool:
    return bool(problem.data.pixel_range) and problem.classifier.pixels is None


def _class_by_class(index: Index, y: Labels) -> Index:
    """The samples in an order that takes each class in turn, so that rare ones come early."""
    shuffled = np.random.default_rng(0).permutation(index)
    grouped = shuffled[np.argsort(y[shuffled], kind="stable")]
    turn = np.arange(len(index)) - np.searchsorted(y[grouped], y[grouped])
    return grouped[np.argsort(turn, kind="stable")]


def _predicted(problem: Problem, x: np.ndarray) -> Labels:
    if not len(x):
        return np.zeros(0, np.int64)
    features = problem.encoding.encode(x)
    return problem.model.labels(features, problem.model.batch_sizes.for_samples(len(x)))


def _is_far_better(gains: int, losses: int, free_choices: int = 0) -> bool:
    """McNemar's test, where each free choice may have won a sample by luck."""
    return gains > 0 and gains - losses - free_choices >= _STANDARD_ERRORS * math.sqrt(
        gains + losses
    )


def _better_scale(problem: Problem, index: Index, y: Labels, prediction: Labels) -> Finding | None:
    data = problem.data
    assert data.pixel_range is not None
    white = data.pixel_range[1]
    shape = data.x.shape[1:]
    axis = channel_axis(shape)
    is_colour = axis is not None and shape[axis] == 3
    was_right = prediction == y
    if was_right.mean() > 0.9:
        return None

    def right(pixels: Pixels, which: Index | slice) -> np.ndarray:
        gain, offset = pixels.mapping(white, shape)
        try:
            return _predicted(problem, data.x[index[which]] * gain + offset) == y[which]
        except tf.errors.InvalidArgumentError:  # The model checks its input, or looks it up.
            return np.zeros(len(y[which]), bool)

    others = [p for p in (*_USUAL, *[_IMAGENET] * is_colour) if p != Pixels((0, white))]
    # Only a scale that mends a good share of the first errors is worth all the samples.
    errors = np.flatnonzero(~was_right)[:_FEW]
    outcomes = {p: right(p, slice(None)) for p in others if right(p, errors).mean() > 0.25}
    best = max(outcomes, key=lambda pixels: outcomes[pixels].sum(), default=None)
    if best is None or (now := outcomes[best]).mean() < was_right.mean() + 0.1:
        return None
    beats_a_guess = now.mean() > np.bincount(y).max() / len(y) + 0.05
    if not (
        beats_a_guess and _is_far_better(int(np.sum(now > was_right)), int(np.sum(now < was_right)))
    ):
        return None
    return Finding(
        now.mean(),
        f"The model is right on {was_right.mean():.1%} of {len(y)} images as they are, in "
        f"0–{white}, but on {now.mean():.1%} with {best.options()}. Give that option, or "
        f"--input-range 0 {white} to keep them as they are.",
    )


def _better_order(problem: Problem, y: Labels, prediction: Labels) -> Finding | None:
    """Only classes that have samples trade places. The model may just miss any other."""
    present, truth = np.unique(y, return_inverse=True)
    answer = np.searchsorted(present, prediction).clip(max=len(present) - 1)
    is_present = present[answer] == prediction
    table = np.zeros((len(present), len(present)))
    np.add.at(table, (truth[is_present], answer[is_present]), 1)
    if np.sum(table.max(axis=1) > table.diagonal()) < 2:
        return None
    from scipy.optimize import linear_sum_assignment  # Slow to import.

    _, order = linear_sum_assignment(table + 0.5 * np.eye(len(table)), maximize=True)
    was_right = prediction == y
    now = prediction == present[order][truth]
    moved = order != np.arange(len(order))
    gains = int(np.sum(now & ~was_right))
    losses = int(np.sum(was_right & ~now))
    if not _is_far_better(gains, losses, moved.sum()) or now[moved[truth]].mean() < 0.6:
        return None
    names = np.array(problem.data.classes or range(problem.model.class_count)).astype(str)
    if problem.classifier.classes and not are_numbers(names.tolist()):
        names = np.arange(len(names)).astype(str)  # The labels are numbers, so they go by those.
    better = names.copy()
    better[present[order]] = names[present]
    option = f"--classes {shlex.quote(','.join(better))}"
    return Finding(
        now.mean(),
        f"The model is right on {was_right.mean():.1%} of {len(y)} samples with the classes in "
        f"their present order, but on {now.mean():.1%} with {option}. Give that option, or the "
        "model's true order.",
    )
