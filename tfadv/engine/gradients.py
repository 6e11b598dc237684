"""The gradients that an attack is given."""

import tensorflow as tf

from tfadv.errors import MASKED, NoGradient, summary
from tfadv.threat.region import Region


def gradients(tape: tf.GradientTape, objective: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    """Each sample's gradient; for k objectives, k backward passes of one forward pass."""

    def backward(weights: tf.Tensor) -> tf.Tensor:
        try:
            gradient = tape.gradient(objective, delta, tf.broadcast_to(weights, objective.shape))
        except LookupError as error:  # An operation for which TensorFlow defines no gradient.
            message = f"Gradients are masked, as the model has none: {summary(error)}."
            raise NoGradient(message) from error
        if gradient is None:
            raise NoGradient(MASKED)
        return tf.ensure_shape(tf.convert_to_tensor(gradient), delta.shape)

    if len(objective.shape) == 1:
        return backward(tf.constant(1.0))
    if objective.shape[1] == 1:
        return backward(tf.constant(1.0))[:, None]
    each = tf.map_fn(backward, tf.eye(objective.shape[1]), parallel_iterations=1)
    return tf.transpose(each, [1, 0, *range(2, len(each.shape))])


def usable(gradient: tf.Tensor, delta: tf.Tensor, region: Region) -> tf.Tensor:
    """One or k gradients a sample, with 0 where they are NaN or the value may not change."""
    if len(gradient.shape) > len(region.shape) + 1:
        each = tf.unstack(gradient, axis=1)
        return tf.stack([usable(one, delta, region) for one in each], axis=1)
    gradient = region.movable(tf.where(tf.math.is_nan(gradient), 0.0, gradient))
    gradient = region.in_band(gradient)
    return region.along_relations(gradient, delta)
