"""A user's function of NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfadv.classifier.opaque.base import Opaque, Output
from tfadv.encoding import Encoding


class NumpyFunction(Opaque):
    """It gets a float32 batch of its own, which it may change."""

    def __init__(self, function: Callable[[np.ndarray], Any]):
        self.function = function
        self.digest = getattr(getattr(function, "__code__", None), "co_code", b"")

    def outputs(self, x: np.ndarray, encoding: Encoding, output: Output) -> np.ndarray:
        found = self.function(x.astype(np.float32))
        return np.asarray(found if output is None else found[output])
