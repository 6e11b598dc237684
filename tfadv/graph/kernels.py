"""Run a rewritten graph."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfadv.graph.layers import conv, dense, depthwise, like
from tfadv.graph.program import Node, nodes
from tfadv.graph.rewrites import ELEMENTWISE, VIEWS
from tfadv.graph.smoothing import soft_relu
from tfadv.ops.batch import Function

_WEIGHTED = {"conv": conv, "dense": dense, "depthwise": depthwise}
_KEEP_PRECISION = {*ELEMENTWISE, *VIEWS, "pool", "MaxPool", "AvgPool", "Pad", "ConcatV2"}


def execute(
    root: Node, x: tf.Tensor, softness: tf.Tensor | None = None, *, bfloat16: bool = False
) -> tf.Tensor:
    """Compute `root` from the input `x`.

    With `bfloat16`, the convolutions, the hidden dense layers and what lies between them use it.
    The preprocessing and the last layer stay in float32. `softness` is that of `soft_relu`.
    """
    return tf.cast(values(root, x, bfloat16, softness)[root], tf.float32)


def execute_with_features(
    root: Node, layer: Node, x: tf.Tensor, softness: tf.Tensor | None, *, bfloat16: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """`execute`, and the tensor of `layer` on the way, in the precision that it was computed in."""
    tensors = values(root, x, bfloat16, softness)
    return tf.cast(tensors[root], tf.float32), tensors[layer]


def values(
    root: Node, x: tf.Tensor, bfloat16: bool = False, softness: tf.Tensor | None = None
) -> dict[Node, tf.Tensor]:
    """The tensor of every node."""
    order = nodes(root)
    weighted = [node for node in order if node.op in _WEIGHTED]
    # Layers that only mix an image's points, as a resize does, come before any convolution.
    first = next((i for i, node in enumerate(weighted) if node.op == "conv"), 0)
    reduced = set(weighted[first:-1] if bfloat16 else [])
    tensors: dict[Node, tf.Tensor] = {}
    for node in order:
        inputs = [tensors[v] if isinstance(v, Node) else tf.constant(v) for v in node.inputs]
        if node.op in _KEEP_PRECISION and reduced.intersection(node.parents):
            reduced.add(node)
        was, now = (tf.float32, tf.bfloat16)[:: 1 if node in reduced else -1]
        if bfloat16 and node.op != "item":
            inputs = [tf.cast(v, now) if v.dtype == was else v for v in inputs]
        if node.op == "input":
            tensors[node] = x
        elif node.op in _WEIGHTED:
            tensors[node] = _WEIGHTED[node.op](inputs[0], node)
        elif node.op == "AddV2" and len(node.shape) == 4 and inputs[0].shape == inputs[1].shape:
            # Flat, it is not fused into the convolution before it; see `tfadv.graph.threads`.
            tensors[node] = tf.reshape(tf.add(*(tf.reshape(v, [-1]) for v in inputs)), node.shape)
        elif node.op == "Relu" and softness is not None:
            tensors[node] = soft_relu(inputs[0], softness)
        elif node.call:
            tensors[node] = node.call(*inputs)
        else:
            tensors[node] = _KERNELS[node.op](*inputs, **node.attrs)
    return tensors


def _affine(x: tf.Tensor, scale: np.ndarray, shift: np.ndarray) -> tf.Tensor:
    return x * like(x, scale) + like(x, shift)


def _loop(*carried: tf.Tensor, condition: Node, body: Node, most: int | None) -> object:
    return tf.while_loop(
        lambda *state: values(condition, state)[condition][0],
        lambda *state: values(body, state)[body],
        carried,
        maximum_iterations=most,
    )


def _pool(x: tf.Tensor, window: Sequence[int], shape: Sequence[int]) -> tf.Tensor:
    covered = np.multiply(shape, window)
    if (covered < x.shape).any():
        x = tf.slice(x, [0] * len(shape), np.minimum(covered, x.shape))
    if (covered > x.shape).any():
        x = tf.pad(x, [(0, n) for n in covered - x.shape], constant_values=like(x, -np.inf))
    # The inner axis goes first, so that a tie is won by the same cell as in TensorFlow's MaxPool.
    for axis in reversed(range(len(window))):
        if window[axis] > 1:
            x = _pool_axis(x, axis, window[axis])
    return x


def _pool_axis(x: tf.Tensor, axis: int, width: int) -> tf.Tensor:
    """Max-pool along one axis with comparisons, which fuse with their neighbours."""
    shape = list(x.shape)
    pooled = [*shape[:axis], shape[axis] // width, *shape[axis + 1 :]]

    @tf.custom_gradient
    def pool(x: tf.Tensor) -> tuple[tf.Tensor, Function]:
        best, *others = tf.split(tf.reshape(x, [np.prod(pooled[: axis + 1]), -1]), width, axis=1)
        wins = []
        for other in others:
            wins.append(other > best)
            best = tf.maximum(best, other)

        def backward(g: tf.Tensor) -> tf.Tensor:
            g = tf.reshape(g, best.shape)
            shares = []
            for won in reversed(wins):
                shares.append(tf.where(won, g, tf.zeros_like(g)))
                g = g - shares[-1]
            return tf.reshape(tf.concat([g, *reversed(shares)], axis=1), shape)

        return tf.reshape(best, pooled), backward

    return pool(x)


_KERNELS: dict[str, Callable[..., tf.Tensor]] = {
    "reshape": tf.reshape,
    "transpose": lambda x, order: tf.transpose(x, order),
    "affine": _affine,
    "pool": _pool,
    "loop": _loop,
    "several": lambda *tensors: tensors,
    "item": lambda several, index: several[index],
}
