"""The gradient search of `Auto`. Each sample brings its own settings, so one loop serves all."""

import dataclasses
import math
from typing import ClassVar

import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.attacks import parts
from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.attacks.schedules import cosine
from tfadv.ops.batch import choose, flatten, largest
from tfadv.storage.schema import Norm
from tfadv.threat.region import SUM_ERROR

ANY_RIVAL = -1

_MOMENTUM = 0.5
_LAST_STRIDE = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class Climb(Attack):
    """Projected ascent with momentum, whose step falls along a cosine.

    In the first half of the steps, the gradient passes each ReLU as if its corner were rounded, by
    less and less. So it sees the units that are off but within reach; the true gradient hides them.

    Args:
        seeks: Whether a sample may have no budget. Its radius then follows the linearised boundary,
            for the nearest example.
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")

    seeks: bool = False

    @property
    def minimises(self) -> bool:  # type: ignore[override]
        return self.seeks

    def init(self, task: Task) -> State:
        raise TypeError("Auto gives each sample its first state, from `resume`.")

    def resume(
        self,
        task: Task,
        delta: tf.Tensor,
        *,
        steps: ArrayLike,
        rival: ArrayLike = ANY_RIVAL,
        stride: ArrayLike = 2.0,
        softness: ArrayLike = 0.0,
    ) -> State:
        """The first state. Each setting is for all samples or for each.

        Args:
            task: The samples.
            delta: Where they start.
            steps: The most gradients to take.
            rival: The column of the goal's margins to climb, or `ANY_RIVAL`.
            stride: The first step, in radii.
            softness: The first width of a ReLU's corner, in mean sizes of its layer's inputs.
        """
        region = task.region
        zero = tf.zeros_like(region.budget)
        classes = tf.range(task.model.class_count)
        rival = (tf.cast(rival, tf.int32) + 0 * task.restart)[:, None]
        counts = (rival == ANY_RIVAL) | (classes == rival)
        always = task.goal.always_counted(task.label, task.model.class_count)
        margins = task.goal.margins(tf.zeros(counts.shape), task.label)
        state = {
            "delta": delta,
            "velocity": task.zeros(),
            "counts": counts | always,  # The classes in the objective.
            "steps": tf.cast(steps, tf.float32) + zero,
            "stride": tf.cast(stride, tf.float32) + zero,
            "softness": tf.cast(softness, tf.float32) + zero,
            "progress": zero,
            # For the caller: each margin's highest value, and at the last point the objective and
            # its gradient's largest size.
            "margins": tf.fill(margins.shape, -math.inf),
            "value": zero,
            "peak": zero,
        }
        if self.seeks:
            has_budget = region.budget < math.inf
            state["radius"] = tf.where(has_budget, region.budget, region.magnitude(delta))
        return state

    def softness(self, state: State) -> tf.Tensor:
        return state["softness"] * tf.nn.relu(1 - 2 * state["progress"])

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        """The log-odds at first, and in the end all but the margin."""
        sharpness = 1 + 30 * state["progress"] ** 3
        return (
            task.goal.loss_among(sharpness[:, None] * logits, state["counts"], task.label)
            / sharpness
        )

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        delta = state["delta"]
        margins = task.goal.margins(feedback.logits, task.label)
        gradient = feedback.gradient
        if region.norm == "l2":  # What pushes against a bound would take a share of the step.
            gradient = region.unblocked(gradient, delta)
        peak = tf.reduce_max(abs(flatten(gradient)), axis=1)
        weight = region.per_sample(1 / tf.maximum(peak, 1e-37))
        velocity = _MOMENTUM * state["velocity"] + weight * gradient

        radius = state.get("radius", region.budget)
        if region.norm == "l0":
            ends = region.clip(tf.sign(velocity) * region.span())
            moved = tf.where(largest(velocity * ends, radius), ends, 0.0)
        else:
            if self.seeks:
                sought = _to_boundary(state, feedback, task)
                radius = tf.where(region.budget < math.inf, radius, sought)
                delta *= region.per_sample(tf.math.divide_no_nan(radius, state["radius"]))
            stride = radius * cosine(state["stride"], _LAST_STRIDE, feedback.step, state["steps"])
            aim = delta + region.per_sample(stride) * region.steepest(velocity)
            inside = region.at_budget(radius * (1 - SUM_ERROR.get(region.norm, 0)))
            moved = inside.project(region.clip(aim) if region.norm == "l2" else aim)

        taken = tf.cast(feedback.step + 1, tf.float32)
        new = state | {
            "delta": choose(tf.math.is_nan(feedback.objective), delta / 2, moved),
            "velocity": velocity,
            "progress": taken / tf.maximum(state["steps"] - 1, 1),
            "margins": tf.where(margins > state["margins"], margins, state["margins"]),
            "value": feedback.objective,
            "peak": peak,
        }
        if self.seeks:
            new["radius"] = radius
        return new, taken >= state["steps"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeClimb(Climb):
    """The same search by itself, on the log-odds throughout. It is for a random channel."""

    dynamic: ClassVar[tuple[str, ...]] = ("steps",)

    steps: int = 30
    restarts: int = 1

    def init(self, task: Task) -> State:
        delta = task.region.project(parts.random_edge(task))
        return self.resume(task, delta, steps=self.steps, stride=1.0, softness=2.0)

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        return task.loss(logits)


def _to_boundary(state: State, feedback: Feedback, task: Task) -> tf.Tensor:
    """The radius just past the linearised boundary. A flat spot puts that absurdly far."""
    region = task.region
    was = state["radius"]
    gradient = region.unblocked(feedback.gradient, state["delta"])
    margin = task.margin(feedback.logits)
    change = (2 * feedback.noise - margin) / tf.maximum(region.slope(gradient), 1e-37)
    change = tf.where(tf.math.is_nan(change), -was, change)
    span = region.magnitude(region.span())
    change = tf.clip_by_value(change, -0.3 * was, tf.where(was > 0, was, span / 20))
    overshoot = cosine(1.02, 1.001, feedback.step, state["steps"])
    return tf.minimum((was + change) * overshoot, 1e3 * span)
