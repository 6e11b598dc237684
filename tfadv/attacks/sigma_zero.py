"""σ-zero: the fewest changed values, through a smooth stand-in for their count."""

import dataclasses
import math
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.attacks.schedules import adam, cosine
from tfadv.storage.schema import Norm


@dataclasses.dataclass(frozen=True, kw_only=True)
class SigmaZero(Attack):
    """σ-zero (Cinà et al. 2025). Changes `d` are shares of each value's range.

    Adam, at a rate that falls from 1 to 0.1, descends `max(-margin, 0) + mean(d² / (d² + sigma))`.
    Changes under a threshold go back to 0. It starts at `threshold`, rises after a success and
    falls after a failure, by a hundredth of the rate.

    >>> import tfadv
    >>> x = [[0.6, 0.4, 0.0]]
    >>> logits = lambda x: x * [1.0, 0.2, 0.1] + [0.0, 0.1, 0.0]  # Only the first value can do it.
    >>> threat = tfadv.Threat("l0", bounds=(0, 1))
    >>> tfadv.run(logits, x, attack=SigmaZero(steps=100), threat=threat).distance
    array([1.])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("l0",)
    minimises: ClassVar[bool] = True
    dynamic: ClassVar[tuple[str, ...]] = ("steps",)

    steps: int = 1000
    sigma: float = 0.001
    threshold: float = 0.3

    def check(self) -> None:
        super().check()
        self.require(
            self.sigma > 0 and 0 <= self.threshold <= 1, "sigma > 0, a threshold in [0, 1]"
        )

    def init(self, task: Task) -> State:
        threshold = tf.zeros_like(task.region.budget) + self.threshold
        return {**dict.fromkeys(("delta", "mean", "square"), task.zeros()), "threshold": threshold}

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        return task.margin(logits)

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        span = task.region.span()
        d = tf.math.divide_no_nan(state["delta"], span)
        count = 2 * self.sigma * d / (d**2 + self.sigma) ** 2 / math.prod(region.shape)
        # The margin is measured in the largest logit, so that the model's scale does not matter.
        peak = tf.reduce_max(abs(feedback.logits), axis=1)
        pull = tf.where(feedback.fooled, 0.0, tf.math.divide_no_nan(_TYPICAL_LOGIT, peak))
        gradient = region.relative(count - region.per_sample(pull) * feedback.gradient * span)
        moments, direction = adam(
            state, gradient, region.per_sample(tf.cast(feedback.step + 1, "float32"))
        )
        rate = cosine(1, 0.1, feedback.step, self.steps)
        delta = region.clip((d - region.per_sample(rate) * direction) * span)
        threshold = state["threshold"] + tf.where(feedback.fooled, 0.01, -0.01) * rate
        threshold = tf.clip_by_value(threshold, 0, 1)
        delta = tf.where(abs(delta) < region.per_sample(threshold) * span, 0.0, delta)
        return {**moments, "delta": delta, "threshold": threshold}, feedback.step + 1 >= self.steps


_TYPICAL_LOGIT = 10.0
