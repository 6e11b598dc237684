"""Dense layers and convolutions, with backward passes made for constant weights."""

import weakref
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.graph.lowering import centred_pads
from tfadv.graph.program import Node

# TensorFlow copies a graph's constants a dozen times over as it optimises it. Weights above this
# size stay outside the graph, where every loop over the model shares one copy.
_EMBEDDED = 2**16
_OUTSIDE: weakref.WeakKeyDictionary[Node, dict[Hashable, tf.Tensor]] = weakref.WeakKeyDictionary()


def like(x: tf.Tensor, constant: ArrayLike) -> tf.Tensor:
    return tf.constant(np.asarray(constant, x.dtype.as_numpy_dtype))


def _kernel(
    x: tf.Tensor, node: Node, role: Hashable, form: Callable[[np.ndarray], np.ndarray]
) -> tf.Tensor:
    """The node's kernel in the `form` that its `role` needs, and in the type of `x`."""
    if node.attrs["kernel"].size <= _EMBEDDED:
        return like(x, form(node.attrs["kernel"]))
    kept = _OUTSIDE.setdefault(node, {})
    if (role, x.dtype) not in kept:
        with tf.init_scope():
            kept[role, x.dtype] = like(x, form(node.attrs["kernel"]))
    return kept[role, x.dtype]


def dense(x: tf.Tensor, node: Node) -> tf.Tensor:
    def forward(x: tf.Tensor) -> tf.Tensor:
        product = x @ _kernel(x, node, "forward", np.asarray)
        return tf.nn.bias_add(product, like(x, node.attrs["bias"]))

    def backward(g: tf.Tensor) -> tf.Tensor:
        return g @ _kernel(g, node, "backward", np.transpose)

    return tf.custom_gradient(lambda x: (forward(x), backward))(x)


def conv(x: tf.Tensor, node: Node) -> tf.Tensor:
    strides = node.attrs["strides"]
    pads = node.attrs["pads"]

    def forward(x: tf.Tensor) -> tf.Tensor:
        sums = _convolve(x, _kernel(x, node, "forward", np.asarray), pads, strides)
        return tf.nn.bias_add(sums, like(x, node.attrs["bias"]))

    def backward(g: tf.Tensor) -> tf.Tensor:
        """At stride 1 the gradient is a forward convolution by the mirrored kernel."""
        if max(strides) > 1:
            return _strided_backward(g, node, x.shape)
        return _convolve(g, _kernel(g, node, "backward", _mirrored), _backward_pads(node))

    return tf.custom_gradient(lambda x: (forward(x), backward))(x)


def depthwise(x: tf.Tensor, node: Node) -> tf.Tensor:
    """The node's kernel has the channels last, as a convolution's has its filters."""
    strides = node.attrs["strides"]
    kernel = node.attrs["kernel"].swapaxes(2, 3)

    def forward(x: tf.Tensor) -> tf.Tensor:
        sums = _convolve_each(x, like(x, kernel), node.attrs["pads"], strides)
        return tf.nn.bias_add(sums, like(x, node.attrs["bias"]))

    def backward(g: tf.Tensor) -> tf.Tensor:
        return _convolve_each(g, like(g, kernel[::-1, ::-1]), _backward_pads(node), (1, 1))

    if max(strides) > 1:
        return forward(x)
    return tf.custom_gradient(lambda x: (forward(x), backward))(x)


def _convolve_each(
    x: tf.Tensor, kernel: tf.Tensor, pads: Sequence[tuple[int, int]], strides: Sequence[int]
) -> tf.Tensor:
    """With explicit padding, TensorFlow's fused depthwise kernel would abort the process."""
    sizes = x.shape[1:3]
    outputs = [-(-size // stride) for size, stride in zip(sizes, strides, strict=True)]
    same = tuple(pads) == centred_pads(sizes, outputs, kernel.shape[:2], strides)
    x = x if same or not np.any(pads) else tf.pad(x, _explicit(pads))
    return tf.nn.depthwise_conv2d(x, kernel, [1, *strides, 1], "SAME" if same else "VALID")


def _backward_pads(node: Node) -> list[tuple[int, int]]:
    axes = zip(node.attrs["kernel"].shape[:2], node.attrs["pads"], strict=True)
    return [(taps - 1 - before, taps - 1 - after) for taps, (before, after) in axes]


def _explicit(pads: Sequence[tuple[int, int]]) -> list[list[int]]:
    return [[0, 0], *map(list, pads), [0, 0]]


def _strided_backward(g: tf.Tensor, node: Node, shape: Sequence[int]) -> tf.Tensor:
    """The input's points at one offset from the stride's grid see every stride-th tap.

    So each offset's gradient is a convolution at stride 1, and the results are interleaved.
    """
    samples, height, width, channels = shape
    (down, across) = node.attrs["strides"]
    ((top, _), (left, _)) = node.attrs["pads"]
    cells = np.maximum([-(-(top + height) // down), -(-(left + width) // across)], g.shape[1:3])

    def through(role: Hashable, form: Callable[[np.ndarray], np.ndarray]) -> tf.Tensor:
        kernel = _kernel(g, node, role, form)
        if 0 in kernel.shape:
            return tf.zeros((samples, *cells, channels), g.dtype)
        axes = zip(kernel.shape[:2], cells, g.shape[1:3], strict=True)
        return _convolve(g, kernel, [(taps - 1, int(n - had)) for taps, n, had in axes])

    def at(i: int, j: int) -> tf.Tensor:
        return through((i, j), lambda kernel: _mirrored(kernel[i::down, j::across]))

    def all_offsets(kernel: np.ndarray) -> np.ndarray:
        extra = [(0, -kernel.shape[0] % down), (0, -kernel.shape[1] % across), (0, 0), (0, 0)]
        kernel = np.pad(kernel, extra)
        parts = [kernel[i::down, j::across] for i, j in np.ndindex(down, across)]
        return _mirrored(np.concatenate(parts, axis=2))

    if channels < 16:  # Too few to fill a vector, so one convolution serves every offset.
        lines = tf.split(through("offsets", all_offsets), down, axis=3)
    else:
        lines = [tf.concat([at(i, j) for j in range(across)], axis=3) for i in range(down)]
    padded = tf.reshape(tf.concat(lines, axis=2), (samples, cells[0] * down, -1, channels))
    return tf.slice(padded, (0, top, left, 0), shape)


def _mirrored(kernel: np.ndarray) -> np.ndarray:
    return kernel[::-1, ::-1].swapaxes(2, 3)


def _convolve(
    x: tf.Tensor,
    kernel: tf.Tensor,
    pads: Sequence[tuple[int, int]],
    strides: Sequence[int] = (1, 1),
) -> tf.Tensor:
    return tf.nn.conv2d(x, kernel, list(strides), _explicit(pads))
