"""Carlini and Wagner's L2 attack. Each sample searches for its own constant."""

import dataclasses
import math
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.attacks.schedules import adam
from tfadv.ops.batch import choose
from tfadv.storage.schema import Norm

_PACE = 0.1  # The share of the expected distance that Adam's first step covers.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CarliniWagner(Attack):
    """Minimise `‖delta‖² + c · max(confidence - margin, 0)` with Adam (Carlini and Wagner 2017).

    Each round has a new c, found by bisection, and ends early when a tenth of its steps (at least
    10) brings no gain. By default the step and the first c come from the sample's linearised
    distance to the boundary, so the data may have any scale. The authors' settings for data in [0,
    1] are `steps=10_000, rounds=9, step_size=0.01, constant=1e-3, tanh=True, warm=False`.

    Args:
        steps: The most steps in a round.
        rounds: How many values of c to try. A sample with no success yet gets at least 9.
        confidence: κ, the margin in logits that an example must reach.
        step_size: Adam's rate.
        constant: The first c.
        tanh: Keep to two-sided bounds by a change of variables, and not by clipping.
        warm: Start a round where the last one ended, and not at the clean sample.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> result = tfadv.run(lambda x: x, x, attack=CarliniWagner(), threat=tfadv.Threat("l2"))
    >>> result.distance.round(1)
    array([0.1, 1.4])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("l2",)
    minimises: ClassVar[bool] = True
    dynamic: ClassVar[tuple[str, ...]] = ("steps", "step_size")

    steps: int = 50
    rounds: int = 4
    confidence: float = 0.0
    step_size: float | None = None
    constant: float | None = None
    tanh: bool = False
    warm: bool = True

    def check(self) -> None:
        super().check()
        self.require_step_size(self.step_size)
        self.require(self.rounds >= 1 and self.confidence >= 0, "rounds ≥ 1 and confidence ≥ 0")
        self.require(self.constant is None or self.constant > 0, "a constant above 0")

    def init(self, task: Task) -> State:
        zero = tf.zeros_like(task.region.budget)
        search = {"round": zero, "c": zero, "low": zero, "high": zero + math.inf}
        return {**search, "reach": zero, "best": zero + math.inf, **self._new_round(task)}

    def _new_round(self, task: Task) -> State:
        zero = tf.zeros_like(task.region.budget)
        arrays = dict.fromkeys(("delta", "w", "mean", "square"), task.zeros())
        return {**arrays, "t": zero, "checked": zero + math.inf, "won": zero > 0}

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        return task.margin(logits)

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        short = tf.nn.relu(self.confidence + 2 * feedback.noise - feedback.objective)
        magnitude = region.magnitude(state["delta"])
        state = {**state, **self._calibrated(state, feedback, short, task)}
        state["won"] |= feedback.fooled
        state["best"] = tf.where(
            feedback.fooled, tf.minimum(magnitude, state["best"]), state["best"]
        )

        pull = region.per_sample(state["c"] * tf.sign(short)) * feedback.gradient
        state |= self._adam(state, 2 * state["delta"] - pull, task)
        loss = magnitude**2 + state["c"] * short
        steps = tf.cast(self.steps, tf.float32)
        checking = state["t"] % tf.maximum(steps // 10, 10) == 0
        over = (state["t"] >= steps) | (checking & ~(loss < 0.9999 * state["checked"]))
        state["checked"] = tf.where(checking, loss, state["checked"])

        rounds = tf.where(tf.math.is_inf(state["best"]), max(float(self.rounds), 9.0), self.rounds)
        done = over & (state["round"] + 1 >= rounds)
        following = {**self._next_constant(state), **self._new_round(task)}
        if self.warm:
            del following["delta"], following["w"]
        state |= {k: choose(over & ~done, v, state[k]) for k, v in following.items()}
        return state, done

    def _calibrated(self, state: State, feedback: Feedback, short: tf.Tensor, task: Task) -> State:
        """At the first step: the linear model's distance, and twice the c that reaches it."""
        slope = task.region.dot(feedback.gradient, task.region.steepest(feedback.gradient))
        reach = tf.math.divide_no_nan(short, slope)
        c = self.constant or 4 * tf.math.divide_no_nan(reach, slope)
        first = feedback.step == 0
        return {
            "reach": tf.where(first, reach, state["reach"]),
            "c": tf.where(first, c, state["c"]),
        }

    def _next_constant(self, state: State) -> State:
        """Bisect c, or take ten times as much while no round has succeeded."""
        low = tf.where(state["won"], state["low"], state["c"])
        high = tf.where(state["won"], state["c"], state["high"])
        never = tf.math.is_inf(high)
        return {
            "round": state["round"] + 1,
            "low": low,
            "high": high,
            "c": tf.where(never, 10 * state["c"], (low + high) / 2),
            "reach": tf.where(never, 3 * state["reach"], state["best"] / 2),
        }

    def _adam(self, state: State, gradient: tf.Tensor, task: Task) -> State:
        region = task.region
        t = state["t"] + 1
        with tf.GradientTape() as tape:
            tape.watch(state["w"])
            delta = self._delta(state["w"], task)
        gradient = tape.gradient(delta, state["w"], gradient)
        moments, direction = adam(state, gradient, region.per_sample(t))
        rate = self.step_size
        if rate is None:
            rate = _PACE * state["reach"] / region.magnitude(region.movable(tf.ones_like(gradient)))
            rate = tf.where(tf.math.is_finite(rate), rate, 0.0)
        w = state["w"] - region.per_sample(rate) * direction
        w = w if self.tanh else region.clip(w)
        delta = region.clip(self._delta(w, task))
        return {**moments, "t": t, "w": w, "delta": delta}

    def _delta(self, w: tf.Tensor, task: Task) -> tf.Tensor:
        """The perturbation that the variable `w` stands for; 0 for 0."""
        low = task.region.arrays.low
        high = task.region.arrays.high
        if not self.tanh or low is None:
            return tf.identity(w)
        boxed = tf.math.is_finite(high - low) & (low < high)
        low = tf.where(boxed, low, -1.0)
        high = tf.where(boxed, high, 1.0)
        start = 0.999999 * (high + low) / (low - high)
        return tf.where(boxed, (high - low) / 2 * (tf.tanh(tf.atanh(start) + w) - start), w)
