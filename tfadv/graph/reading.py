"""Read a traced function into nodes, and work out all that does not depend on its input."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.graph.freeze import LOOPS, Traced, inside
from tfadv.graph.program import Node, Unsupported, item, nodes, operations

type Values = dict[str, Any]  # For each tensor's name, a node, a constant or a variable's handle.

_IDENTITIES = ("Identity", "IdentityN", "EnsureShape")
_UNKNOWN = -1


def read(function: Traced) -> Node:
    """Read a flat traced function of static shapes, with its variables as they are now."""
    values: Values = {
        inner.name: outer if outer.dtype == tf.resource else outer.numpy()
        for outer, inner in function.graph.captures
    }
    (root,) = _values_of(function.outputs, values)
    if not isinstance(root, Node):
        raise Unsupported("its output does not depend on its input")
    for node in nodes(root):
        if _UNKNOWN in node.shape:
            raise Unsupported(f"the shape of its operation {node.op} depends on the input")
    return root


def _values_of(outputs: Sequence[tf.Tensor], values: Values) -> list[Any]:
    for output in outputs:
        for op in operations(output):
            inputs = tuple(values[tensor.name] for tensor in op.inputs)
            if op.type in LOOPS and op.outputs[0].name not in values:
                values.update(_loop(op, inputs))
            for tensor in op.outputs:
                if tensor.name not in values and (tensor is output or tensor.consumers()):
                    values[tensor.name] = _read(tensor, inputs)
    return [values[output.name] for output in outputs]


def _read(tensor: tf.Tensor, inputs: tuple[Any, ...]) -> Any:
    op = tensor.op
    if op.type == "ReadVariableOp":
        return np.asarray(tf.raw_ops.ReadVariableOp(resource=inputs[0], dtype=tensor.dtype))
    if op.op_def.is_stateful or any("func" in attr.type for attr in op.op_def.attr):
        raise Unsupported(f"it has control flow or state ({op.type})")
    if op.type in _IDENTITIES:
        return inputs[tensor.value_index]
    is_list = tensor.dtype == tf.variant and op.type.startswith("TensorList")
    if tensor.dtype in (tf.variant, tf.resource, tf.string) and not is_list:
        raise Unsupported(f"it has control flow, state or text ({op.type})")
    if op.type == "Const":
        return tf.make_ndarray(op.get_attr("value"))
    if op.type == "Shape" and _UNKNOWN not in inputs[0].shape:
        return np.array(inputs[0].shape, tensor.dtype.as_numpy_dtype)
    if op.type == "Placeholder":
        return Node("input", (), tuple(tensor.shape))

    attrs = {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr}
    call = _caller(op, attrs, tensor.value_index)
    if not (is_list or any(isinstance(value, Node) for value in inputs)):
        return np.asarray(call(*map(tf.constant, inputs)))
    return Node(op.type, inputs, _shape(tensor), attrs, call)


def _shape(tensor: tf.Tensor) -> tuple[int, ...]:
    """Sizes may be unknown in a loop's body, which is run again but not rewritten."""
    if tensor.dtype == tf.variant:
        return ()
    sizes = [None] if tensor.shape.rank is None else tensor.shape
    return tuple(_UNKNOWN if size is None else size for size in sizes)


def _loop(op: tf.Operation, inputs: tuple[Any, ...]) -> Values:
    """A loop's outputs. Its weights, and whatever else it leaves as it is, become constants.

    The condition and the body are graphs of their own, whose input is all that the loop carries.
    """
    most = inputs[1]  # `tf.while_loop` puts a count and its limit before the caller's tensors.
    if not (isinstance(most, np.ndarray) and most.shape == () and most.dtype.kind == "i"):
        raise Unsupported("it has a loop whose length depends on the input")
    condition = inside(op, "cond")
    body = inside(op, "body")
    shapes = {
        place: _shape(op.outputs[place])
        for place, value in enumerate(inputs)
        if isinstance(value, Node) or _source(body.outputs[place]) is not body.inputs[place]
    }

    def with_items_of(carried: Node, tensors: Sequence[tf.Tensor]) -> Values:
        values = list(inputs)
        for index, (place, shape) in enumerate(shapes.items()):
            values[place] = item(carried, index, shape)
        return {tensor.name: value for tensor, value in zip(tensors, values, strict=True)}

    def graph_of(outputs: Sequence[tf.Tensor], graph: tf.Graph) -> Node:
        given = with_items_of(Node("input", (), ()), graph.inputs)
        return Node("several", tuple(_values_of(outputs, given)), ())

    attrs = {
        "condition": graph_of(condition.outputs, condition),
        "body": graph_of([body.outputs[place] for place in shapes], body),
        "most": int(most) if most >= 0 else None,
    }
    loop = Node("loop", tuple(inputs[place] for place in shapes), (), attrs)
    return with_items_of(loop, op.outputs)


def _source(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type in _IDENTITIES:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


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
