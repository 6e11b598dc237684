"""The baseline that every attack must beat."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks import parts
from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.classifier.model import Access
from tfadv.storage.schema import Norm


@dataclasses.dataclass(frozen=True, kw_only=True)
class Noise(Attack):
    """Random noise at the full budget: the control of Goodfellow, Shlens and Szegedy (2015).

    With `n` standard normal, `delta = eps · sign(n)` under L∞ and `eps · n / ‖n‖` under L2 or L1.
    Under L0, `eps` values move by their whole range.

    Args:
        restarts: How many draws a sample gets until it is misclassified.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=Noise(restarts=20), threat=threat).success
    array([ True, False])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")
    needs: ClassVar[Access] = Access.LABELS

    restarts: int = 1

    def init(self, task: Task) -> State:
        return {"delta": task.region.project(parts.random_edge(task))}

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        return state, tf.ones_like(feedback.fooled)
