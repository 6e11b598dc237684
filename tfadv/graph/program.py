"""A frozen graph as plain Python nodes, which are easy to rewrite and to run again."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.graph.freeze import Traced


class Unsupported(Exception):
    """The graph cannot be rewritten. The message says why."""


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One tensor: an operation on earlier nodes and NumPy constants.

    Capitalised operations are TensorFlow's, and `call` runs them. Lower-case ones are those of
    `tfadv.graph.kernels`, and `attrs` holds their arguments.
    """

    op: str
    inputs: tuple[Any, ...]
    shape: tuple[int, ...]
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    call: Callable[..., tf.Tensor] | None = None

    @property
    def parents(self) -> list[Node]:
        return [value for value in self.inputs if isinstance(value, Node)]


def ordered[T](root: T, parents: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything that `root` depends on, each after its own parents."""
    seen: set[T] = set()
    order = []
    stack = [(root, False)]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack += [(item, True), *((parent, False) for parent in parents(item))]
    return order


def nodes(root: Node) -> list[Node]:
    return ordered(root, lambda node: node.parents)


def operations(output: tf.Tensor) -> list[tf.Operation]:
    return ordered(output.op, lambda op: [tensor.op for tensor in op.inputs])


def read(function: Traced) -> Node:
    """Read a flat traced function of static shapes, with its variables as they are now.

    All that does not depend on its input is worked out.
    """
    (output,) = function.outputs
    values: dict[str, Any] = {
        inside.name: outside if outside.dtype == tf.resource else outside.numpy()
        for outside, inside in function.graph.captures
    }
    for op in operations(output):
        inputs = tuple(values[tensor.name] for tensor in op.inputs)
        for tensor in op.outputs:
            if tensor.name not in values and (tensor is output or tensor.consumers()):
                values[tensor.name] = _read(tensor, inputs)
    if not isinstance(values[output.name], Node):
        raise Unsupported("its output does not depend on its input")
    return values[output.name]


def _read(tensor: tf.Tensor, inputs: tuple[Any, ...]) -> Any:
    op = tensor.op
    if op.type == "ReadVariableOp":
        return np.asarray(tf.raw_ops.ReadVariableOp(resource=inputs[0], dtype=tensor.dtype))
    if op.op_def.is_stateful or any("func" in attr.type for attr in op.op_def.attr):
        raise Unsupported(f"it has control flow or state ({op.type})")
    if tensor.dtype in (tf.variant, tf.resource, tf.string):
        raise Unsupported(f"it has control flow, state or text ({op.type})")
    if op.type == "Const":
        return tf.make_ndarray(op.get_attr("value"))
    if op.type in ("Identity", "IdentityN", "EnsureShape"):
        return inputs[tensor.value_index]
    if op.type == "Shape":
        return np.array(inputs[0].shape, tensor.dtype.as_numpy_dtype)
    if op.type == "Placeholder":
        return Node("input", (), tuple(tensor.shape))

    attrs = {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr}
    call = _caller(op, attrs, tensor.value_index)
    if not any(isinstance(value, Node) for value in inputs):
        return np.asarray(call(*map(tf.constant, inputs)))
    if not tensor.shape.is_fully_defined():
        raise Unsupported(f"the shape of its operation {op.type} depends on the input")
    return Node(op.type, inputs, tuple(tensor.shape), attrs, call)


def _caller(op: tf.Operation, attrs: dict[str, Any], index: int) -> Callable[..., tf.Tensor]:
    """A function that repeats `op` on new inputs, and returns its output number `index`."""
    function = getattr(tf.raw_ops, op.type, None)
    if function is None or any(argument.type_list_attr for argument in op.op_def.input_arg):
        raise Unsupported(f"it has the operation {op.type}")
    names = list(inspect.signature(function).parameters)
    settings = {name: value for name, value in attrs.items() if name in names}
    counts = [attrs.get(argument.number_attr) for argument in op.op_def.input_arg]

    def call(*inputs: tf.Tensor) -> tf.Tensor:
        rest = iter(inputs)
        grouped = [next(rest) if n is None else [next(rest) for _ in range(n)] for n in counts]
        outputs = function(**dict(zip(names, grouped, strict=False)), **settings)
        return tf.nest.flatten(outputs)[index]

    return call
