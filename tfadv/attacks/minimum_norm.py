"""Two attacks that shrink a radius while they succeed, and grow it while they fail.

Their authors' steps assume data in [0, 1]. Here the first radius is the sample's linearised
distance to the boundary, and the step follows the radius, so the data may have any scale.
"""

import dataclasses
import math
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.attacks.schedules import cosine
from tfadv.ops.batch import length
from tfadv.storage.schema import Norm


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Radial(Attack):
    minimises: ClassVar[bool] = True
    dynamic: ClassVar[tuple[str, ...]] = ("steps", "step_size")

    steps: int = 100
    gamma: float = 0.05
    step_size: float | None = None

    def check(self) -> None:
        super().check()
        self.require_step_size(self.step_size)
        self.require(0 < self.gamma < 1, "a gamma between 0 and 1")

    def init(self, task: Task) -> State:
        zero = tf.zeros_like(task.region.budget)
        return {"delta": task.zeros(), "radius": zero, "best": zero + math.inf}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDN(_Radial):
    """Decoupled direction and norm (Rony et al. 2019).

    Each step is `delta ← radius · unit(delta + step_size · unit(∇ loss))`. The radius is multiplied
    by 1 - `gamma` after a success, and by 1 + `gamma` after a failure.

    Args:
        steps: How many gradients a sample takes.
        gamma: The radius's rate of change.
        refine: For a tighter result, let that rate fall to 0.001, and in the second half climb
            the margin in place of the log-odds.
        step_size: The first step, which falls along a cosine to a hundredth of itself.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> result = tfadv.run(lambda x: x, x, attack=DDN(), threat=tfadv.Threat("l2"))
    >>> result.distance.round(1)
    array([0.1, 1.4])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("l2",)

    refine: bool = False

    def init(self, task: Task) -> State:
        return {**super().init(task), "late": tf.zeros_like(task.restart, tf.bool)}

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        return tf.where(state["late"], task.margin(logits), task.loss(logits))

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        delta = state["delta"]
        gradient = region.unblocked(feedback.gradient, delta)
        best = _best(state, feedback, task)
        gamma = cosine(self.gamma, 0.001 if self.refine else self.gamma, feedback.step, self.steps)
        radius = state["radius"] * tf.where(feedback.fooled, 1 - gamma, 1 + gamma)
        radius = tf.where(best < math.inf, radius, _outwards(state, feedback, gradient, task))
        first = radius if self.step_size is None else self.step_size + 0 * radius
        stride = first * cosine(1, 0.01, feedback.step, self.steps)
        direction = region.unit(delta + region.per_sample(stride) * region.unit(gradient))
        moved = region.clip(region.per_sample(radius) * direction)
        late = (2 * feedback.step >= self.steps) & self.refine
        new = {"delta": moved, "radius": radius, "best": best, "late": late}
        return new, feedback.step + 1 >= self.steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class FMN(_Radial):
    """The fast minimum-norm attack (Pintor et al. 2021), under any of the norms.

    Each step is `delta ← project(delta + step_size · unit(∇ margin))`, onto a ball that shrinks
    after a success and grows after a failure. That rate falls along a cosine from `gamma` to 0.001.

    Args:
        steps: How many gradients a sample takes.
        gamma: The radius's first rate of change.
        step_size: The first step's Euclidean length, which falls to a hundredth of itself.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> result = tfadv.run(lambda x: x, x, attack=FMN(), threat=tfadv.Threat("linf"))
    >>> result.distance.round(1)
    array([0.1, 1. ])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        return task.margin(logits)

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        delta = state["delta"]
        was = state["radius"]
        gradient = region.unblocked(feedback.gradient, delta)
        best = _best(state, feedback, task)
        change = was * cosine(self.gamma, 0.001, feedback.step, self.steps)
        if region.norm == "l0":
            change = tf.maximum(tf.floor(change), 1)
            start = was + tf.maximum(tf.floor(0.3 * was), 1)
        else:
            start = _outwards(state, feedback, gradient, task)
        radius = tf.where(feedback.fooled, tf.minimum(was - change, best), was + change)
        radius = tf.where(best < math.inf, radius, start)
        first = self._reach(radius, task) if self.step_size is None else self.step_size + 0 * radius
        stride = region.per_sample(first * cosine(1, 0.01, feedback.step, self.steps))
        moved = region.at_budget(radius).project(delta + stride * region.unit(gradient))
        return {"delta": moved, "radius": radius, "best": best}, feedback.step + 1 >= self.steps

    def _reach(self, radius: tf.Tensor, task: Task) -> tf.Tensor:
        """The first step's default length: about the farthest that the ball reaches."""
        region = task.region
        if region.norm in ("l2", "l1"):
            return radius
        span = region.span()
        return radius * length(tf.sign(span)) if region.norm == "linf" else length(span) / 4


def _best(state: State, feedback: Feedback, task: Task) -> tf.Tensor:
    magnitude = task.region.magnitude(state["delta"])
    return tf.where(feedback.fooled, tf.minimum(magnitude, state["best"]), state["best"])


def _outwards(state: State, feedback: Feedback, gradient: tf.Tensor, task: Task) -> tf.Tensor:
    """The radius for a sample that is not yet misclassified: on to the linearised boundary."""
    region = task.region
    was = state["radius"]
    slope = region.slope(gradient)
    short = tf.nn.relu(2 * feedback.noise - task.margin(feedback.logits))
    # A flat spot puts that boundary absurdly far, so the radius at most doubles.
    span = region.magnitude(region.span())
    gap = tf.minimum(tf.math.divide_no_nan(short, slope), tf.where(was > 0, was, span / 20))
    return tf.minimum(tf.maximum(was + gap, 1.05 * was), 1e3 * span)
