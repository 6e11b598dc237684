"""Which graphs two threads may run at once.

On a CPU, TensorFlow fuses a convolution with the residual sum after it. That kernel keeps its
buffers in the operation itself, so two calls at once can swap their sums or crash.
"""

import contextlib
import threading

import tensorflow as tf

from tfadv.graph.freeze import Traced, calls_others

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def lock_for(function: Traced) -> contextlib.AbstractContextManager[object]:
    """What to hold while a traced function, or another trace of the same model, runs."""
    operations = function.graph.get_operations()

    def is_residual(op: tf.Operation) -> bool:
        shapes = [tensor.shape for tensor in op.inputs]
        maps = all((shape.rank or 4) >= 4 and not shape.is_fully_defined() for shape in shapes)
        return op.type in ("Add", "AddV2", "AddN") and maps

    convolves = any(op.type in CONVOLUTIONS for op in operations)
    if calls_others(function) or (convolves and any(map(is_residual, operations))):
        return threading.RLock()
    return contextlib.nullcontext()
