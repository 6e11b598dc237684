"""A sample's own random numbers: the same in any batch, and with or without XLA.

Each is a SplitMix64 hash of (seed, sample, restart, draw, element).
"""

import math
from collections.abc import Sequence

import tensorflow as tf

_GOLDEN = 0x9E3779B97F4A7C15


def mix(key: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Output number `count` of the SplitMix64 generator that starts at `key`."""
    z = key + (tf.cast(count, tf.uint64) + _u64(1)) * _u64(_GOLDEN)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = tf.bitwise.bitwise_xor(z, tf.bitwise.right_shift(z, _u64(shift))) * _u64(factor)
    return z


def keys_of(identity: tf.Tensor) -> tf.Tensor:
    """A key for each row of (seed, sample number, restart)."""
    seed, number, restart = tf.unstack(identity, axis=1)
    return mix(mix(mix(tf.cast(seed, tf.uint64), 0), number), restart)


def uniform(keys: tf.Tensor, shape: Sequence[int], draw: tf.Tensor | int = 0) -> tf.Tensor:
    """Numbers in (0, 1), of `shape` for each key."""
    bits = mix(mix(keys, draw)[:, None], tf.range(math.prod(shape)))
    top = tf.cast(tf.cast(tf.bitwise.right_shift(bits, _u64(41)), tf.int32), tf.float32)
    return tf.reshape((top + 0.5) / 2**23, [-1, *shape])


def normal(keys: tf.Tensor, shape: Sequence[int], draw: tf.Tensor | int = 0) -> tf.Tensor:
    """Standard normal numbers, by the Box-Muller transform."""
    radius, angle = tf.unstack(uniform(keys, (2, *shape), draw), axis=1)
    return tf.sqrt(-2 * tf.math.log(radius)) * tf.cos(2 * math.pi * angle)


def _u64(value: int) -> tf.Tensor:
    return tf.constant(value, tf.uint64)
