"""Import TensorFlow and Keras without their start-up messages."""

import gc
import importlib
import os
import sys
from typing import Any


def import_tensorflow(*, own_process: bool = False) -> None:
    """In a process of its own, the garbage collector never looks at those modules again."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some lines are written from C++ before the log level is read.
    stderr = os.dup(2)
    collecting = gc.isenabled()
    try:
        gc.disable()  # Searching a million new objects for garbage is a fifth of the import.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("tensorflow")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        if own_process:
            gc.freeze()
        if collecting:
            gc.enable()


def __getattr__(name: str) -> Any:
    """`from tfadv.startup import keras` is a quiet `import keras`."""
    if name != "keras":
        raise AttributeError(name)
    import_tensorflow()
    return importlib.import_module(name)
