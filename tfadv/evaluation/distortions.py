"""Accuracy on images that are turned, moved or corrupted, with no perturbation."""

import dataclasses
import itertools

import numpy as np
import tensorflow as tf

from tfadv import images, metrics
from tfadv.engine.channels import black_and_white, for_images
from tfadv.engine.problem import Problem
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.evaluation.options import Options
from tfadv.ops.batch import in_batches
from tfadv.ops.spatial import Grid, rotate_and_shift
from tfadv.result import Flags, Index, Verdicts, mean, same
from tfadv.storage.checkpoints import Arrays
from tfadv.storage.schema import Json
from tfadv.utils.arrays import Floats

_ANGLES = 31
_SHIFTS = 5
_VALUES_AT_ONCE = 2**19


@dataclasses.dataclass(frozen=True)
class Distortions:
    """What to try on each image.

    Attributes:
        poses: The largest rotation and shift, of which each image gets its worst on a grid
            (Engstrom et al. 2019).
        corruptions: Whether to try `images.CORRUPTIONS`.
    """

    poses: images.Channel | None
    corruptions: bool

    @classmethod
    def of(cls, problem: Problem, options: Options) -> Distortions:
        poses = images.Channel(rotation=options.rotation, shift=options.shift)
        if options.corruptions:
            _ends(problem)
        if not poses.is_random:
            return cls(None, options.corruptions)
        return cls(for_images(poses, problem.threat, problem.data), options.corruptions)

    def arrays(self, runner: Runner, shard: Shard) -> Arrays:
        """For a shard whose clean predictions are known."""
        found: Arrays = {}
        if self.poses is not None:
            found["worst pose"] = _worst_poses(runner, shard, self.poses)
        if self.corruptions:
            found["corrupted"] = _corrupted(runner, shard)
        return found

    def summary(self, arrays: Arrays, clean: Verdicts) -> list[Json]:
        kept = {}
        if (poses := self.poses) is not None:
            parts = [f"rotation up to {poses.rotation:g}°"] * bool(poses.rotation)
            parts += [f"shift up to {poses.shift:g} pixels"] * bool(poses.shift)
            kept[f"the worst {' and '.join(parts)}"] = np.isnan(arrays["worst pose"][:, 0])
        if self.corruptions:
            names = (text.format(s) for text, _, strengths in images.CORRUPTIONS for s in strengths)
            kept |= zip(names, arrays["corrupted"].T, strict=True)
        return [
            {
                "name": name,
                "accuracy": mean(right, clean.weight),
                "accuracy_interval": metrics.interval(right, clean.weight),
            }
            for name, right in kept.items()
        ]


def _worst_poses(runner: Runner, shard: Shard, poses: images.Channel) -> Floats:
    """Each image's (degrees, down, right) that the model gets wrong; NaN where there is none."""
    grid = Grid(shard.x.shape[1:])
    fill = np.asarray(poses.fill or 0, np.float32)
    values = np.asarray(runner.problem.encoding.values(shard.x), np.float32)
    count = max(_VALUES_AT_ONCE // values[0].size, 1)

    def pose_each(x: tf.Tensor, pose: tf.Tensor) -> tf.Tensor:
        return grid.restore(rotate_and_shift(grid.arrange(x), pose[:, 0], pose[:, 1:], fill))

    specs = tf.TensorSpec((count, *grid.shape)), tf.TensorSpec((count, 3))
    posed = tf.function(pose_each, autograph=False).get_concrete_function(*specs)
    worst = np.full((len(shard), 3), np.nan)
    worst[~_is_right(runner, shard, np.arange(len(shard)), values)] = 0
    waiting = _pose_grid(poses)
    while len(waiting) and len(left := np.flatnonzero(np.isnan(worst[:, 0]))):
        now, waiting = np.split(waiting, [max(count // len(left), 1)])
        index = np.tile(left, len(now))
        each = np.repeat(now, len(left), axis=0)
        wrong = ~_is_right(runner, shard, index, in_batches(posed, count, values[index], each))
        worst[index[wrong][::-1]] = each[wrong][::-1]  # The first in order stays.
    return worst


def _pose_grid(poses: images.Channel) -> np.ndarray:
    """The farthest come first, since most images that fall at all fall there."""
    angles = np.unique(np.linspace(-poses.rotation, poses.rotation, _ANGLES))
    shifts = np.unique(np.linspace(-poses.shift, poses.shift, _SHIFTS))
    grid = np.asarray(list(itertools.product(angles, shifts, shifts)), np.float32)
    reach = np.sum((grid / np.maximum(grid.max(axis=0), 1e-30)) ** 2, axis=1)
    return grid[np.argsort(-reach, kind="stable")]


def _corrupted(runner: Runner, shard: Shard) -> Flags:
    """Whether each image (down) is classed rightly under each corruption (across)."""
    grid = Grid(shard.x.shape[1:])
    black, white = _ends(runner.problem)
    pixels = grid.arrange(runner.problem.encoding.values(shard.x)).numpy()
    pixels = (pixels - black) / (white - black)
    right = []
    for _, corrupt, strengths in images.CORRUPTIONS:
        for strength in strengths:
            generators = (np.random.default_rng([runner.seed, number]) for number in shard.index)
            changed = np.stack(list(map(corrupt, pixels, itertools.repeat(strength), generators)))
            values = grid.restore(black + changed.clip(0, 1) * (white - black)).numpy()
            right.append(_is_right(runner, shard, np.arange(len(shard)), values))
    return np.stack(right, axis=1)


def _is_right(runner: Runner, shard: Shard, index: Index, values: np.ndarray) -> Flags:
    """Of images with these values, as they would be saved."""
    assert shard.y is not None
    is_whole = shard.x.dtype.kind in "iu" or runner.problem.data.integer
    saved = (np.rint(values) if is_whole else values).astype(shard.x.dtype)
    return same(runner.predict(saved), shard.y[index])


def _ends(problem: Problem) -> tuple[Floats, Floats]:
    return black_and_white(problem.threat, problem.data, "A corruption")
