"""Operations along the long axes of a sample: an image's two, or a signal's one.

An axis of more than 4 values is long. The others are channels, such as colours or I and Q.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from tfadv.utils.arrays import LONG_AXIS


@dataclasses.dataclass(frozen=True)
class Grid:
    """Views samples of any layout as (samples, *long axes, channels)."""

    shape: tuple[int, ...]

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(size for size in self.shape if size >= LONG_AXIS)

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // math.prod(self.sides)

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

    def by_channel(self, bound: ArrayLike) -> NDArray[np.float64]:
        """Each channel's mean of an array that broadcasts against samples."""
        each = np.broadcast_to(bound, np.broadcast_shapes(np.shape(bound), (1, *self.shape)))
        arranged = np.transpose(each, self._order).reshape(-1, self.channels)
        return np.asarray(arranged.mean(axis=0, dtype=float))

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


def rotate_and_shift(
    x: tf.Tensor, degrees: tf.Tensor, shifts: tf.Tensor, fill: np.ndarray
) -> tf.Tensor:
    """Turn each arranged image anticlockwise about its centre, and then move it (down, right).

    Points are read bilinearly, with `fill` outside the image.
    """
    sides = x.shape[1:3]
    middle = [(side - 1) / 2 for side in sides]
    angle = tf.reshape(degrees * (math.pi / 180), (-1, 1, 1))
    down = np.arange(sides[0], dtype=np.float32)[:, None] - middle[0] - shifts[:, 0, None, None]
    right = np.arange(sides[1], dtype=np.float32) - middle[1] - shifts[:, 1, None, None]
    row = middle[0] + tf.cos(angle) * down + tf.sin(angle) * right
    column = middle[1] - tf.sin(angle) * down + tf.cos(angle) * right
    corners = []
    for i, j in itertools.product((tf.floor(row), tf.floor(row) + 1), (0, 1)):
        j += tf.floor(column)
        inside = (i >= 0) & (i < sides[0]) & (j >= 0) & (j < sides[1])
        weight = (1 - abs(row - i)) * (1 - abs(column - j))
        sources = [tf.cast(i, tf.int32), tf.cast(j, tf.int32)]
        corners.append(weight[..., None] * warp(x, sources, inside, fill))
    return tf.add_n(corners)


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
