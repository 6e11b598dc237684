"""Operations along the long axes of a sample: an image's two, or a signal's one.

An axis of more than 4 values is long. The others are channels, such as colours or I and Q.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.utils.arrays import LONG_AXIS


@dataclasses.dataclass(frozen=True)
class Grid:
    """Views samples of any layout as (samples, *long axes, channels)."""

    shape: tuple[int, ...]

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size >= LONG_AXIS)

    @property
    def _order(self) -> list[int]:
        return [
            0,
            *sorted(range(1, len(self.shape) + 1), key=lambda i: self.shape[i - 1] < LONG_AXIS),
        ]

    def arrange(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(x, self._order), [x.shape[0], *self.sides, -1])

    def restore(self, x: tf.Tensor) -> tf.Tensor:
        moved = tf.reshape(x, [x.shape[0], *(self.shape[i - 1] for i in self._order[1:])])
        return tf.transpose(moved, np.argsort(self._order))

    def along(self, axis: int, values: tf.Tensor) -> tf.Tensor:
        """(samples, side) values, shaped to broadcast against (samples, *long axes)."""
        sizes = (size if i == axis else 1 for i, size in enumerate(self.sides))
        return tf.reshape(values, [-1, *sizes])

    def per_sample(self, numbers: tf.Tensor) -> tf.Tensor:
        """A number a sample, shaped to broadcast against arranged samples."""
        return tf.reshape(numbers, [-1] + [1] * (len(self.sides) + 1))

    def zeros(self, samples: tf.Tensor) -> tf.Tensor:
        """A whole 0 for each of `samples`, shaped to broadcast against (samples, *long axes)."""
        return tf.zeros([samples.shape[0]] + [1] * len(self.sides), tf.int32)


def warp(
    x: tf.Tensor, sources: Sequence[tf.Tensor], inside: tf.Tensor, fill: tf.Tensor
) -> tf.Tensor:
    """Read each point of an arranged `x` from `sources`, or as `fill` where not `inside`."""
    samples, *sides, channels = x.shape
    index = tf.reshape(tf.range(samples), [-1] + [1] * len(sides))
    for source, side in zip(sources, sides, strict=True):
        index = index * side + tf.clip_by_value(source, 0, side - 1)
    index = tf.broadcast_to(index, x.shape[:-1])

    @tf.custom_gradient
    def read(points: tf.Tensor) -> object:  # Gather's own gradient is sparse, of no fixed shape.
        return tf.gather(points, index), lambda g: tf.math.unsorted_segment_sum(
            g, index, samples * math.prod(sides)
        )

    return tf.where(inside[..., None], read(tf.reshape(x, [-1, channels])), fill)


def blur(x: tf.Tensor, taps: NDArray[np.float32]) -> tf.Tensor:
    """Filter an arranged `x` along each long axis with an odd number of `taps`, padding with 0."""
    for axis in range(1, len(x.shape) - 1):
        side = x.shape[axis]
        reach = len(taps) // 2
        padded = tf.pad(x, [(reach * (i == axis),) * 2 for i in range(len(x.shape))])
        before = (slice(None),) * axis
        x = tf.add_n([tap * padded[*before, i : i + side] for i, tap in enumerate(taps)])
    return x


def interpolation(old: int, new: int) -> NDArray[np.float32]:
    """The (old, new) matrix of a linear resize with half-pixel centres and no antialiasing."""
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.maximum(1 - abs(np.arange(old)[:, None] - centres), 0).astype(np.float32)


def resize(images: tf.Tensor, sides: tuple[int, int]) -> tf.Tensor:
    """A bilinear resize as two matrix products, since XLA has no fast gradient for its own."""
    if tuple(images.shape[1:3]) == sides:
        return images
    for order, new in zip(((0, 3, 2, 1), (0, 3, 1, 2)), sides, strict=True):
        images = tf.transpose(images, order)
        *rest, old = images.shape[1:]
        lines = tf.reshape(images, [-1, old]) @ interpolation(old, new)
        images = tf.reshape(lines, [-1, *rest, new])
    return tf.transpose(images, (0, 1, 3, 2))
