"""Auto-PGD, which sets its own step, and its form for tables with rules."""

import dataclasses
import math
from typing import ClassVar, Literal

import tensorflow as tf

from tfadv.attacks import parts
from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.ops.batch import choose, flatten
from tfadv.rules.repair import penalty
from tfadv.storage.schema import Norm
from tfadv.threat.goal import split


@dataclasses.dataclass(frozen=True, kw_only=True)
class APGD(Attack):
    """Auto-PGD (Croce and Hein 2020).

    With `z = project(delta + η · sign(∇ loss))`, each step is
    `delta ← project(delta + 0.75 · (z - delta) + 0.25 · (delta - previous))`. η starts at twice the
    budget. At checkpoints, if under 75% of the steps gained, it halves and `delta` goes back to the
    best point. Under L1 it steps along the gradient itself, and projects exactly onto the ball
    within the bounds (Croce and Hein 2021).

    Args:
        steps: The most gradients that a sample takes from each start.
        restarts: How many starts a sample gets until it is misclassified.
        loss: "ce" climbs the log-odds. "dlr" aims each start at the next likeliest class, by the
            difference-of-logits ratio, or by the plain difference below four classes.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=APGD(steps=10), threat=threat).success
    array([ True, False])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1")
    dynamic: ClassVar[tuple[str, ...]] = ("steps",)

    steps: int = 100
    restarts: int = 1
    loss: Literal["ce", "dlr"] = "ce"

    def check(self) -> None:
        super().check()
        self.require(self.loss in ("ce", "dlr"), "the loss ce or dlr")

    def start(self, task: Task) -> tf.Tensor:
        return parts.random_start(task)

    def init(self, task: Task) -> State:
        delta = task.region.project(self.start(task))
        zero = tf.zeros_like(task.region.budget)
        period = zero + self._share(0.22)
        state = dict.fromkeys(("delta", "previous", "best_delta"), delta)
        state |= dict.fromkeys(("value", "best", "best_before"), zero - math.inf)
        state |= {
            "best_gradient": task.zeros(),
            "rate": zero + 2,
            "gains": zero,
            "halved": zero == 0,
        }
        state |= {"period": period, "checkpoint": period}
        if self.loss == "dlr" and not task.targeted:
            _, others = split(task.logits(task.region.origin), task.label)
            rivals = tf.math.top_k(others, min(others.shape[1] - 1, 64)).indices
            state["rival"] = tf.gather(rivals, task.restart % rivals.shape[1], batch_dims=1)
        return state

    def objective(self, logits: tf.Tensor, state: State, task: Task) -> tf.Tensor:
        if self.loss == "ce":
            return task.loss(logits)
        if task.targeted:
            lead = task.margin(logits)
        else:
            lead = split(logits, state["rival"])[0] - split(logits, task.label)[0]
        if logits.shape[1] < 4:
            return lead
        ranks = tf.one_hot(tf.math.top_k(logits, 4).indices, logits.shape[1])
        top = tf.reduce_sum(ranks * logits[:, None], axis=2)
        spread = top[:, 0] - (top[:, 2] + top[:, 3]) / 2
        # Dividing by the spread twice over would underflow for tiny logits.
        size = tf.stop_gradient(tf.where(spread > 0, spread, 1.0))
        return (lead / size) / tf.where(spread > 0, spread / size, 1.0)

    def ascent(self, state: State, feedback: Feedback, task: Task) -> tf.Tensor:
        return feedback.gradient

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        value = feedback.objective
        better = feedback.objective > state["best"]
        delta = state["delta"]
        gradient = self.ascent(state, feedback, task)
        state = {
            **state,
            "value": value,
            "gains": state["gains"] + tf.cast(value > state["value"], tf.float32),
            "best": tf.where(better, value, state["best"]),
            "best_delta": choose(better, delta, state["best_delta"]),
            "best_gradient": choose(better, gradient, state["best_gradient"]),
        }
        state, back = self._checkpoint(state, tf.cast(feedback.step + 1, tf.float32))
        delta = choose(back, state["best_delta"], delta)
        gradient = choose(back, state["best_gradient"], gradient)

        stride = region.per_sample(state["rate"]) * region.eps
        aim = region.project(delta + stride * region.steepest(gradient))
        blended = region.project(delta + 0.75 * (aim - delta) + 0.25 * (delta - state["previous"]))
        moved = choose(feedback.step == 0, aim, blended)
        return {**state, "delta": moved, "previous": delta}, feedback.step + 1 >= self.steps

    def _checkpoint(self, state: State, taken: tf.Tensor) -> tuple[State, tf.Tensor]:
        """The state after any checkpoint, and which samples halve their step."""
        due = taken >= state["checkpoint"]
        stalled = ~state["halved"] & (state["best"] <= state["best_before"])
        back = due & ((state["gains"] < 0.75 * state["period"]) | stalled)
        period = tf.maximum(state["period"] - self._share(0.03), self._share(0.06))
        checked = {
            "rate": tf.where(back, state["rate"] / 2, state["rate"]),
            "halved": back,
            "best_before": state["best"],
            "gains": tf.zeros_like(period),
            "period": period,
            "checkpoint": taken + period,
        }
        return state | {
            name: tf.where(due, new, state[name]) for name, new in checked.items()
        }, back

    def _share(self, share: float) -> tf.Tensor:
        return tf.maximum(tf.floor(share * tf.cast(self.steps, tf.float32)), 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CAPGD(APGD):
    """Constrained APGD (Simonetto, Ghamizi and Cordy 2024), for a threat with rules.

    It is APGD along `∇ loss - mean|∇ loss| · ∇ penalty / max|∇ penalty|`, where the penalty sums
    the breaches of the relations. The first start is the sample itself, and later ones are random.
    Every point that the model sees is repaired first, as in all attacks under rules.

    >>> import tfadv
    >>> rules = tfadv.Rules(frozen=["a"], relations=["b <= 1"], columns=["a", "b"])
    >>> x = [[0.5, 0.0], [1.5, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 2, rules=rules)
    >>> tfadv.run(lambda x: x, x, attack=CAPGD(steps=10), threat=threat).success
    array([ True, False])
    """

    restarts: int = 2

    def start(self, task: Task) -> tf.Tensor:
        return choose(task.restart == 0, task.zeros(), parts.random_start(task))

    def ascent(self, state: State, feedback: Feedback, task: Task) -> tf.Tensor:
        region = task.region
        delta = state["delta"]
        if region.book is None or not region.book.relations:
            return feedback.gradient
        with tf.GradientTape() as tape:
            tape.watch(delta)
            breach = penalty(region.book, region.values(delta))
        push = region.movable(tape.gradient(breach, delta))
        push = region.relative(tf.where(tf.math.is_finite(push), push, 0.0))
        weight = tf.reduce_mean(abs(flatten(feedback.gradient)), axis=1)
        return feedback.gradient - region.per_sample(weight) * push
