"""A frozen graph as plain Python nodes, which are easy to rewrite and to run again."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf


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


def item(several: Node, index: int, shape: Iterable[int]) -> Node:
    """One tensor of a node that has several, as a loop does."""
    return Node("item", (several,), tuple(shape), {"index": index})
