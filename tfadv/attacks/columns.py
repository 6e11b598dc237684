"""A search by columns, for `Auto`. It needs no gradient."""

import dataclasses
import math
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.classifier.model import Access
from tfadv.ops import random
from tfadv.ops.batch import choose, flatten
from tfadv.storage.schema import Norm


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns(Attack):
    """Try each value in turn at either end of its range, and keep each change that gains.

    It ends after a pass with no gain. Under L∞, one pass solves any model whose margin is a sum of
    a rising or falling function of each value.

    Args:
        steps: The most queries that a sample makes.
        wanders: In place of that order, give about two random values a random level with each
            query, and accept a tie. That is for a margin that moves in jumps, whose best cell may
            lie anywhere in the budget.
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")
    needs: ClassVar[Access] = Access.SCORES
    dynamic: ClassVar[tuple[str, ...]] = ("steps",)

    steps: int = 5000
    wanders: bool = False

    def init(self, task: Task) -> State:
        return self.resume(task, task.zeros())

    def resume(self, task: Task, delta: tf.Tensor) -> State:
        """Start from a perturbation that another search has found."""
        best = tf.fill(delta.shape[:1], -math.inf)
        return {"delta": delta, "kept": delta, "best": best, "gained": tf.zeros_like(task.restart)}

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        step = feedback.step
        margin = task.margin(feedback.logits)
        gains = margin >= state["best"] if self.wanders else margin > state["best"]
        kept = choose(gains, state["delta"], state["kept"])
        gained = tf.where(gains, step, state["gained"])

        is_free = flatten(region.movable(tf.ones_like(kept))) > 0
        places = tf.cumsum(tf.cast(is_free, tf.int32), axis=1)
        count = tf.maximum(places[:, -1], 1)
        chosen = tf.reshape(is_free & (places == (step // 2 % count + 1)[:, None]), kept.shape)
        way = region.per_sample(tf.cast(1 - 2 * (step % 2), tf.float32))
        if self.wanders:
            lots, levels = tf.unstack(
                random.uniform(task.keys_at(step), (2, *region.shape)), axis=1
            )
            chosen = lots < region.per_sample(2 / tf.cast(count, tf.float32))
            way = tf.clip_by_value(4 * levels - 2, -1, 1)
        end = region.span() if region.norm == "l0" else region.eps
        new = {
            "delta": region.project(tf.where(chosen, way * end, kept)),
            "kept": kept,
            "best": tf.where(gains, margin, state["best"]),
            "gained": gained,
        }
        return new, (step + 1 >= self.steps) | ((step - gained >= 2 * count) & (not self.wanders))
