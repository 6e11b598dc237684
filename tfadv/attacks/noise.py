"""The baseline that every attack must beat."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks import parts
from tfadv.attacks.base import Attack, Feedback, State, Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class Noise(Attack):
    """Random noise at the full budget: ±eps under L∞, and white Gaussian noise under L2.

    Under L0, `eps` values move by their whole range.

    Args:
        restarts: How many draws a sample gets until it is misclassified.
    """

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l0")

    restarts: int = 1

    def init(self, task: Task) -> State:
        return {"delta": task.region.project(parts.random_edge(task))}

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        return state, tf.ones_like(feedback.fooled)
