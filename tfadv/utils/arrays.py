"""Write array code once, for NumPy on the way to the engine and for TensorFlow inside a graph."""

import sys
from typing import Any

import numpy as np


def module_of(array: Any) -> Any:
    """NumPy, or TensorFlow's version of its functions if `array` is a tensor."""
    return sys.modules["tensorflow"].experimental.numpy if is_tensor(array) else np


def is_tensor(array: Any) -> bool:
    return "tensorflow" in sys.modules and sys.modules["tensorflow"].is_tensor(array)
