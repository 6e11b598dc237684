"""Each of TensorFlow's operations that a proof covers, as affine maps and activations."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfadv.graph.program import Node, Unsupported
from tfadv.proof.activations import RELU, SMOOTH, Activation
from tfadv.proof.affine import Affine, check_entries, stacked

Activate = Callable[[Activation, Affine], Affine]
# From a node, its inputs as `Affine` or as constants, and a way to add an activation.
Operation = Callable[[Node, Sequence[Any], Activate], Affine]


def _moved(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
    """An operation that only moves values shows where they go, if it is given their numbers."""
    parts: list[Affine] = []
    numbered = []
    for given, value in zip(node.inputs, inputs, strict=True):
        if isinstance(value, Affine) or value.dtype.kind == "f":
            first = sum(map(len, parts)) + 1
            parts.append(value if isinstance(value, Affine) else Affine.constant(value))
            value = np.arange(first, first + len(parts[-1]), dtype=float).reshape(given.shape)
        numbered.append(tf.constant(value))
    assert node.call is not None
    return stacked(parts).picked(node.call(*numbered).numpy().astype(np.intp) - 1)


def _transposed(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
    return inputs[0].picked(_numbers(node.inputs[0].shape).transpose(node.attrs["order"]))


def _cast(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
    if {node.attrs["SrcT"], node.attrs["DstT"]} - {tf.float32, tf.float64}:
        raise Unsupported(f"it has a Cast to {node.attrs['DstT'].name}")
    return inputs[0].scaled(1.0)


def _sum(sign: int) -> Operation:
    def added(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
        first, *rest = _broadcast(node, inputs)
        if not first.weights and len(rest) == 1:
            return (rest[0] if sign > 0 else rest[0].scaled(-1.0)).plus(first)
        return functools.reduce(lambda total, part: total.plus(part, sign), rest, first)

    return added


def _product(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
    first, second = _broadcast(node, inputs)
    if second.weights and (first.weights or node.op != "Mul"):
        raise Unsupported(f"it has a {node.op} of two values that both change")
    if node.op != "Mul":
        with np.errstate(divide="ignore"):
            return first.scaled(1 / second.bias)
    return first.scaled(second.bias) if first.weights else second.scaled(first.bias)


def _matrix_product(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
    x, kernel = inputs
    attrs = node.attrs
    if (
        isinstance(kernel, Affine)
        or kernel.ndim != 2
        or attrs.get("transpose_a")
        or attrs.get("adj_x")
    ):
        raise Unsupported(f"it has a {node.op} that is no dense layer")
    kernel = kernel if attrs.get("transpose_b") or attrs.get("adj_y") else kernel.T
    copies = len(x) // kernel.shape[1]
    check_entries(copies, kernel.size)
    return x.times(sparse.block_diag([sparse.csr_array(kernel.astype(float))] * copies, "csr"))


def _convolution(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
    x, kernel = inputs
    if isinstance(kernel, Affine):
        raise Unsupported(f"it has a {node.op} whose kernel changes")
    height, width, own, last = kernel.shape
    channels = node.inputs[0].shape[3]
    filters = node.shape[3]
    check_entries(math.prod(node.shape), height, width, own if node.op == "Conv2D" else 1)
    windows = _windows(node, (height, width))  # (points, taps, channels)
    if node.op == "Conv2D":
        sources = np.arange(filters)[:, None] // (filters * own // channels) * own + np.arange(own)
        values = kernel.reshape(-1, own, filters).transpose(2, 0, 1)
    else:
        sources = np.arange(filters)[:, None] // last
        values = kernel.reshape(-1, 1, filters).transpose(2, 0, 1)
    places = windows[:, :, sources].transpose(0, 2, 1, 3)
    return x.times(_matrix(places, values, math.prod(node.shape), len(x)))


def _average_pooling(node: Node, inputs: Sequence[Any], _: Activate) -> Affine:
    places = _pooled(node)
    shares = 1 / np.sum(places >= 0, axis=1, keepdims=True)
    return inputs[0].times(_matrix(places, shares, len(places), len(inputs[0])))


def _max_pooling(node: Node, inputs: Sequence[Any], activate: Activate) -> Affine:
    places = _pooled(node)
    return _largest(
        inputs[0], np.where(places < 0, places.max(axis=1, keepdims=True), places), activate
    )


def _reduction(node: Node, inputs: Sequence[Any], activate: Activate) -> Affine:
    x, axes = inputs
    numbers = _numbers(node.inputs[0].shape)
    axes = np.ravel(axes).tolist()
    places = np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(math.prod(node.shape), -1)
    if node.op == "Max":
        return _largest(x, places, activate)
    share = 1 / places.shape[1] if node.op == "Mean" else 1.0
    return x.times(_matrix(places, np.array(share), len(places), len(x)))


def _extreme(sign: int) -> Operation:
    def chosen(node: Node, inputs: Sequence[Any], activate: Activate) -> Affine:
        first, second = sorted(_broadcast(node, inputs), key=lambda part: bool(part.weights))
        lead = second.plus(first, -1) if sign > 0 else first.plus(second, -1)
        return first.plus(activate(RELU, lead), sign)

    return chosen


def _leaky_relu(node: Node, inputs: Sequence[Any], activate: Activate) -> Affine:
    (x,) = inputs
    slope = -1.0 if node.op == "Abs" else float(node.attrs["alpha"])
    return activate(RELU, x).scaled(1 - slope).plus(x.scaled(slope))


def _relu6(node: Node, inputs: Sequence[Any], activate: Activate) -> Affine:
    (x,) = inputs
    return activate(RELU, x).plus(activate(RELU, x.plus(Affine.constant(np.full(len(x), -6)))), -1)


def _smooth(node: Node, inputs: Sequence[Any], activate: Activate) -> Affine:
    return activate(SMOOTH[node.op], inputs[0])


def _largest(x: Affine, places: np.ndarray, activate: Activate) -> Affine:
    """Of each row of places, by pairs: max(a, b) is a + relu(b - a)."""
    while (count := places.shape[1]) > 1:
        first, second = (x.picked(places[:, start : count - count % 2 : 2]) for start in (0, 1))
        winners = first.plus(activate(RELU, second.plus(first, -1)))
        x = stacked([winners, x.picked(places[:, -1])] if count % 2 else [winners])
        odd = np.arange(len(winners), len(x)).reshape(len(places), -1)
        places = np.c_[np.arange(len(winners)).reshape(len(places), -1), odd]
    return x.picked(places)


def _windows(node: Node, size: Sequence[int]) -> np.ndarray:
    """For each point of the output, the places that its window covers; -1 in the padding."""
    attrs = node.attrs
    numbers = _numbers(node.inputs[0].shape) + 1
    padding = attrs["padding"].decode()
    if padding == "EXPLICIT":
        numbers = np.pad(numbers, np.reshape(attrs["explicit_paddings"], (4, 2)))
    rates = attrs.get("dilations", [1] * 4)
    mode = padding.replace("EXPLICIT", "VALID")
    found = tf.image.extract_patches(numbers, [1, *size, 1], attrs["strides"], rates, mode).numpy()
    return found.reshape(-1, math.prod(size), numbers.shape[3]) - 1


def _pooled(node: Node) -> np.ndarray:
    one, *size, other = node.attrs["ksize"]
    if (one, other) != (1, 1):
        raise Unsupported(f"it has a {node.op} over channels")
    return _windows(node, size).transpose(0, 2, 1).reshape(math.prod(node.shape), -1)


def _matrix(places: np.ndarray, values: np.ndarray, count: int, width: int) -> sparse.csr_array:
    values = np.broadcast_to(values.astype(float), places.shape).reshape(count, -1)
    places = places.reshape(count, -1)
    inside = places >= 0
    starts = np.r_[0, np.cumsum(inside.sum(axis=1))]
    return sparse.csr_array((values[inside], places[inside], starts), (count, width))


def _broadcast(node: Node, inputs: Sequence[Any]) -> list[Affine]:
    return [
        value.picked(np.broadcast_to(_numbers(given.shape), node.shape))
        if isinstance(value, Affine)
        else Affine.constant(np.broadcast_to(value, node.shape))
        for given, value in zip(node.inputs, inputs, strict=True)
    ]


def _numbers(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


_MOVES = (
    *("Reshape", "Squeeze", "ExpandDims", "Transpose", "Pad", "PadV2", "MirrorPad", "ConcatV2"),
    *("Pack", "Unpack", "Split", "SplitV", "Slice", "StridedSlice", "Tile", "ReverseV2"),
    *("GatherV2", "BroadcastTo", "SpaceToBatchND", "BatchToSpaceND", "StopGradient"),
)
OPERATIONS: dict[str, Operation] = {
    **dict.fromkeys(_MOVES, _moved),
    "transpose": _transposed,
    "Cast": _cast,
    **dict.fromkeys(("Add", "AddV2", "AddN", "BiasAdd"), _sum(1)),
    "Sub": _sum(-1),
    "Neg": lambda node, inputs, _: inputs[0].scaled(-1.0),
    **dict.fromkeys(("Mul", "RealDiv"), _product),
    **dict.fromkeys(("MatMul", "BatchMatMulV2"), _matrix_product),
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), _convolution),
    "AvgPool": _average_pooling,
    "MaxPool": _max_pooling,
    **dict.fromkeys(("Mean", "Sum", "Max"), _reduction),
    "Relu": lambda node, inputs, activate: activate(RELU, inputs[0]),
    **dict.fromkeys(("LeakyRelu", "Abs"), _leaky_relu),
    "Relu6": _relu6,
    "Maximum": _extreme(1),
    "Minimum": _extreme(-1),
    **dict.fromkeys(SMOOTH, _smooth),
}
