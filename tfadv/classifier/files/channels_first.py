"""Run a Keras 2 model's channels_first layers on a CPU where TensorFlow has no such kernels.

That is any without oneDNN, which TensorFlow leaves off where there is only AVX2.
"""

import re
from typing import Any

import tensorflow as tf

from tfadv.ops.batch import Function

_LAYERS = re.compile(r"(Separable|Depthwise)?Conv\dD(Transpose)?|(Max|Average)Pooling\dD")


def transpose_where_needed(model: Any) -> None:
    """Let each convolution and pooling work in channels_last, between two transposes."""
    layers = [
        layer
        for layer in model.submodules
        if _LAYERS.fullmatch(type(layer).__name__) and layer.data_format == "channels_first"
    ]
    if layers and not has_kernels():
        for layer in layers:
            layer.call = _transposed(layer)


def has_kernels() -> bool:
    try:
        tf.nn.max_pool2d(tf.zeros((1, 1, 2, 2)), 2, 2, "VALID", data_format="NCHW")
    except tf.errors.OpError:
        return False
    return True


def _transposed(layer: Any) -> Function:
    """A kernel is stored in the same way for both layouts."""
    batch, channels, *sides = layer.get_input_shape_at(0)
    twin = type(layer).from_config(layer.get_config() | {"data_format": "channels_last"})
    twin.build((batch, *sides, channels))
    twin.set_weights(layer.get_weights())
    last = len(sides) + 1

    def call(x: tf.Tensor) -> tf.Tensor:
        y = twin.call(tf.transpose(x, (0, *range(2, last + 1), 1)))
        return tf.transpose(y, (0, last, *range(1, last)))

    return call
