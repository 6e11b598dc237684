"""Turn a traced function into one flat graph whose weights are constants."""

from typing import Literal

import tensorflow as tf

# TensorFlow has no public names for these.
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops.control_flow_util_v2 import get_func_graph

type Traced = tf.types.experimental.ConcreteFunction

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")


def calls_others(function: Traced) -> bool:
    return any(op.type in CALLS for op in function.graph.get_operations())


def inside(loop: tf.Operation, part: Literal["cond", "body"]) -> tf.Graph:
    """The graph of a loop's condition or body, which has an input for each of the loop's."""
    shapes = [tensor.shape for tensor in loop.outputs]
    return get_func_graph(loop, shapes, loop.get_attr(part).name)


def freeze(function: Traced) -> Traced:
    """Freeze a concrete function of one tensor, and inline every function that it calls."""
    frozen = _convert(function)
    if not calls_others(frozen):
        return frozen

    # Calls marked for XLA are left whole. Keras marks each channels_first convolution so.
    definition = frozen.graph.as_graph_def()
    functions = definition.library.function
    for holder in (*functions, *definition.node, *(n for f in functions for n in f.node_def)):
        for mark in {"_XlaMustCompile", "_noinline"} & set(holder.attr):
            del holder.attr[mark]
        for attr in holder.attr.values():
            if attr.HasField("func"):
                attr.func.name += "_unmarked"  # A changed function needs a name of its own.
    for called in functions:
        called.signature.name += "_unmarked"
    (source,) = frozen.inputs
    (output,) = frozen.outputs
    return _convert(
        tf.compat.v1.wrap_function(
            lambda x: tf.graph_util.import_graph_def(definition, {source.name: x}, [output.name]),
            [tf.TensorSpec(source.shape, source.dtype)],
        )
    )


def _convert(function: Traced) -> Traced:
    return convert_variables_to_constants_v2(
        function, lower_control_flow=False, aggressive_inlining=True
    )
