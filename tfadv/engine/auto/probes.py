"""Measure how a model behaves around each sample, and test its gradient against that."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.attacks.base import State, Task
from tfadv.engine.auto.trials import Ends, ModelAt, Trials
from tfadv.result import Flags, Index, Sign
from tfadv.utils.arrays import Features, Floats

Place = Callable[[Task, slice], tf.Tensor]

_PROBES = 6
_SMALL_STEPS = 2  # Taken from that many of the probes.
_SMALL = 0.01  # Of the budget.
_CLEAR = 10  # A change is clear of the search's noise at this many times it.
_WALK = 16  # The steps along a line on which the gradient is tested.
_TURNS = 3  # A margin that turns more often on one line is a ripple.
_FEW_CORNERS = 8  # In a small step. A ripple's slope changes throughout.


@dataclasses.dataclass(frozen=True)
class Probes:
    """What a few queries show about each sample.

    Attributes:
        gaps: How far each margin is below zero at the clean sample.
        steepness: The RMS change of each margin, when the budget is spent in a random direction.
        promise: The gain from the whole budget, by the gradient at the clean sample.
        aim: The perturbation that would gain it.
        noise: The search's noise in a margin.
        signs: Why the gradient is not to be trusted.
    """

    gaps: Features
    steepness: Features
    promise: Features
    aim: Features
    noise: Features
    signs: np.ndarray

    def overpromised(self, gain: Floats) -> Flags:
        """Whether a search gained far less than the gradient promised, as under a ripple."""
        return (self.promise > _CLEAR * self.noise) & (gain < 0.1 * self.promise)

    def within_reach(self, width: int) -> Flags:
        """False where all the values' effects together would stay far from the boundary."""
        is_flat = self.steepness.max(axis=1) <= self.noise
        return is_flat | np.any(3 * np.sqrt(width) * self.steepness >= self.gaps, axis=1)


def probe(
    trials: Trials, model_at: ModelAt, index: Index, budget: Floats, small_steps: bool
) -> Probes:
    """Query each sample itself and some random points at its budget."""
    count = len(index)
    query = functools.partial(_query, trials, model_at, index, budget)
    which = np.tile(np.arange(count), 1 + _PROBES)
    number = np.repeat(np.arange(1 + _PROBES), count)

    def anywhere(task: Task, part: slice) -> tf.Tensor:
        region = task.region
        share = np.float32(np.where(number[part] > 0, 0.999, 0))  # Rounding must not take it out.
        return region.per_sample(share) * region.edge(trials.noise(task))

    ends = query(which, number, anywhere, np.where(number == 0, 2, _SMALL))

    # After one step, the velocity is the gradient over its largest size.
    steps = ends.state["delta"] - ends.best
    steps[:count] = trials.repaired(index, budget, steps[:count])
    aim = steps[:count].copy()
    steps *= ends.state["velocity"]
    promises = ends.state["peak"] * steps.reshape(len(which), -1).sum(axis=1)

    def each(array: np.ndarray) -> np.ndarray:
        return array.reshape(1 + _PROBES, count, *array.shape[1:])

    margins = each(ends.state["margins"])
    clean = margins[0]
    noise = each(ends.noise).max(axis=0)
    steepness = _rms_change(margins[1:], clean)
    signs = np.zeros(count, int)
    signs |= each(ends.zero_gradient).all(axis=0) * Sign.ZERO_GRADIENT.value
    signs |= each(ends.saw_nan).any(axis=0) * Sign.NAN.value

    if small_steps:  # Along a true gradient, a small step gains what it promises.
        part = slice(count, count * (1 + _SMALL_STEPS))
        stepped = ends.state["delta"][part]
        after = query(which[part], 0, lambda _, some: stepped[some], 0).state["value"]
        gain = (after - ends.state["value"][part]).reshape(-1, count).sum(axis=0)
        promise = promises[part].reshape(-1, count).sum(axis=0)
        is_off = abs(gain - promise) > 0.5 * abs(promise) + _CLEAR * noise
        # A step may have passed a corner. One that promised nothing did not move.
        if len(off := np.flatnonzero(is_off[which[part]] & (promises[part] != 0))):
            own = which[part][off]
            line = ends.best[part][off], stepped[off]
            is_true = only_bends(trials, model_at, index[own], budget[own], *line, _FEW_CORNERS)
            signs[own[~is_true]] |= Sign.MISLEADING.value

    # Values that never have a gradient should not matter.
    unseen = np.all(each(ends.state["velocity"]) == 0, axis=0)
    if trials.region.low is not None:
        unseen &= trials.region.low[index] < trials.region.high[index]
    (blind,) = np.nonzero(unseen.reshape(count, -1).any(axis=1) & (signs == 0))
    if len(blind):
        twice = np.tile(blind, 2)

        def only_unseen(task: Task, part: slice) -> tf.Tensor:
            return task.region.edge(trials.noise(task)) * np.float32(unseen[twice[part]])

        moved = query(twice, np.repeat([1, 2], len(blind)), only_unseen, 0).state["margins"]
        hidden = _rms_change(moved.reshape(2, len(blind), -1), clean[blind]).max(axis=1)
        matters = hidden > 0.02 * steepness[blind].max(axis=1) + _CLEAR * noise[blind]
        signs[blind] |= matters * Sign.HIDDEN_INPUTS.value

    return Probes(
        np.maximum(-clean, 1e-30), steepness, promises[:count], aim, noise, signs.astype(np.uint8)
    )


