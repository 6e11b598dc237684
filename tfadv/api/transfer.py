"""Score examples that were crafted on one model on another."""

import dataclasses
from typing import TypeVar

import numpy as np

from tfadv.classifier.classifier import ModelLike
from tfadv.data.dataset import Dataset
from tfadv.data.labels import positions
from tfadv.data.loading import load
from tfadv.engine.prepare import prepare
from tfadv.errors import InputError
from tfadv.result import Labels, Result, Verdicts
from tfadv.threat.goal import goal_for

V = TypeVar("V", bound=Verdicts)


def transfer(result: Result, model: ModelLike, data: object = None) -> Result:
    """Another model's verdict on a result's examples.

    `success_rate` is then the share that transfers, among the samples that this model gets right.
    Classes and a table's columns are matched to the target's by name, where both have names.

    Args:
        result: From `run` on the source model.
        model: The target: a `Classifier`, or anything that one can be made from.
        data: The data set that names them, if `run` was given bare arrays.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]
    >>> crafted = tfadv.run(lambda x: x, x, attack="mifgsm", threat=tfadv.Threat("linf", 0.5))
    >>> transfer(crafted, lambda x: 3 * x).success_rate
    0.5
    """
    named = result if data is None else load(data)
    samples = Dataset(
        x=result.original,
        y=result.y,
        classes=result.classes or named.classes,
        columns=result.columns or named.columns,
    )
    target = TransferTarget(model, samples)
    return judged(result, target.predict(result.original), target.predict(result.adversarial))


def judged(result: V, clean: Labels, prediction: Labels) -> V:
    """The same examples, under another model's classes for the samples and for the examples."""
    label = result.y if result.target is None else result.target
    success = goal_for(result.target).reached(prediction, label)
    return dataclasses.replace(
        result, clean_prediction=clean, prediction=prediction, success=success
    )


class TransferTarget:
    """A model that judges examples of `data`, in the data's class numbers."""

    def __init__(self, model: ModelLike, data: Dataset, class_count: int | None = None):
        self.problem = prepare(model, dataclasses.replace(data, y=None))
        classifier = self.problem.classifier
        count = self.problem.model.class_count
        self.name = classifier.source or "the target model"
        self.numbers = np.arange(count)
        if classifier.classes and data.classes:
            self.numbers = positions(classifier.classes, data.classes, self.name)
        elif count != (class_count or count) or (data.y is not None and data.y.max() >= count):
            raise InputError(
                f"{self.name} has {count} classes, which are not the source's; give both models "
                "their class names."
            )

    def predict(self, x: np.ndarray) -> Labels:
        model = self.problem.model
        features = self.problem.encoding.encode(x).astype(np.float32)
        classes = model.labels(features, model.batch_sizes.for_samples(len(x)))
        if np.any(classes < 0):
            raise InputError(f"{self.name} returns NaN for some of the samples.")
        return self.numbers[classes]
