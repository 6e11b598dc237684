"""DeepFool: walk to the nearest boundary of the linearised model."""

import dataclasses
import math
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.ops.batch import choose


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeepFool(Attack):
    """DeepFool (Moosavi-Dezfooli, Fawzi and Frossard 2016), under L2 or L∞.

    With `f` a rival's logit less the true one, each step moves `|f| / ‖∇f‖` towards the rival for
    which that is least. In a targeted run the target is the only rival.

    Args:
        steps: The most steps that a sample takes.
        candidates: How many of each sample's highest classes count, its own among them.
        overshoot: The share by which the sum of the steps is lengthened, to cross the boundary.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> result = tfadv.run(lambda x: x, x, attack=DeepFool(), threat=tfadv.Threat("linf"))
    >>> result.distance.round(1)
    array([0.1, 1. ])
    """

    minimises: ClassVar[bool] = True
    looks_ahead: ClassVar[bool] = True
    dynamic: ClassVar[tuple[str, ...]] = ("steps",)

    steps: int = 50
    candidates: int = 10
    overshoot: float = 0.02

    def check(self) -> None:
        super().check()
        self.require(self.candidates >= 2 and self.overshoot >= 0, "candidates ≥ 2, overshoot ≥ 0")

    def init(self, task: Task) -> State:
        if task.targeted:
            return {"delta": task.zeros()}
        others = task.goal.margins(task.logits(task.region.origin), task.label)
        count = min(self.candidates - 1, others.shape[1] - (not task.model.multi_label))
        return {"delta": task.zeros(), "rivals": tf.math.top_k(others, count).indices}

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        if task.targeted:
            return task.margin(logits)[:, None]
        leads = tf.maximum(task.goal.margins(logits, task.label), -1e30)
        return tf.reduce_sum(tf.one_hot(state["rivals"], logits.shape[1]) * leads[:, None], axis=2)

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        delta = state["delta"]
        nearest = tf.fill(feedback.step.shape, math.inf)
        step = task.zeros()
        leads, gradients = (
            tf.unstack(each, axis=1) for each in (feedback.objective, feedback.gradient)
        )
        for lead, gradient in zip(leads, gradients, strict=True):
            direction = region.steepest(region.unblocked(gradient, delta))
            distance = tf.nn.relu(2 * feedback.noise - lead) / region.dot(gradient, direction)
            step = choose(distance < nearest, region.per_sample(distance) * direction, step)
            nearest = tf.where(distance < nearest, distance, nearest)
        moved = region.clip(delta + (1 + self.overshoot) * step)
        done = (feedback.step + 1 >= self.steps) | tf.math.is_inf(nearest)
        return {**state, "delta": moved}, done
