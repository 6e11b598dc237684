"""Which graphs two threads may run at once.

On a CPU, TensorFlow fuses a convolution with the residual sum after it. That kernel keeps its
buffers in the operation itself, so two calls at once can swap their sums or crash.
"""

import contextlib
import threading
from typing import Any

from tfadv.graph.freeze import calls_others

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def guard(function: Any) -> contextlib.AbstractContextManager[Any]:
    """What to hold while a traced function, or another trace of the same model, runs."""
    operations = function.graph.get_operations()

    def is_residual(op: Any) -> bool:
        shapes = [tensor.shape for tensor in op.inputs]
        maps = all((shape.rank or 4) >= 4 and not shape.is_fully_defined() for shape in shapes)
        return op.type in ("Add", "AddV2", "AddN") and maps

    convolves = any(op.type in _CONVOLUTIONS for op in operations)
    if calls_others(function) or (convolves and any(map(is_residual, operations))):
        return threading.RLock()
    return contextlib.nullcontext()
