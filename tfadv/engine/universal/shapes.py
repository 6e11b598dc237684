"""How one point of a unit ball becomes each sample's perturbation, and the user's array."""

import abc
import dataclasses

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.attacks import Universal
from tfadv.data.dataset import Dataset
from tfadv.engine.channels import black_and_white, image_grid
from tfadv.engine.problem import Problem
from tfadv.engine.shard import Shard
from tfadv.errors import InputError
from tfadv.ops import random
from tfadv.ops.spatial import Grid, warp
from tfadv.threat.constraints import Constraints
from tfadv.threat.region import Region, RegionArrays
from tfadv.utils.arrays import Features, Floats

_PLACE = 2**41  # Sets a patch's place apart from the channel's draws.


@dataclasses.dataclass(frozen=True)
class Shared(abc.ABC):
    """A kind of shared perturbation. Its points have a leading axis of 1."""

    problem: Problem

    @property
    @abc.abstractmethod
    def ball(self) -> Region:
        """Where the point lies."""

    @property
    def periods(self) -> tuple[int | None, ...]:
        """Those of the patterns to try; None for one that need not repeat."""
        return (None,)

    @abc.abstractmethod
    def applied(self, point: tf.Tensor, region: Region, keys: tf.Tensor) -> tf.Tensor:
        """Each sample's perturbation, before it is made feasible."""

    @abc.abstractmethod
    def as_array(self, point: Features, shard: Shard, budget: Floats) -> np.ndarray:
        """In the samples' own units and layout, for a typical one of these."""

    @abc.abstractmethod
    def as_point(self, array: ArrayLike, shard: Shard) -> Features:
        """The reverse."""


class Additive(Shared):
    """It is added to each sample, at that sample's budget."""

    @property
    def ball(self) -> Region:
        threat = self.problem.threat
        arrays = RegionArrays(tf.zeros((1, *self.problem.model.probe.shape[1:])), tf.ones(1))
        return Region(threat.norm, arrays, self.problem.encoding, band=threat.band)

    @property
    def periods(self) -> tuple[int | None, ...]:
        """To a convolution, each period of a pattern is one more sample to fit it to."""
        usual = {"radio": (32,), "image": (8,)}.get(self.problem.data.kind or "", ())
        return None, *(period for period in usual if 2 * period <= max(self.ball.shape))

    def applied(self, point: tf.Tensor, region: Region, keys: tf.Tensor) -> tf.Tensor:
        return region.eps * point

    def as_array(self, point: Features, shard: Shard, budget: Floats) -> np.ndarray:
        size = np.sqrt(np.mean(budget**2)) * (1 - 1e-6)  # In dB, for the frames' mean power.
        change = np.asarray(size * self._scale(shard) * point[0], np.float32)
        return change[..., 0] + 1j * change[..., 1] if shard.x.dtype.kind == "c" else change

    def as_point(self, array: ArrayLike, shard: Shard) -> Features:
        change = _of_shape(array, shard.x.shape[1:])
        if shard.x.dtype.kind == "c":
            change = np.stack([change.real, change.imag], axis=-1)
        scale = self._scale(shard)
        point = np.asarray(change / np.where(scale > 0, scale, np.inf), np.float32)[None]
        point /= max(float(self.ball.magnitude(tf.constant(point))[0]), 1e-30)
        return point

    def _scale(self, shard: Shard) -> Floats:
        """0 for a value that no sample may change."""
        constraints = Constraints(shard.x, shard.threat, np.inf, self.problem.encoding)
        scale = np.median(np.broadcast_to(constraints.scale, constraints.values.shape), axis=0)
        arrays = constraints.arrays
        return scale if arrays.low is None else scale * np.any(arrays.low < arrays.high, axis=0)


@dataclasses.dataclass(frozen=True)
class Patch(Shared):
    """It replaces a square at a random place. -1 is black and 1 is white."""

    side: int

    @property
    def grid(self) -> Grid:
        return Grid(self.problem.model.probe.shape[1:])

    @property
    def ball(self) -> Region:
        origin = tf.zeros((1, self.side, self.side, self.grid.channels))
        return Region("linf", RegionArrays(origin, tf.ones(1)), self.problem.encoding)

    def applied(self, point: tf.Tensor, region: Region, keys: tf.Tensor) -> tf.Tensor:
        grid = self.grid
        places = random.uniform(random.mix(keys, _PLACE), (2, 1))
        sources = []
        inside = tf.constant(True)
        for axis, side in enumerate(grid.sides):
            at = tf.range(side) - tf.cast(places[:, axis] * (side - self.side + 1), tf.int32)
            sources.append(grid.along(axis, at))
            inside &= grid.along(axis, (at >= 0) & (at < self.side))
        padding = [(0, 0), *((0, side - self.side) for side in grid.sides), (0, 0)]
        canvas = tf.pad((point + 1) / 2, padding)
        canvas = tf.broadcast_to(canvas, (keys.shape[0], *canvas.shape[1:]))
        brightness = warp(canvas, sources, inside, 0.0)
        low = grid.arrange(region.arrays.low)
        high = grid.arrange(region.arrays.high)
        return grid.restore(tf.where(inside[..., None], low + brightness * (high - low), 0.0))

    def as_array(self, point: Features, shard: Shard, budget: Floats) -> np.ndarray:
        black, white = self._ends
        pixels = black + (point[0] + 1) / 2 * (white - black)
        is_whole = shard.x.dtype.kind in "iu" or self.problem.data.integer
        return (np.rint(pixels) if is_whole else pixels).astype(shard.x.dtype)

    def as_point(self, array: ArrayLike, shard: Shard) -> Features:
        black, white = self._ends
        pixels = _of_shape(array, self.ball.shape)
        return np.asarray(2 * (pixels - black) / (white - black) - 1, np.float32)[None]

    @property
    def _ends(self) -> tuple[Floats, Floats]:
        return black_and_white(self.problem.threat, self.problem.data, "A patch")


def shape_for(problem: Problem, attack: Universal) -> Shared:
    if problem.choices:
        raise InputError("A universal perturbation changes numbers; allow no column of categories.")
    if attack.patch is None:
        return Additive(problem)
    black_and_white(problem.threat, problem.data, "A patch")
    needed = patch_budget(problem.data, attack.patch)
    if np.min(problem.budgets.levels[0]) < needed:
        raise InputError(f"A patch of side {attack.patch} needs an L0 budget of {needed:,} values.")
    return Patch(problem, attack.patch)


def patch_budget(data: Dataset, side: int) -> int:
    """The values that a patch replaces."""
    grid = image_grid(data, "A patch")
    if side > min(grid.sides):
        raise InputError(
            f"A patch of side {side} is larger than the images, which are {grid.sides[0]} × "
            f"{grid.sides[1]}."
        )
    return side**2 * grid.channels


def _of_shape(array: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(array) != shape:
        raise InputError(f"Expected a perturbation of shape {shape}, received {np.shape(array)}.")
    return np.asarray(array)
