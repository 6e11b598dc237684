"""RayS, which needs only labels."""

import dataclasses
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Feedback, State, Task
from tfadv.attacks.label_only import LabelOnly, reach
from tfadv.ops import random
from tfadv.ops.batch import choose, flatten
from tfadv.ops.spatial import Grid
from tfadv.storage.schema import Norm

_FEW_VALUES = 256
_SHARE = 0.1  # Of a block's share of the radius: the least gain that counts.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RayS(LabelOnly):
    """Search the corners of the L∞ ball for the nearest boundary (Chen and Gu 2020).

    A direction of signs is cut into 1, 2, 4, … blocks. Each block in turn is flipped, and the flip
    stays if the model is fooled at a smaller radius than the best so far; a line search then finds
    the new radius. A sample of few values also gets random flips, once every block has been tried.

    Args:
        queries: The most that a sample makes. With a budget, it stops at its first example within.

    >>> import tfadv
    >>> x = [[0.2, 0.0], [2.0, 0.0]]
    >>> labels = lambda x: x.argmax(axis=1)
    >>> tfadv.run(labels, x, attack=RayS(), threat=tfadv.Threat("linf")).distance.round(2)
    array([0.1, 1. ])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("linf",)

    def init(self, task: Task) -> State:
        region = task.region
        ones = region.movable(tf.ones_like(task.zeros()))
        lots = tf.sign(random.uniform(task.keys, region.shape) - 0.5)
        sign = choose(task.restart > 0, lots * ones, ones)
        zero = tf.zeros_like(region.budget)
        turn = tf.zeros_like(task.restart)
        probe = reach(task, turn)
        return {
            "delta": region.clip(region.per_sample(probe) * sign),
            "sign": sign,
            "tried": sign,
            "place": _places(ones),
            "count": tf.maximum(tf.reduce_sum(flatten(ones), axis=1), 1),
            "reach": probe,
            "radius": zero + math.inf,
            "probe": probe,
            "miss": zero,  # The largest radius along `sign` that is known to fail.
            "stride": zero,
            "refines": zero > 0,
            "blocks": zero + 1,
            "block": zero,
            "passes": zero,
        }

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        hit = feedback.fooled
        radius = tf.where(hit, state["probe"], state["radius"])
        is_lost = tf.math.is_inf(radius)
        sign = choose(hit | is_lost, state["tried"], state["sign"])

        # The line search takes growing strides inwards until one fails, and then halves.
        tolerance = tf.clip_by_value(_SHARE / state["blocks"], 1e-5, 0.02) / (1 + state["passes"])
        miss = tf.where(state["refines"], tf.where(hit, state["miss"], state["probe"]), 0.0)
        stride = tf.where(state["refines"], tf.minimum(3 * state["stride"], 0.5), 2 * tolerance)
        refines = (hit | state["refines"]) & (radius - miss > 2.5 * tolerance * radius)
        inner = tf.where(miss > 0, (miss + radius) / 2, radius * (1 - stride))

        turns = self._next_block(state, ~refines)
        tried = tf.where(
            self._flipped(state, feedback, task) & region.per_sample(~refines), -sign, sign
        )
        far = state["reach"] * 2 ** tf.cast((feedback.step + 1) % 8, tf.float32)
        probe = tf.where(refines, inner, tf.where(is_lost, far, radius * (1 - tolerance)))
        new = {
            "delta": region.clip(region.per_sample(probe) * tried),
            "sign": sign,
            "tried": tried,
            "radius": radius,
            "probe": probe,
            "miss": miss,
            "stride": stride,
            "refines": refines,
        }
        return state | turns | new, feedback.step + 1 >= self.queries

    def _flipped(self, state: State, feedback: Feedback, task: Task) -> tf.Tensor:
        region = task.region
        size = state["count"] / state["blocks"]
        start, end = (region.per_sample(size * (state["block"] + side)) for side in (0, 1))
        block = (state["place"] >= start) & (state["place"] < end)
        if math.prod(region.shape) > _FEW_VALUES:
            return block
        keys = task.keys_at(feedback.step)
        share = (1 / state["count"]) ** random.uniform(keys, (), 1) / 2 + 1 / state["count"]
        lots = random.uniform(keys, region.shape) < region.per_sample(share)
        return choose(state["passes"] % 3 > 0, lots, block)

    def _next_block(self, state: State, moves: tf.Tensor) -> State:
        block = state["block"] + tf.cast(moves, tf.float32)
        ends_stage = block >= state["blocks"]
        ends_pass = ends_stage & (state["blocks"] >= state["count"])
        finer = tf.where(ends_pass, 2.0, tf.minimum(2 * state["blocks"], state["count"]))
        return {
            "block": tf.where(ends_stage, 0.0, block),
            "blocks": tf.where(ends_stage, finer, state["blocks"]),
            "passes": state["passes"] + tf.cast(ends_pass, tf.float32),
        }


def _places(ones: tf.Tensor) -> tf.Tensor:
    """Each value's rank among those that may change: channel by channel, neighbours together."""
    shape = tuple(ones.shape[1:])
    grid = Grid(shape)
    numbers = np.arange(math.prod(shape)).reshape(1, *shape)
    with tf.init_scope():
        arranged = grid.arrange(tf.constant(numbers)).numpy()[0]
    # Interleaving the bits of the coordinates makes each block a compact patch.
    key = np.zeros(arranged.shape, np.int64)
    *coordinates, channel = np.indices(arranged.shape)
    for bit in range(19, -1, -1) if len(coordinates) > 1 else ():
        for coordinate, side in zip(coordinates[:3], grid.sides, strict=False):
            key = 2 * key + ((coordinate << 20) // side >> bit & 1)
    order = arranged.ravel()[np.lexsort((key.ravel(), channel.ravel()))]
    ranks = tf.cumsum(tf.gather(flatten(ones), order, axis=1), axis=1) - 0.5
    return tf.reshape(tf.gather(ranks, np.argsort(order), axis=1), ones.shape)
