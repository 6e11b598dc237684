"""CGBA, which needs only labels."""

import dataclasses
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfadv.attacks.base import Feedback, State, Task
from tfadv.attacks.label_only import LabelOnly, reach
from tfadv.ops import random
from tfadv.ops.batch import choose, flatten, length
from tfadv.ops.spatial import Grid
from tfadv.storage.schema import Norm

_FIND, _LINE, _NORMAL, _ARC = range(4)  # What a sample's next query is for.
_HALVINGS = 7
_FIRST_PROBES = 30
_PROBE = 0.15  # A probe's length, as a share of the distance.
_COARSE = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class CGBA(LabelOnly):
    """Walk along the boundary under L2, by its geometry (Reza et al. 2023).

    At a boundary point, the labels of 30·√t probes in round t estimate the normal. The next point
    is where the boundary crosses the semicircle from this point to the sample, in the plane of the
    normal; every point of it is nearer. Probes of images and signals are smooth at first.

    Args:
        queries: The most that a sample makes. With a budget, it stops at its first example within.

    >>> import tfadv
    >>> x = [[3.0, 0.0], [6.0, 0.0]]
    >>> labels = lambda x: 3 * x[:, 0] < 4 * x[:, 1]
    >>> tfadv.run(labels, x, attack=CGBA(), threat=tfadv.Threat("l2")).distance.round(1)
    array([1.8, 3.6])
    """

    norms: ClassVar[tuple[Norm, ...]] = ("l2",)

    def init(self, task: Task) -> State:
        region = task.region
        zero = tf.zeros_like(region.budget)
        turn = tf.zeros_like(task.restart)
        count = tf.reduce_sum(flatten(region.movable(tf.ones_like(task.zeros()))), axis=1)
        first = reach(task, turn) * tf.sqrt(count) / 4
        # A probe must be long enough to move integer values at all.
        integers = region.arrays.integer if region.arrays.scale is None else None
        steps = (
            zero if integers is None else tf.reduce_sum(tf.cast(flatten(integers), tf.float32), 1)
        )
        return {
            "delta": region.clip(region.per_sample(first) * _noise(task, task.keys, zero)),
            "base": task.zeros(),
            "normal": task.zeros(),
            "count": tf.maximum(count, 1),
            "reach": first,
            "shortest": 0.3 * tf.sqrt(steps),
            "radius": zero + math.inf,
            "phase": turn + _FIND,
            "left": zero,  # The queries that the phase has left.
            "round": zero,
            "low": zero,  # How far along the line or the arc the model is known to be fooled.
            "high": zero + 1,
            "shift": zero,  # Keeps the probes' centre on the boundary, so that half of them fool.
        }

    def update(self, state: State, feedback: Feedback, task: Task) -> tuple[State, tf.Tensor]:
        region = task.region
        each = region.per_sample
        hit = feedback.fooled
        was = state["phase"]
        vote = tf.where(hit, 1.0, -1.0)
        middle = (state["low"] + state["high"]) / 2
        low = tf.where(hit, middle, state["low"])
        high = tf.where(hit, state["high"], middle)
        left = state["left"] - 1
        # A line that has found nothing nearer than its last halving goes on.
        ends = tf.where(was == _FIND, hit, left <= 0) & ~(
            (was == _LINE) & (high == 1) & (left > -16)
        )
        phase = tf.where(ends, tf.where(was == _ARC, _NORMAL, was + 1), was)

        normal = state["normal"] + each(tf.where(was == _NORMAL, vote, 0.0)) * state["delta"]
        reached = self._along(state["base"], state["normal"], was, low, task)
        base = choose(
            was == _FIND, state["delta"], choose(ends & (was != _NORMAL), reached, state["base"])
        )
        base = region.clip(base)
        radius = length(base)
        across = normal - each(tf.math.divide_no_nan(region.dot(normal, base), radius**2)) * base
        across = region.unblocked(across, base)
        across *= each(tf.math.divide_no_nan(radius, length(across)))
        normal = choose(
            phase == _NORMAL, choose(ends, 0 * normal, normal), choose(ends, across, normal)
        )

        rounds = state["round"] + tf.cast(ends & (phase == _NORMAL), tf.float32)
        probes = tf.minimum(_FIRST_PROBES * tf.sqrt(rounds), 2 * state["count"] + 4)
        # The last round ends in time for its arc.
        remaining = tf.cast(self.queries - feedback.step, tf.float32) - _HALVINGS - 1
        probes = tf.where(remaining < 2 * probes + _HALVINGS, remaining, probes)
        left = tf.where(
            ends,
            tf.where(
                phase == _NORMAL, probes, _HALVINGS + 3.0 * tf.cast(phase == _LINE, tf.float32)
            ),
            left,
        )
        low = tf.where(ends, 0.0, low)
        high = tf.where(ends, 1.0, high)

        size = tf.maximum(_PROBE * radius, state["shortest"])
        nudge = 0.2 * tf.math.divide_no_nan(size, radius) / tf.sqrt(state["count"])
        shift = tf.where(ends, 0.0, state["shift"] - vote * nudge)
        step = tf.cast(feedback.step, tf.float32)
        noise = _noise(task, task.keys_at(feedback.step), tf.minimum(step / state["count"], 1))
        far = state["reach"] * 2 ** tf.cast((feedback.step + 1) % 10, tf.float32)
        point = choose(
            phase == _FIND,
            each(far) * noise,
            choose(
                phase == _NORMAL,
                each(1 + shift) * base + each(size) * noise,
                self._along(base, normal, phase, (low + high) / 2, task),
            ),
        )
        new = {
            "delta": region.clip(point),
            "base": base,
            "normal": normal,
            "radius": tf.where(phase == _FIND, math.inf, radius),
            "phase": phase,
            "left": left,
            "round": rounds,
            "low": low,
            "high": high,
            "shift": shift,
        }
        return state | new, feedback.step + 1 >= self.queries

    def _along(
        self, base: tf.Tensor, across: tf.Tensor, phase: tf.Tensor, share: tf.Tensor, task: Task
    ) -> tf.Tensor:
        """The point so far along the line or the semicircle from `base` to the sample."""
        angle = share * (math.pi / 2)
        own = tf.where(phase == _ARC, tf.cos(angle) ** 2, 1 - share)
        other = tf.where(phase == _ARC, tf.cos(angle) * tf.sin(angle), 0.0)
        return task.region.per_sample(own) * base + task.region.per_sample(other) * across


