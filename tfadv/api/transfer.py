"""Score examples that were crafted on one model on another."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv.api.run import prepare
from tfadv.classifier.classifier import Classifier, wrap
from tfadv.data.dataset import Dataset
from tfadv.data.labels import positions
from tfadv.encoding import TableEncoding
from tfadv.errors import InputError
from tfadv.result import Result


def transfer(result: Result, model: Any, data: Dataset | None = None) -> Result:
    """Another model's verdict on a result's examples.

    `success_rate` is then the share that transfers, among the samples that this model gets right.

    Args:
        result: From `run` on the source model.
        model: The target: a `Classifier`, or anything that one can be made from.
        data: The data set, with its classes in the source's order. With it, classes and a
            table's columns are matched to the target's by name.

    >>> import tfadv
    >>> x, threat = np.float32([[0.2, 0.0], [2.0, 0.0]]), tfadv.Threat("linf", 0.5)
    >>> crafted = tfadv.run(lambda x: x, x, attack=tfadv.MIFGSM(), threat=threat)
    >>> transfer(crafted, lambda x: 3 * x).success_rate
    0.5
    """
    target = Target(wrap(model), data or Dataset.of(result.original, result.y))
    return result.judged(target.predict(result.original), target.predict(result.adversarial))


class Target:
    """A model that judges examples of `data`, in the data's class numbers."""

    def __init__(self, classifier: Classifier, data: Dataset, width: int | None = None):
        encoding = classifier.encoding
        if data.columns is not None:
            shape = classifier.input_shape
            encoding = encoding.matched(data) if encoding else TableEncoding.unscaled(data, shape)
        self.job = prepare(classifier, dataclasses.replace(data, y=None), encoding, 0, None)
        self.name = classifier.source or "the target model"
        count = self.job.network.classes
        self.numbers = np.arange(count)
        if classifier.classes and data.classes:
            self.numbers = positions(classifier.classes, data.classes, self.name)
        elif count != (width or count) or (data.y is not None and data.y.max() >= count):
            raise InputError(
                f"{self.name} has {count} classes, which are not the source's; give both models "
                "their class names."
            )

    def predict(self, x: NDArray[Any]) -> NDArray[np.int64]:
        size = self.job.network.batch_size(len(x))
        classes = dataclasses.replace(self.job, size=size).predict(x)
        if np.any(classes < 0):
            raise InputError(f"{self.name} returns NaN for some of the rows.")
        return self.numbers[classes]
