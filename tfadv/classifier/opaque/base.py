"""What tfadv asks of a model that runs outside TensorFlow."""

import abc
import importlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import ClassVar

import numpy as np

from tfadv.classifier.scaling import Scaling
from tfadv.data.dataset import Shape
from tfadv.encoding import Encoding
from tfadv.errors import InputError

Output = str | int | None


class Opaque(abc.ABC):
    """A function of NumPy arrays.

    Attributes:
        shape: That of a sample, where it states one.
        classes: The name of each output, where it knows them.
        scaling: How it names and scales a table's columns, where that can be read.
        digest: Tells it from other models, as far as its contents can.
    """

    is_thread_safe: ClassVar[bool] = False

    shape: Shape | None = None
    classes: tuple[str, ...] | None = None
    scaling: Scaling | None = None
    digest: bytes = b""

    @abc.abstractmethod
    def outputs(self, x: np.ndarray, encoding: Encoding, output: Output) -> np.ndarray:
        """Each sample's scores, or else its label."""

    def labels(self, x: np.ndarray, encoding: Encoding) -> np.ndarray | None:
        """Its own verdicts, if it has another way to them than `outputs`."""
        return None


def runtime(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'A .{extra} file needs its runtime. In tfadv\'s folder, run: pip install ".[{extra}]"'
        ) from None


def chosen_output(names: Mapping[str, int], output: Output) -> int:
    """The position of the class scores, among the outputs that could be those."""
    if output is None and len(names) == 1:
        return next(iter(names.values()))
    if output in names.values() or output in names:
        return names[output] if isinstance(output, str) else int(output or 0)
    raise InputError(
        f"The model has several outputs; expected `output` to be one of {list(names)}, received "
        f"{output!r}."
    )


def in_fixed_batches(
    function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, size: int
) -> np.ndarray:
    """For a model that takes only so many samples."""
    padded = np.resize(x, (-(-len(x) // size), size, *x.shape[1:]))
    return np.concatenate([function(batch) for batch in padded])[: len(x)]
