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
_COARSE = 4  # Smooth noise is drawn at every so many points.
_FINE = 0.7  # The most white noise that joins it.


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
        state = _with_answer(state, feedback.fooled, task)
        ends = _phase_ends(state, feedback.fooled)
        state = self._with_next_phase(_with_findings(state, ends, task), ends, feedback.step)
        state = _with_next_query(state, ends, feedback, task)
        return state, feedback.step + 1 >= self.queries

    def _with_next_phase(self, state: State, ends: tf.Tensor, step: tf.Tensor) -> State:
        was = state["phase"]
        phase = tf.where(ends, tf.where(was == _ARC, _NORMAL, was + 1), was)
        rounds = state["round"] + tf.cast(ends & (phase == _NORMAL), tf.float32)
        probes = tf.minimum(_FIRST_PROBES * tf.sqrt(rounds), 2 * state["count"] + 4)
        # The last round ends in time for its arc.
        remaining = tf.cast(self.queries - step, tf.float32) - _HALVINGS - 1
        probes = tf.where(remaining < 2 * probes + _HALVINGS, remaining, probes)
        halvings = _HALVINGS + 3.0 * tf.cast(phase == _LINE, tf.float32)
        return state | {
            "phase": phase,
            "round": rounds,
            "left": tf.where(ends, tf.where(phase == _NORMAL, probes, halvings), state["left"]),
            "low": tf.where(ends, 0.0, state["low"]),
            "high": tf.where(ends, 1.0, state["high"]),
            "radius": tf.where(phase == _FIND, math.inf, length(state["base"])),
        }


def _with_answer(state: State, fooled: tf.Tensor, task: Task) -> State:
    """A label halves the line or the arc, or is a vote on the normal."""
    middle = (state["low"] + state["high"]) / 2
    vote = tf.where(state["phase"] == _NORMAL, _vote(fooled), 0.0)
    return state | {
        "low": tf.where(fooled, middle, state["low"]),
        "high": tf.where(fooled, state["high"], middle),
        "normal": state["normal"] + task.region.per_sample(vote) * state["delta"],
        "left": state["left"] - 1,
    }


def _vote(fooled: tf.Tensor) -> tf.Tensor:
    return tf.where(fooled, 1.0, -1.0)


def _phase_ends(state: State, fooled: tf.Tensor) -> tf.Tensor:
    is_spent = tf.where(state["phase"] == _FIND, fooled, state["left"] <= 0)
    # A line that has found nothing nearer than its last halving goes on.
    goes_on = (state["phase"] == _LINE) & (state["high"] == 1) & (state["left"] > -16)
    return is_spent & ~goes_on


def _with_findings(state: State, ends: tf.Tensor, task: Task) -> State:
    """Probes end with a direction across the base, and any other phase with a new base."""
    region = task.region
    probed = state["phase"] == _NORMAL
    base = choose(ends & ~probed, _along(state, state["low"], task), state["base"])
    base = region.clip(choose(state["phase"] == _FIND, state["delta"], base))
    radius = length(base)
    normal = state["normal"]
    share = tf.math.divide_no_nan(region.dot(normal, base), radius**2)
    across = region.unblocked(normal - region.per_sample(share) * base, base)
    across *= region.per_sample(tf.math.divide_no_nan(radius, length(across)))
    normal = choose(ends, choose(probed, across, tf.zeros_like(normal)), normal)
    return state | {"base": base, "normal": normal}


def _with_next_query(state: State, ends: tf.Tensor, feedback: Feedback, task: Task) -> State:
    each = task.region.per_sample
    radius = length(state["base"])
    size = tf.maximum(_PROBE * radius, state["shortest"])
    nudge = 0.2 * tf.math.divide_no_nan(size, radius) / tf.sqrt(state["count"])
    shift = tf.where(ends, 0.0, state["shift"] - _vote(feedback.fooled) * nudge)
    fine = tf.minimum(tf.cast(feedback.step, tf.float32) / state["count"], 1)
    noise = _noise(task, task.keys_at(feedback.step), fine)
    far = each(state["reach"] * 2 ** tf.cast((feedback.step + 1) % 10, tf.float32)) * noise
    probe = each(1 + shift) * state["base"] + each(size) * noise
    middle = _along(state, (state["low"] + state["high"]) / 2, task)
    point = choose(state["phase"] == _FIND, far, choose(state["phase"] == _NORMAL, probe, middle))
    return state | {"delta": task.region.clip(point), "shift": shift}


def _along(state: State, share: tf.Tensor, task: Task) -> tf.Tensor:
    """The point so far along the line or the semicircle from the base to the sample."""
    each = task.region.per_sample
    angle = share * (math.pi / 2)
    is_arc = state["phase"] == _ARC
    own = tf.where(is_arc, tf.cos(angle) ** 2, 1 - share)
    other = tf.where(is_arc, tf.cos(angle) * tf.sin(angle), 0.0)
    return each(own) * state["base"] + each(other) * state["normal"]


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