def _noise(task: Task, keys: tf.Tensor, fine: tf.Tensor) -> tf.Tensor:
    """Of about length 1. Along long axes it is smooth, but for a share that is `fine`."""
    region = task.region
    grid = Grid(region.shape)
    noise = random.uniform(keys, region.shape) - 0.5
    if len(region.shape) > 1 and grid.sides:
        channels = math.prod(region.shape) // math.prod(grid.sides)
        factors = [
            max(min(_COARSE, side // 12), side // 56 if len(grid.sides) > 1 else 1, 1)
            for side in grid.sides
        ]
        sides = [-(-side // factor) + 1 for side, factor in zip(grid.sides, factors, strict=True)]
        smooth = random.uniform(keys, (*sides, channels), 1) - 0.5
        for axis, (side, factor) in enumerate(zip(grid.sides, factors, strict=True), 1):
            smooth = _stretched(smooth, axis, factor, side)
        noise = grid.restore(smooth) + region.per_sample(_FINE * fine) * noise
    noise = region.movable(noise)
    return tf.math.divide_no_nan(noise, region.per_sample(length(noise)))


_FINE = 0.7


def _stretched(x: tf.Tensor, axis: int, factor: int, side: int) -> tf.Tensor:
    """Linear interpolation along one axis."""
    lead = (slice(None),) * axis
    share = (np.arange(factor, dtype=np.float32) / factor).reshape(
        -1, *[1] * (len(x.shape) - axis - 1)
    )
    before, after = (
        tf.expand_dims(x[(*lead, part)], axis + 1) for part in (slice(-1), slice(1, None))
    )
    both = before + share * (after - before)
    return tf.reshape(both, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))[(*lead, slice(side))]