def only_bends(
    trials: Trials,
    model_at: ModelAt,
    index: Index,
    budget: Floats,
    first: Features,
    last: Features,
    most_bends: int = _WALK,
) -> Flags:
    """Whether the gradient is true from `first` to `last`, along a margin with few turns.

    A step may pass the corners of ReLUs, so even a true gradient may promise too much. The
    slope may change in `most_bends` of the walk's steps.
    """
    count = len(index)
    step = last - first
    which = np.tile(np.arange(count), _WALK + 1)
    shares = np.repeat(np.linspace(0, 0.999, _WALK + 1, dtype=np.float32), count)

    def on_the_line(task: Task, part: slice) -> tf.Tensor:
        return task.region.per_sample(shares[part]) * step[which[part]] + first[which[part]]

    ends = _query(trials, model_at, index, budget, which, 0, on_the_line, 0)
    along = (ends.state["velocity"] * step[which]).reshape(len(which), -1).sum(axis=1)
    slopes = (ends.state["peak"] * along).reshape(-1, count) / _WALK
    changes = np.diff(ends.state["value"].reshape(-1, count), axis=0)
    # With at most one corner in a step, its change lies between those that its two ends predict.
    least = np.minimum(slopes[:-1], slopes[1:])
    most = np.maximum(slopes[:-1], slopes[1:])
    error = abs(changes - changes.clip(least, most)).sum(axis=0)
    is_true = error < 0.1 * abs(changes).sum(axis=0)
    turns = np.sum(np.diff(np.sign(slopes), axis=0) != 0, axis=0)
    bends = np.sum(most - least > 0.01 * abs(slopes).mean(axis=0), axis=0)
    return np.asarray(is_true & (turns <= _TURNS) & (bends <= most_bends) & slopes.all(axis=0))


def _query(
    trials: Trials,
    model_at: ModelAt,
    index: Index,
    budget: Floats,
    which: Index,
    draw: Index | int,
    place: Place,
    stride: ArrayLike,
) -> Ends:
    """One gradient and one step at a `place`, for each entry of `which`."""

    def start(task: Task, part: slice) -> State:
        delta = task.region.project(place(task, part))
        return trials.climb.resume(
            task, delta, steps=1, stride=np.broadcast_to(stride, len(which))[part]
        )

    return trials.run(
        trials.climb, model_at, index[which], budget[which], draw, start, steps=1, rounded=False
    )


def _rms_change(margins: Features, clean: Features) -> Features:
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(np.float64(margins) - clean, posinf=0, neginf=0)
    return np.sqrt(np.mean(changes**2, axis=0)).astype(np.float32)
