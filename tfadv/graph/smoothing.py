"""Gradients that see past a model's corners and steps. The logits stay as they are."""

import collections
import functools
import math
from dataclasses import replace

import tensorflow as tf

from tfadv.graph.program import Node, nodes
from tfadv.ops.batch import Function

_ROUNDING = {"Round", "Rint", "Floor", "Ceil", "FloorDiv", "TruncateDiv"}
_ROUGH = {
    *_ROUNDING,
    *("Sign", "FloorMod", "Mod", "TruncateMod", "Sin", "Cos", "Tan", "Bucketize"),
    *("Less", "LessEqual", "Greater", "GreaterEqual", "StopGradient", "PreventGradient"),
}
_ELEMENTWISE = {
    *_ROUGH,
    *("Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Neg", "Abs", "Square", "Sqrt", "Pow"),
    *("Exp", "Expm1", "Log", "Log1p", "Asinh", "Tanh", "Sigmoid", "Relu", "Relu6", "Cast"),
    *("Maximum", "Minimum", "ClipByValue", "Select", "SelectV2", "Equal", "NotEqual"),
    *("LogicalAnd", "LogicalOr", "LogicalNot", "BitwiseAnd", "LeftShift", "RightShift"),
}


def soft_relu(x: tf.Tensor, softness: tf.Tensor) -> tf.Tensor:
    """ReLU, whose slope rises from 0 to 1 over `softness` times the mean size of a sample's `x`."""
    count = softness.shape[0]
    if math.prod(x.shape) % count:
        return tf.nn.relu(x)

    def backward(g: tf.Tensor) -> tf.Tensor:
        z = tf.reshape(x, (count, -1))
        size = tf.reduce_mean(abs(tf.cast(z, tf.float32)), axis=1)
        width = tf.cast(tf.maximum(softness * size, 1e-30), x.dtype)
        slope = tf.nn.relu6(z / (width[:, None] * (1 / 6)) + 3) * (1 / 6)
        return g * tf.reshape(slope, x.shape)

    return tf.custom_gradient(lambda x: (tf.nn.relu(x), backward))(x)


def rounds(root: Node) -> bool:
    """Whether a frozen graph rounds any value that depends on its input."""
    return any(map(_rounds, nodes(root)))


def with_secants(root: Node) -> Node:
    """A frozen graph in which each rough function of single values has the slope of a wide secant.

    So rounding passes the gradient straight through, and a ripple drops out of it. Returns `root`
    itself if it has no such function.
    """
    order = nodes(root)
    source: dict[Node, Node] = {}  # The tensor that a node is an elementwise function of.
    readers = collections.defaultdict(list)
    rough = set[Node]()
    for node in order:
        sources = {source[parent] for parent in node.parents}
        same_shape = all(parent.shape == node.shape for parent in node.parents)
        follows = node.op in _ELEMENTWISE and len(sources) == 1 and same_shape
        source[node] = sources.pop() if follows else node
        if follows and (node.op in _ROUGH or _rounds(node) or rough.intersection(node.parents)):
            rough.add(node)
        for parent in node.parents:
            readers[parent].append(node)
    if not rough:
        return root

    new: dict[Node, Node] = {}
    for node in order:
        is_last = node is root or not rough.issuperset(readers[node])
        if node in rough and is_last:
            function = functools.partial(_between, source[node], node)
            call = functools.partial(_with_secant, function)
            new[node] = Node("secant", (new[source[node]],), node.shape, {}, call)
        else:
            inputs = tuple(new[v] if isinstance(v, Node) else v for v in node.inputs)
            new[node] = replace(node, inputs=inputs)
    return new[root]


def _rounds(node: Node) -> bool:
    if node.op == "Cast":
        return bool(node.attrs["SrcT"].is_floating and node.attrs["DstT"].is_integer)
    return node.op in _ROUNDING


def _between(first: Node, last: Node, x: tf.Tensor) -> tf.Tensor:
    """The value of `last`, where `first` is `x`."""

    @functools.cache
    def value(node: Node) -> tf.Tensor:
        if node is first:
            return x
        assert node.call is not None
        return node.call(
            *(value(v) if isinstance(v, Node) else tf.constant(v) for v in node.inputs)
        )

    return value(last)


def _with_secant(function: Function, x: tf.Tensor) -> tf.Tensor:
    y = function(x)
    if not (x.dtype.is_floating and y.dtype.is_floating):
        return y
    fixed = tf.stop_gradient(x)
    axes = list(range(1, len(x.shape)))
    half = tf.sqrt(tf.reduce_mean(fixed**2, axes, keepdims=True)) / 2
    # The function may be undefined far out, or wrap round as a cast to bytes does.
    lowest = tf.reduce_min(fixed, axes, keepdims=True)
    highest = tf.reduce_max(fixed, axes, keepdims=True)
    below = tf.where(highest > lowest, tf.maximum(fixed - half, lowest), fixed - half)
    above = tf.where(highest > lowest, tf.minimum(fixed + half, highest), fixed + half)
    slope = tf.cast(function(above) - function(below), x.dtype) / (above - below)
    slope = tf.stop_gradient(tf.where(tf.math.is_finite(slope), slope, tf.ones_like(slope)))
    return tf.stop_gradient(y) + tf.cast(slope * (x - fixed), y.dtype)
