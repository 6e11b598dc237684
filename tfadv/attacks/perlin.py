"""Perlin's gradient noise, in any number of dimensions."""

from collections.abc import Sequence

import tensorflow as tf

from tfadv.ops import random
from tfadv.ops.spatial import Grid


def fractal_noise(
    keys: tf.Tensor, sides: Sequence[int], cells: tf.Tensor, most: int, octaves: int = 4
) -> tf.Tensor:
    """Zero-mean noise of the shape `sides` for each key, with `cells` lattice cells an axis.

    Each further octave has twice the cells and half the amplitude. `most` bounds `cells`.
    """
    total = 0.0
    for octave in range(octaves):
        lattice = (most * 2**octave + 1,) * len(sides)
        slopes = tf.math.l2_normalize(random.normal(keys, (*lattice, len(sides)), octave), -1)
        total += gradient_noise(slopes, sides, cells * 2**octave) / 2**octave
    return total - tf.reduce_mean(total, range(1, len(sides) + 1), keepdims=True)


def gradient_noise(slopes: tf.Tensor, sides: Sequence[int], cells: tf.Tensor) -> tf.Tensor:
    """One octave: each lattice point's plane, faded into its neighbours' planes.

    `slopes` is (rows, *lattice, axes). The sum over a cell's corners is taken one axis at a time.
    """
    grid = Grid(tuple(sides))
    total = 0.0
    for tilted in range(len(sides)):
        field = slopes[..., tilted]
        for axis, side in enumerate(sides):
            at = (tf.range(float(side)) + 0.5) / side * tf.cast(cells, tf.float32)[:, None]
            blend = 0.0
            for corner in (tf.floor(at), tf.floor(at) + 1):
                t = 1 - abs(at - corner)
                weight = t**3 * (t * (6 * t - 15) + 10) * (at - corner if axis == tilted else 1.0)
                near = tf.gather(field, tf.cast(corner, tf.int32), axis=axis + 1, batch_dims=1)
                blend += grid.along(axis, weight) * near
            field = blend
        total += field
    return total
