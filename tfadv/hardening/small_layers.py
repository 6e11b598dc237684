"""Small convolutions and poolings as operations that XLA trains quickly on a CPU.

The tuned copy of `tfadv.graph` has constant weights, so it cannot serve for training.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from tfadv.classifier.scaling import layers_of

_LARGEST_MATRIX = 2**18
_CONVOLUTIONS = keras.layers.Conv1D, keras.layers.Conv2D
_POOLINGS = keras.layers.MaxPooling1D, keras.layers.MaxPooling2D


@contextlib.contextmanager
def restated(model: keras.Model) -> Iterator[None]:
    """Meanwhile the model computes the same from the same variables, by other operations."""
    with contextlib.ExitStack() as undo:
        for layer in layers_of(model):
            if getattr(layer, "data_format", None) != "channels_last":
                continue
            if type(layer) in _CONVOLUTIONS and layer.groups == 1:
                undo.enter_context(_with_method(layer, "convolution_op", _as_one_product))
            elif type(layer) in _POOLINGS and tuple(layer.strides) == tuple(layer.pool_size):
                undo.enter_context(_with_method(layer, "call", _pooled))
        yield


@contextlib.contextmanager
def _with_method(layer: keras.Layer, name: str, method: Callable[..., tf.Tensor]) -> Iterator[None]:
    vars(layer)[name] = functools.partial(method, layer)
    try:
        yield
    finally:
        del vars(layer)[name]


def _as_one_product(layer: keras.Layer, x: tf.Tensor, kernel: keras.Variable) -> tf.Tensor:
    """A convolution of a small input is a matrix, whose cells are the kernel's taps or zero."""
    convolve = functools.partial(type(layer).convolution_op, layer)
    *sides, channels = x.shape[1:]
    *taps, _, filters = kernel.shape
    points = math.prod(sides)
    if points**2 * channels * filters > _LARGEST_MATRIX:
        return convolve(x, kernel)
    with tf.init_scope():  # Which tap joins each point of the input to each of the output.
        impulses = np.eye(points, dtype=np.float32).reshape(points, *sides, 1)
        each_tap = np.eye(math.prod(taps), dtype=np.float32).reshape(*taps, 1, -1)
        joins = np.asarray(convolve(impulses, each_tap))
    flat_joins = tf.constant(joins.reshape(points, -1, joins.shape[-1]), x.dtype)
    matrix = tf.einsum("pqt,tcf->pcqf", flat_joins, tf.reshape(kernel, (-1, channels, filters)))
    product = tf.reshape(x, (-1, points * channels)) @ tf.reshape(matrix, (points * channels, -1))
    return tf.reshape(product, (-1, *joins.shape[1:-1], filters))


def _pooled(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    """Max-pooling whose windows do not overlap, along one axis at a time."""
    x = inputs
    for axis, width in enumerate(layer.pool_size, 1):
        side = x.shape[axis]
        count = -(-side // width) if layer.padding == "same" else side // width
        extra = count * width - side
        if extra > 0:  # A repeated edge changes no maximum.
            first = _along(x, axis, slice(1))
            last = _along(x, axis, slice(-1, None))
            x = tf.concat([*[first] * (extra // 2), x, *[last] * (extra - extra // 2)], axis)
        x = _along(x, axis, slice(count * width))
        x = tf.reshape(x, (-1, *x.shape[1:axis], count, width, *x.shape[axis + 1 :]))
        x = functools.reduce(tf.maximum, tf.unstack(x, axis=axis + 1))
    return x


def _along(x: tf.Tensor, axis: int, part: slice) -> tf.Tensor:
    return x[(*[slice(None)] * axis, part)]
