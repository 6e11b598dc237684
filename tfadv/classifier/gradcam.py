"""Grad-CAM (Selvaraju et al. 2017): where in its input a model looks for a class."""

import contextlib
import math
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from tfadv.classifier.files.keras_file import is_keras
from tfadv.classifier.model import Model
from tfadv.classifier.scaling import layers_of
from tfadv.classifier.traced import TracedModel
from tfadv.encoding import Encoding
from tfadv.errors import MASKED, InputError, listed
from tfadv.graph import kernels, program, rewrites, threads
from tfadv.graph.tuning import with_gradient
from tfadv.ops.spatial import interpolation

_NO_MAP = "Grad-CAM needs a convolution, and found none in the model."


def grad_cam(
    model: Model,
    encoding: Encoding,
    x: tf.Tensor,
    label: tf.Tensor,
    layer: str | None = None,
) -> tf.Tensor:
    """The map for each sample's `label`, stretched to the shape of `x`, with a maximum of 1.

    Where ReLU would give 0 the map is slightly negative, so that all points keep their rank. A
    map with nothing above 0 is shifted up to start at 0.
    """
    if not isinstance(model, TracedModel) or model.is_opaque:
        raise InputError("Grad-CAM needs a TensorFlow model.")
    with tf.GradientTape() as tape:
        tape.watch(x)
        logits, maps, channels = _feature_maps(model, x, layer)
    weights = tf.one_hot(label, model.class_count)
    if model.width == 1:  # Class 0 has the logit 0, so its evidence is that against class 1.
        weights = 2 * weights - 1
    gradient = tape.gradient(logits, maps, weights)
    if gradient is None:
        raise InputError("Gradients are masked: none reaches the layer that Grad-CAM reads.")
    maps, gradient = (
        keras.ops.moveaxis(tf.cast(t, tf.float32), channels, -1) for t in (maps, gradient)
    )
    space = list(range(1, len(maps.shape) - 1))
    total = tf.reduce_sum(maps * tf.reduce_mean(gradient, space, keepdims=True), axis=-1)
    low = tf.reduce_min(total, space, True)
    high = tf.reduce_max(total, space, True)
    shifted = tf.where(high > low, total - low, 1.0)
    heat = tf.where(high > 0, tf.nn.leaky_relu(total, 1e-6), shifted)

    # The gradient of moving values about carries the map back to the samples.
    with tf.GradientTape() as tape:
        tape.watch(x)
        laid_out = encoding.arranged(x)
    heat = tape.gradient(laid_out, x, _stretch(heat, tuple(laid_out.shape[1:])))
    return tf.math.divide_no_nan(heat, tf.reduce_max(heat, list(range(1, len(x.shape))), True))


def _feature_maps(
    model: TracedModel, x: tf.Tensor, layer: str | None
) -> tuple[tf.Tensor, tf.Tensor, int]:
    """The logits, the feature maps on the way to them, and the maps' channel axis."""
    with tf.init_scope():  # Freezing reads the weights, which a trace cannot.
        copy = model.tuned_copy(x.shape[0]) if layer is None else None
    if copy is None:
        return _from_layers(model, x, layer)
    order = program.nodes(root := rewrites.fold(copy.frozen))
    maps = None
    for node in order:
        convolves = node.op in ("conv", "depthwise", *threads.CONVOLUTIONS)
        if convolves and math.prod(node.shape[1:-1]) > 1:
            maps = node
            block = {node}
        elif maps and node.op in rewrites.ELEMENTWISE and block.intersection(node.parents):
            maps = node  # Normalisation, activation or a residual sum.
            block = block | {node}
    if maps is None:
        raise InputError(_NO_MAP)
    values = kernels.values(root, x)
    return values[root], values[maps], -1


def _from_layers(
    model: TracedModel, x: tf.Tensor, name: str | None
) -> tuple[tf.Tensor, tf.Tensor, int]:
    """The same from a Keras model's layers, for a named layer or a graph with control flow."""
    if not (is_keras(model.source) and hasattr(model.source, "layers")):
        if with_gradient(model.logits)(x)[1] is None:
            raise InputError(MASKED)
        raise InputError("Grad-CAM needs a Keras model for a named layer or a recurrent network.")
    with _recorded(model.source) as calls:
        logits = model.logits(x)
    spatial = [(layer, out) for layer, out in calls if tf.is_tensor(out) and len(out.shape) > 2]
    maps = None
    first = False
    for layer, out in spatial:
        first = getattr(layer, "data_format", None) == "channels_first" or (
            first and not hasattr(layer, "data_format")
        )
        convolves = hasattr(layer, "kernel_size") and sorted(out.shape[1:])[-2] > 1
        follows = maps is not None and out.shape == maps[0].shape
        if layer.name == name or (name is None and (convolves or follows)):
            maps = out, 1 if first else -1
    if maps is None and name is not None:
        choices = listed(reversed([layer.name for layer, _ in spatial]))
        raise InputError(f"The model has no feature map named {name!r}; the last are {choices}.")
    if maps is None:
        raise InputError(_NO_MAP)
    return logits, *maps


@contextlib.contextmanager
def _recorded(model: object) -> Iterator[list[tuple[keras.Layer, tf.Tensor]]]:
    """Record each layer's output while the block runs, those of nested models too."""
    calls: list[tuple[keras.Layer, tf.Tensor]] = []

    def watch(layer: keras.Layer, stack: contextlib.ExitStack) -> None:
        call = layer.call
        own = vars(layer)

        def recording(*args: object, **kwargs: object) -> object:
            calls.append((layer, output := call(*args, **kwargs)))
            return output

        stack.callback(*((own.update, {"call": call}) if "call" in own else (own.pop, "call")))
        own["call"] = recording

    with contextlib.ExitStack() as stack:
        for layer in layers_of(model)[:-1]:
            watch(layer, stack)
        yield calls


def _stretch(heat: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """Resize linearly along the input's long axes. I and Q, or a pixel's colours, share a value."""
    sizes = tuple(heat.shape[1:])
    count = min(
        sum(n > 2 for n in shape), max(sum(n > 2 for n in sizes), sum(n > 4 for n in shape))
    )
    count = max(min(count, len(sizes)), 1)
    kept, axes = (sorted(np.argsort(np.negative(s), kind="stable")[:count]) for s in (sizes, shape))
    heat = tf.reduce_mean(heat, [i + 1 for i in range(len(sizes)) if i not in kept])
    for source, axis in zip(kept, axes, strict=True):
        weights = interpolation(sizes[source], shape[axis])
        heat = tf.tensordot(heat, weights, [[1], [0]])  # The resized axis goes last.
    heat = tf.reshape(heat, [-1, *(n if i in axes else 1 for i, n in enumerate(shape))])
    return heat * tf.ones(shape)
