"""The Square attack: a random search that needs no gradient."""

import dataclasses
import math
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks.base import Attack, Feedback, State, Task
from tfadv.classifier.model import Access
from tfadv.ops import random
from tfadv.ops.batch import choose, flatten, largest
from tfadv.ops.spatial import Grid
from tfadv.storage.schema import Norm

_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # As shares of the steps.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Square(Attack):
    """Square (Andriushchenko et al. 2020): a random search that needs no gradient.

    Each query changes one window of `delta`, and `delta ← proposal` if the margin does not fall. A
    window is a square of an image, a stretch of a signal, or some columns of a table. Under L∞ each
    of its channels goes to ±eps. Under L2 and L1 it gets its share of the budget, and the whole is
    scaled back to the budget. Under L0 it takes the place of values that were changed before.

    Args:
        steps: The most queries that a sample makes.
        share: The first window's share of the sample. It halves nine times over the steps.
        restarts: How many searches a sample gets until it is misclassified.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]  # For this model, a sample is its own logits.
    >>> threat = tfadv.Threat("linf", 0.5)
    >>> tfadv.run(lambda x: x, x, attack=Square(steps=50), threat=threat).success
    array([ True, False])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2", "l1", "l0")
    needs: ClassVar[Access] = Access.SCORES
    dynamic: ClassVar[tuple[str, ...]] = ("steps", "share")

    steps: int = 5000
    share: float = 0.8
    restarts: int = 1

    def check(self) -> None:
        super().check()
        self.require(0 < self.share <= 1, "a share above 0 and at most 1")

    def init(self, task: Task) -> State:
        """Start from stripes: a random sign for each place on the last long axis, and channel."""
        grid = Grid(task.region.shape)
        region = task.region
        shape = grid.arrange(task.zeros()).shape[1:]
        stripes = _signs(task.keys, shape[-2:], 0)
        stripes = tf.reshape(stripes, [-1] + [1] * (len(shape) - 2) + list(shape[-2:]))
        signs = region.movable(grid.restore(stripes * tf.ones(shape)))
        if region.norm == "l0":
            signs *= self._some(task, task.keys, region.budget)
        return self._state(self._spend(signs, task), signs)

    def resume(self, task: Task, delta: tf.Tensor) -> State:
        """Start from a perturbation that another search has found."""
        region = task.region
        is_signs = region.norm in ("linf", "l0")
        return self._state(delta, tf.sign(delta) if is_signs else self._rescaled(delta, task))

    def _state(self, delta: tf.Tensor, pattern: tf.Tensor) -> State:
        best = tf.fill(delta.shape[:1], -math.inf)
        return {"delta": delta, "kept": pattern, "tried": pattern, "best": best}

    def _rescaled(self, pattern: tf.Tensor, task: Task) -> tf.Tensor:
        """With a mean square of 1."""
        return task.region.unit(pattern) * math.sqrt(math.prod(task.region.shape))

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        margin = task.margin(feedback.logits)
        keys = task.keys_at(feedback.step)
        # A tie moves on too, which is the only way across a flat stretch.
        accepted = margin >= state["best"]
        kept = choose(accepted, state["tried"], state["kept"])
        progress = tf.cast(feedback.step, tf.float32) / tf.cast(self.steps, tf.float32)
        halvings = tf.reduce_sum(tf.cast(progress[:, None] >= _HALVINGS, tf.float32), axis=1)
        tried = task.region.movable(self._propose(kept, self.share / 2**halvings, keys, task))
        new = {"delta": self._spend(tried, task), "kept": kept, "tried": tried}
        new["best"] = tf.where(accepted, margin, state["best"])
        return new, feedback.step + 1 >= self.steps

    def _propose(self, kept: tf.Tensor, share: tf.Tensor, keys: tf.Tensor, task: Task) -> tf.Tensor:
        region = task.region
        grid = Grid(task.region.shape)
        if region.norm == "l0":
            count = tf.maximum(tf.floor(share * region.budget), 1)
            fresh = self._some(task, keys, count) * _signs(keys, region.shape, 1)
            lots = random.uniform(keys, region.shape, 2) * abs(kept) + 2 * abs(fresh)
            return tf.where(largest(lots, region.budget), tf.where(fresh != 0, fresh, kept), 0.0)
        if len(region.shape) == 1 or not grid.sides:
            # A table's neighbouring columns are unrelated.
            window = self._some(task, keys, tf.maximum(share * math.prod(region.shape), 1)) > 0
            signs = _signs(keys, region.shape, 1)
        else:
            window, signs = self._square(grid, share, keys, task)
        if region.norm in ("l2", "l1"):  # Add a step of about the usual size.
            moved = kept + tf.where(window, signs, 0.0) * region.per_sample(
                2 * random.uniform(keys, (), 3)
            )
            return self._rescaled(moved, task)
        same = tf.reduce_all(flatten(~window | (signs == kept)), axis=1)
        return tf.where(window, choose(same, -signs, signs), kept)

    def _square(
        self, grid: Grid, share: tf.Tensor, keys: tf.Tensor, task: Task
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A window at a random place, and a random sign for each channel."""
        ones = grid.arrange(tf.ones_like(task.zeros()))
        inside = tf.constant(True)
        places = tf.unstack(random.uniform(keys, (len(grid.sides), 1)), axis=1)
        for axis, (side, place) in enumerate(zip(grid.sides, places, strict=True)):
            width = tf.maximum(tf.round(share[:, None] ** (1 / len(grid.sides)) * side), 1)
            at = tf.range(float(side)) - tf.floor(place * (side - width + 1))
            inside &= grid.along(axis, (at >= 0) & (at < width))
        signs = _signs(keys, (1,) * len(grid.sides) + (ones.shape[-1],), 1)
        return grid.restore(inside[..., None] & (ones > 0)), grid.restore(signs * ones)

    def _some(self, task: Task, keys: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """1 for `count` of the values that may change, drawn at random."""
        lots = task.region.movable(random.uniform(keys, task.region.shape, 4))
        return tf.cast(largest(lots, count), tf.float32)

    def _spend(self, pattern: tf.Tensor, task: Task) -> tf.Tensor:
        """The perturbation that spends the whole budget on a pattern."""
        region = task.region
        if region.norm == "l0":
            return region.clip(pattern * region.span())
        return region.project(region.eps * region.steepest(pattern))


def _signs(keys: tf.Tensor, shape: tuple[int, ...], draw: int) -> tf.Tensor:
    return tf.sign(random.uniform(keys, shape, draw) - 0.5)
