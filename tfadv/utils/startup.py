"""Import TensorFlow when it is first needed."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator


def import_tensorflow(*, freeze: bool = False) -> None:
    """Import it with Keras on its backend, unless the user has chosen another.

    With `freeze`, the garbage collector never looks at any object that exists by then again.
    """
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    with no_collection(freeze=freeze):
        importlib.import_module("tensorflow")


@contextlib.contextmanager
def no_collection(*, freeze: bool = False) -> Iterator[None]:
    """For an import. Searching its million new objects for garbage would be a fifth of its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        elif not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # They are now of the oldest generation, which is seldom searched.
        if collecting:
            gc.enable()
