"""Which models XLA runs faster than graph mode does on a CPU.

Its gradients of TensorFlow's own convolutions and poolings are many times slower than graph mode's,
so an operation counts as slow unless it is listed.
"""

import tensorflow as tf

from tfadv.graph.freeze import CALLS, LOOPS
from tfadv.graph.program import Node, nodes, operations
from tfadv.graph.rewrites import ELEMENTWISE, VIEWS

_FAST = {
    *ELEMENTWISE,
    *VIEWS,
    *CALLS,
    *LOOPS,
    *("input", "dense", "conv", "pool", "loop", "several", "item"),
    *("MatMul", "BatchMatMulV2", "Einsum", "BiasAdd", "Softmax"),
    *("Sub", "RealDiv", "Neg", "Abs", "Sign", "Square", "SquaredDifference", "Sqrt", "Rsqrt"),
    *("Exp", "Log", "Log1p", "Asinh", "Erf", "Erfc", "Maximum", "Minimum", "AddN", "Cast"),
    *("Sum", "Mean", "Max", "Any", "All", "Equal", "NotEqual", "Less", "LogicalAnd", "SelectV2"),
    *("Pad", "ConcatV2", "Pack", "Unpack", "Split", "StridedSlice", "Tile", "ReverseV2"),
    *("Reshape", "Squeeze", "ExpandDims", "Transpose", "Shape", "Range", "Fill", "ZerosLike"),
    *("Placeholder", "Const", "ReadVariableOp", "Identity", "IdentityN", "StopGradient", "NoOp"),
    *("TensorListReserve", "TensorListFromTensor", "TensorListStack"),
    *("TensorListGetItem", "TensorListSetItem"),
}


def suits_copy(root: Node) -> bool:
    """For a rewritten graph, whose strided convolutions are slow too."""
    return all(
        node.op in _FAST
        and tuple(node.attrs.get("strides", (1, 1))) == (1, 1)
        and (node.op != "loop" or suits_copy(node.attrs["body"]))
        for node in nodes(root)
    )


def suits_loop(graph: tf.Graph) -> bool:
    """For an untouched recurrent model, which gains as its many small steps fuse."""
    functions = graph.as_graph_def().library.function
    inner = {node.op for function in functions for node in function.node_def}
    return inner | {op.type for op in operations(graph.outputs[0])} <= _FAST
