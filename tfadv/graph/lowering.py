"""Restate TensorFlow's operations as the few that the rewrites know, all in channels_last."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.graph.program import Node


def reshape(x: Node, shape: Sequence[int]) -> Node:
    return Node("reshape", (x,), tuple(shape), {"shape": tuple(shape)})


def transpose(x: Node, order: Sequence[int]) -> Node:
    return Node("transpose", (x,), tuple(x.shape[i] for i in order), {"order": tuple(order)})


def affine(x: Node, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Node:
    """`x * scale + shift`, with both constants at the rank of `x`."""
    constants = np.broadcast_arrays(scale, shift, np.ones((1,) * len(x.shape)))
    scale, shift = (constant.astype(np.float32) for constant in constants[:2])
    return Node("affine", (x,), x.shape, {"scale": scale, "shift": shift})


def lower(node: Node, _sole: bool) -> Node | None:
    """The restated node, or None to keep it as it is."""
    if node.attrs.get("T") != tf.float32 or len(node.parents) != 1:
        return None
    if node.attrs.get("data_format") == b"NCHW":
        return channels_last(node, lambda inner: lower(inner, True))
    (x,) = node.parents
    first = node.inputs[0] is x
    constant = node.inputs[-1 if first else 0]
    elementwise = x.shape == node.shape
    match node.op:
        case "Reshape" | "Squeeze" | "ExpandDims":
            return reshape(x, node.shape)
        case "Transpose":
            return transpose(x, constant.tolist())
        case "Add" | "AddV2" | "BiasAdd" if elementwise:
            return affine(x, shift=constant)
        case "Sub" if elementwise:
            return affine(x, 1, -constant) if first else affine(x, -1, constant)
        case "Mul" if elementwise:
            return affine(x, scale=constant)
        case "RealDiv" if elementwise and first and constant.all():
            return affine(x, scale=1 / constant)
        case "FusedBatchNormV3" if elementwise and not node.attrs["is_training"]:
            gamma, beta, mean, variance = node.inputs[1:]
            scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
            return affine(x, scale, beta - mean * scale)
        case "MatMul" if first and not node.attrs["transpose_a"]:
            kernel = constant.T if node.attrs["transpose_b"] else constant
            return Node("dense", (x,), node.shape, _weights(kernel))
        case "BatchMatMulV2" if first and constant.ndim == 2 and not node.attrs["adj_x"]:
            kernel = constant.T if node.attrs["adj_y"] else constant
            lines = math.prod(x.shape[:-1])
            flat = reshape(x, (lines, len(kernel)))
            product = Node("dense", (flat,), (lines, node.shape[-1]), _weights(kernel))
            return reshape(product, node.shape)
        case "Conv2D" if first and constant.shape[2] == x.shape[3]:
            return _convolution("conv", node, x, constant)
        case "DepthwiseConv2dNative" if first and constant.shape[3] == 1:
            return _convolution("depthwise", node, x, constant.swapaxes(2, 3))
        case "MaxPool":
            return _pool(node, x)
    return None


def _weights(kernel: np.ndarray) -> dict[str, np.ndarray]:
    return {"kernel": kernel, "bias": np.zeros(kernel.shape[-1], np.float32)}


def centred_pads(
    sizes: Sequence[int], outputs: Sequence[int], taps: Sequence[int], strides: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """The zeros before and after each axis with which TensorFlow gets that many outputs."""
    axes = zip(sizes, outputs, taps, strides, strict=True)
    totals = [max((out - 1) * stride + width - size, 0) for size, out, width, stride in axes]
    return tuple((total // 2, total - total // 2) for total in totals)


def _convolution(op: str, node: Node, x: Node, kernel: np.ndarray) -> Node | None:
    if set(node.attrs["dilations"]) != {1} or node.attrs["padding"] == b"EXPLICIT":
        return None
    strides = tuple(node.attrs["strides"][1:3])
    pads = centred_pads(x.shape[1:3], node.shape[1:3], kernel.shape[:2], strides)
    return Node(op, (x,), node.shape, {**_weights(kernel), "strides": strides, "pads": pads})


def _pool(node: Node, x: Node) -> Node | None:
    """Max-pooling whose windows tile the input from its first cell."""
    window = tuple(node.attrs["ksize"])
    overhang = max(n * w - size for n, w, size in zip(node.shape, window, x.shape, strict=True))
    if window != tuple(node.attrs["strides"]) or max(window) > 4 or overhang > 1:
        return None
    if node.attrs["padding"] == b"EXPLICIT":
        return None
    return Node("pool", (x,), node.shape, {"window": window, "shape": node.shape})


def channels_last(node: Node, restate: Callable[[Node], Node | None]) -> Node | None:
    """A channels_first node as `restate` gives it, between two transposes."""
    if not isinstance(node.inputs[0], Node):
        return None
    rank = len(node.shape)
    order = (0, *range(2, rank), 1)
    attrs = {**node.attrs, "data_format": b"NHWC"}
    for name in {"strides", "dilations", "ksize"} & set(attrs):
        attrs[name] = [attrs[name][axis] for axis in order]
    if pads := attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = [pads[2 * axis + side] for axis in order for side in (0, 1)]
    inputs = (transpose(node.inputs[0], order), *node.inputs[1:])
    lowered = restate(Node(node.op, inputs, tuple(node.shape[i] for i in order), attrs))
    return lowered and transpose(lowered, np.argsort(order).tolist())
