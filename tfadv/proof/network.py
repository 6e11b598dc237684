"""A model's graph as layers that bounds can pass through."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.graph import lowering, rewrites
from tfadv.graph.program import Node, Unsupported, nodes
from tfadv.proof.activations import RELU, Activation
from tfadv.proof.affine import Affine
from tfadv.proof.operations import OPERATIONS
from tfadv.utils.arrays import Floats

RECURRENT = "it has a recurrent layer"

_ROUNDING = 2.0**-24
_FLUSHED = 1e-30  # Far more than a CPU loses by taking the tiniest numbers for zero.
_DENSE_FROM = 0.05
_LAYERS = {  # Where users meet the operations that have no bounds.
    "Erf": "GELU",
    "Erfc": "GELU",
    "Rsqrt": "layer normalisation",
    "Softmax": "attention",
    "Greater": "ELU with an alpha, or ReLU with a threshold",
    "Log": "a softmax written by hand",
}


@dataclasses.dataclass(frozen=True)
class Layer:
    """An activation of an affine map of the input and of earlier layers. The last has none.

    Its matrices are dense where many of their entries are used.
    """

    weights: dict[int, Any]
    sizes: dict[int, Any]
    affine: Affine
    activation: Activation | None

    @classmethod
    def of(cls, affine: Affine, activation: Activation | None) -> Layer:
        weights, sizes = (
            {
                k: m.toarray() if max(m.nnz, 2**12) > _DENSE_FROM * math.prod(m.shape) else m
                for k, m in own.items()
            }
            for own in (affine.weights, affine.sizes)
        )
        return cls(weights, sizes, affine, activation)

    def error(self, largest: Sequence[Floats]) -> Floats:
        """How far float32 may miss each value, from the largest size of each source's values."""
        affine = self.affine
        total = affine.bias_size + sum(largest[k] @ size.T for k, size in self.sizes.items())
        nonzero = sum(np.count_nonzero(largest[k], axis=1) for k in self.sizes)
        count = affine.roundings + np.minimum(affine.summands, nonzero).reshape(-1, 1)
        return total * (count * _ROUNDING / (1 - count * _ROUNDING)) + _FLUSHED


@dataclasses.dataclass(frozen=True)
class Network:
    """Layer k reads the sources up to k, and is source k + 1. Source 0 is the input."""

    layers: list[Layer]

    @classmethod
    def of(cls, root: Node) -> Network:
        """From the untouched graph of one sample.

        Raises:
            Unsupported: With the operation that has no bounds.
        """
        layers: list[Layer] = []

        def activate(activation: Activation, x: Affine) -> Affine:
            layers.append(Layer.of(x, activation))
            return Affine.of_source(len(layers), len(x))

        order = nodes(rewrites.rewrite(root, _channels_last))
        if any(node.op == "loop" for node in order):
            raise Unsupported(RECURRENT)
        if unknown := sorted({node.op for node in order} - {"input", *OPERATIONS}):
            named = (f"{op} (as in {_LAYERS[op]})" if op in _LAYERS else op for op in unknown)
            raise Unsupported(f"there are no bounds for its {', '.join(named)}")
        values: dict[Node, Affine] = {}
        for node in order:
            if node.attrs.get("T", tf.float32) not in (tf.float32, tf.float64):
                raise Unsupported(f"its {node.op} works in {node.attrs['T'].name}")
            inputs = [values[v] if isinstance(v, Node) else v for v in node.inputs]
            if node.op == "input":  # An example's features are rounded to float32.
                values[node] = Affine.of_source(0, math.prod(node.shape), roundings=1)
            else:
                values[node] = OPERATIONS[node.op](node, inputs, activate)
        return cls([*layers, Layer.of(values[order[-1]], None)])

    @property
    def is_piecewise_linear(self) -> bool:
        return all(layer.activation is RELU for layer in self.layers[:-1])

    @functools.cached_property
    def widest(self) -> int:
        return max(max(m.shape) for layer in self.layers for m in layer.weights.values())

    def __call__(self, x: Floats) -> Floats:
        """The logits of flat inputs, in float64."""
        values = [x]
        for layer in self.layers:
            sums = layer.affine.bias + sum(values[k] @ m.T for k, m in layer.weights.items())
            values.append(sums if layer.activation is None else layer.activation(sums))
        return values[-1]


def _channels_last(node: Node, _sole: bool) -> Node | None:
    """Of the rewrites, only this one is used, since it does no arithmetic."""
    if node.attrs.get("data_format") != b"NCHW":
        return None
    if (moved := lowering.channels_last(node, lambda inner: inner)) is None:
        raise Unsupported(f"it has a {node.op} with its channels first")
    return moved
