"""Score examples that were crafted on one model on another."""

import dataclasses
import warnings

import numpy as np

from tfadv.classifier.classifier import ModelLike, as_classifier
from tfadv.classifier.model import Labelling
from tfadv.data.dataset import Dataset
from tfadv.data.labels import are_numbers, positions
from tfadv.data.loading import load
from tfadv.engine.fit import check_fit, scale_doubts
from tfadv.engine.prepare import is_settled, prepare
from tfadv.errors import InputError
from tfadv.result import Index, Labels, Result, Verdicts
from tfadv.threat.goal import goal_for

_HOW = "A target takes its options from tfadv.Classifier; give --transfer one as file.py:function."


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
    target = TransferTarget(model, samples, multi_label=result.y.ndim > 1)
    for doubt in target.checked_on(samples, np.arange(len(samples))):
        warnings.warn(doubt, stacklevel=2)
    return judged(result, target.predict(result.original), target.predict(result.adversarial))


def judged[V: Verdicts](result: V, clean: Labels, prediction: Labels) -> V:
    """The same examples, under another model's classes for the samples and for the examples."""
    label = result.y if result.target is None else result.target
    success = goal_for(result.target, label.ndim > 1).reached(prediction, label)
    return dataclasses.replace(
        result,
        clean_prediction=clean,
        prediction=prediction,
        success=success,
        proved=np.zeros_like(success),
        proved_within=None,
    )


class TransferTarget:
    """A model that judges examples of `data`, in the data's class numbers."""

    def __init__(
        self,
        model: ModelLike,
        data: Dataset,
        class_count: int | None = None,
        multi_label: bool = False,
    ):
        classifier = as_classifier(model)
        least = class_count or (0 if data.y is None or multi_label else int(data.y.max()) + 1)
        names = classifier.classes or data.classes
        count = len(names) if names else least
        known = Labelling(
            classifier.threshold,
            multi_label,
            names,
            count,
            bool(classifier.classes),
            classifier.benign,
        )
        unlabelled = dataclasses.replace(data, y=None, classes=None)
        self.problem = prepare(classifier, unlabelled, labelling=known)
        target = self.problem.model
        self.name = classifier.source or "the target model"
        self.numbers = np.arange(target.class_count)
        if classifier.classes and data.classes:
            self.numbers = positions(classifier.classes, data.classes, self.name)
        elif are_numbers(classifier.classes or ()) and "0" in (classifier.classes or ()):
            self.numbers = np.array(classifier.classes, np.int64)
        elif not target.is_open_ended and (
            target.class_count < least or class_count not in (None, target.class_count)
        ):
            raise InputError(
                f"{self.name} has {target.class_count} classes, which are not the source's; give "
                "both models their class names."
            )

    def checked_on(self, data: Dataset, index: Index) -> list[str]:
        """Refuse a target that another scale of pixels or order of classes fits far better.

        Returns the doubts that are left about the scale.
        """
        classifier = self.problem.classifier
        y = data.y
        if y is not None and y.ndim == 1:
            own = np.full(max(y.max(), self.numbers.max()) + 1, -1)
            own[self.numbers] = np.arange(len(self.numbers))
            y = own[y]
            index = index[y[index] >= 0]
        if not len(index):
            return []
        classes = classifier.classes or data.classes
        labelled = dataclasses.replace(
            data, y=y, classes=classes, pixel_range=self.problem.data.pixel_range
        )
        problem = dataclasses.replace(self.problem, data=labelled, index=index)

        def about_the_target(message: object) -> str:
            return f"On transfer to {self.name}: {message} {_HOW}"

        try:
            check_fit(problem, by_name=is_settled(data, classifier))
        except InputError as error:
            raise InputError(about_the_target(error)) from None
        return list(map(about_the_target, scale_doubts(problem)))

    def predict(self, x: np.ndarray) -> Labels:
        model = self.problem.model
        features = self.problem.encoding.encode(x)
        classes = model.labels(features, model.batch_sizes.for_samples(len(x)))
        if np.any(classes < 0):
            raise InputError(f"{self.name} returns NaN for some of the samples.")
        return classes[:, np.argsort(self.numbers)] if model.multi_label else self.numbers[classes]
