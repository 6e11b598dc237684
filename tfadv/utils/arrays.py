"""Write array code once, for NumPy on the way to the engine and for TensorFlow inside a graph."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import tensorflow as tf

type ArrayOrTensor = np.ndarray | tf.Tensor
Floats = NDArray[np.float64]
Features = NDArray[np.float32]

LONG_AXIS = 5  # A shorter axis holds channels, such as colours or I and Q.


def module_of(array: ArrayOrTensor) -> ModuleType:
    """NumPy, or TensorFlow's version of its functions if `array` is a tensor."""
    return sys.modules["tensorflow"].experimental.numpy if is_tensor(array) else np


def is_tensor(array: object) -> bool:
    return "tensorflow" in sys.modules and sys.modules["tensorflow"].is_tensor(array)
