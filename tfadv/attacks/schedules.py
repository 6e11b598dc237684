"""Step rules that several attacks share."""

import math

import tensorflow as tf

from tfadv.attacks.base import State


def cosine(
    first: float | tf.Tensor, last: float, step: tf.Tensor, steps: int | tf.Tensor
) -> tf.Tensor:
    """Falls from `first` at step 0 to `last` at `steps`, along half a cosine."""
    angle = math.pi * tf.cast(step, tf.float32) / tf.cast(steps, tf.float32)
    return last + (first - last) * (1 + tf.cos(angle)) / 2


def adam(state: State, gradient: tf.Tensor, count: tf.Tensor) -> tuple[State, tf.Tensor]:
    """Adam's new `mean` and `square`, and its direction at step `count`, from 1."""
    mean = 0.9 * state["mean"] + 0.1 * gradient
    square = 0.999 * state["square"] + 0.001 * gradient**2
    unbiased = tf.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return {"mean": mean, "square": square}, unbiased * tf.math.divide_no_nan(mean, tf.sqrt(square))
