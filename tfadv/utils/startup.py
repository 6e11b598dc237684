"""Import TensorFlow when it is first needed."""

import gc
import importlib
import os
import sys


def import_tensorflow(*, freeze: bool = False) -> None:
    """Import it with Keras on its backend, unless the user has chosen another.

    With `freeze`, the garbage collector never looks at any object that exists by then again.
    """
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    collecting = gc.isenabled()
    gc.disable()  # Searching a million new objects for garbage is a fifth of the import.
    try:
        importlib.import_module("tensorflow")
    finally:
        if freeze:
            gc.freeze()
        if collecting:
            gc.enable()
