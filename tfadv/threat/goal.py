"""What counts as success: as a margin, as a loss and as a verdict."""

import abc
import dataclasses
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfadv.errors import InputError
from tfadv.utils.arrays import ArrayOrTensor, module_of

_SOFTENING = 2.0  # The temperature at which a rate of success is climbed.


class Goal(abc.ABC):
    """What an attack is after. Each sample's `label` is the class that the goal is about."""

    targeted: ClassVar[bool]  # Whether that is the target, and not the true class.

    @abc.abstractmethod
    def margins(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        """A column for each way to reach the goal, such as each wrong class; -∞ for no way."""

    def margin(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        """By how much each sample is past the boundary; negative until the goal is reached."""
        return tf.reduce_max(self.margins(logits, label), axis=1)

    @abc.abstractmethod
    def loss(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        """The log-odds of the goal, which an attack climbs."""

    def always_counted(self, label: tf.Tensor, class_count: int) -> tf.Tensor:
        """The logits that are in the loss whichever rival is aimed at."""
        return (label[:, None] == tf.range(class_count)) | self.targeted

    def loss_among(self, logits: tf.Tensor, counts: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        """`loss`, of only the logits where `counts` is true."""
        return self.loss(tf.where(counts, logits, -1e30), label)

    @abc.abstractmethod
    def reached(self, prediction: ArrayOrTensor, label: ArrayOrTensor) -> ArrayOrTensor:
        """The verdict on the model's own predictions."""


@dataclasses.dataclass(frozen=True)
class AnyWrongClass(Goal):
    """Make the model predict any class but the true one."""

    targeted = False

    def margins(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        own, others = split(logits, label)
        return others - own[:, None]

    def loss(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return -log_odds(logits, label)

    def reached(self, prediction: ArrayOrTensor, label: ArrayOrTensor) -> ArrayOrTensor:
        return prediction != label


@dataclasses.dataclass(frozen=True)
class TargetClass(Goal):
    """Make the model predict a given class."""

    targeted = True

    def margins(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        own, others = split(logits, label)
        return own[:, None] - tf.reduce_max(others, axis=1, keepdims=True)

    def loss(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return log_odds(logits, label)

    def reached(self, prediction: ArrayOrTensor, label: ArrayOrTensor) -> ArrayOrTensor:
        return prediction == label


@dataclasses.dataclass(frozen=True)
class OtherLabelSet(Goal):
    """Make the model gain or lose any label. A sample's `label` is a row of 0 and 1."""

    targeted = False

    def margins(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return tf.where(label > 0, -logits, logits)

    def loss(self, logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return tf.reduce_logsumexp(self.margins(logits, label), axis=1)

    def always_counted(self, label: tf.Tensor, class_count: int) -> tf.Tensor:
        return tf.zeros_like(label, tf.bool)

    def loss_among(self, logits: tf.Tensor, counts: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return tf.reduce_logsumexp(tf.where(counts, self.margins(logits, label), -1e30), axis=1)

    def reached(self, prediction: ArrayOrTensor, label: ArrayOrTensor) -> ArrayOrTensor:
        return module_of(prediction).any(prediction != label, axis=1)


def goal_for(target: np.ndarray | None, multi_label: bool) -> Goal:
    """To evade a detector is to reach its benign class."""
    if multi_label:
        return OtherLabelSet()
    return AnyWrongClass() if target is None else TargetClass()


def pooled(logits: tf.Tensor, draws: int) -> tf.Tensor:
    """Logits of each sample's mean probabilities, over the `draws` that follow one another.

    They are softened first, so that a draw that is far from the boundary keeps a gradient.
    """
    each = tf.nn.log_softmax(tf.reshape(logits, (-1, draws, logits.shape[1])) / _SOFTENING)
    return _SOFTENING * tf.reduce_logsumexp(each, axis=1)


def split(logits: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The logit of `label`, and all logits with that one at minus infinity."""
    if len(label.shape) > 1:
        raise InputError("This attack aims at one class, but the model has several labels.")
    chosen = label[:, None] == tf.range(logits.shape[1])
    own = tf.reduce_sum(tf.where(chosen, logits, 0.0), axis=1)
    return own, tf.where(chosen, -math.inf, logits)


def log_odds(logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """log(p / (1 - p)) of `label`. It has cross-entropy's direction, and never underflows."""
    own, others = split(logits, label)
    return own - tf.reduce_logsumexp(others, axis=1)
