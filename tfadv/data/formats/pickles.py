"""Read a pickle, which could call anything, so that it builds NumPy arrays and nothing else."""

import pickle
from typing import IO, Any

import numpy as np


def unpickle(file: IO[bytes]) -> object:
    return _ArraysOnly(file, encoding="latin1").load()


def _plain_dtype(*arguments: Any) -> np.dtype:
    try:
        dtype: np.dtype = np.dtype(*arguments)
    except TypeError as error:
        raise pickle.UnpicklingError(error) from None
    if dtype.kind not in "fiucSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, and only numbers are allowed")
    return dtype


_OWN = {
    ("numpy", "ndarray"): None,  # It is only ever an argument of the next.
    ("numpy._core.multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "dtype"): _plain_dtype,
}
_HARMLESS = {
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
}


class _ArraysOnly(pickle._Unpickler):
    """The unpickler written in Python, since the one in C has no hook for an object's state."""

    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy.core", "numpy._core"), name
        if key in _OWN:
            return _OWN[key]
        if key in _HARMLESS:
            return super().find_class(*key)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays are allowed")

    def load_build(self: Any) -> None:
        """NumPy crashes on a type whose state is damaged, so take only the byte order from it."""
        target, state = [None, None, *self.stack][-2:]
        del self.stack[-1:]
        if not (isinstance(target, np.dtype | np.ndarray) and isinstance(state, tuple)):
            raise pickle.UnpicklingError("it is damaged")
        if isinstance(target, np.dtype):
            own: Any = target.__reduce__()[2]
            state = own[0], *state[1:2], *own[2:]
        try:
            target.__setstate__(state)  # type: ignore[union-attr]
        except TypeError as error:
            raise pickle.UnpicklingError(error) from None

    dispatch = pickle._Unpickler.dispatch | {pickle.BUILD[0]: load_build}
