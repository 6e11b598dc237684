"""What counts as success: as a margin, as a loss and as a verdict."""

import abc
import dataclasses
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfadv.utils.arrays import ArrayOrTensor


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


def goal_for(target: np.ndarray | None) -> Goal:
    return AnyWrongClass() if target is None else TargetClass()


def split(logits: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The logit of `label`, and all logits with that one at minus infinity."""
    chosen = label[:, None] == tf.range(logits.shape[1])
    own = tf.reduce_sum(tf.where(chosen, logits, 0.0), axis=1)
    return own, tf.where(chosen, -math.inf, logits)


def log_odds(logits: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """log(p / (1 - p)) of `label`. It has cross-entropy's direction, and never underflows."""
    own, others = split(logits, label)
    return own - tf.reduce_logsumexp(others, axis=1)
