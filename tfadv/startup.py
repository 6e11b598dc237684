"""Import TensorFlow and Keras without their start-up messages."""

import importlib
import os
import sys
from typing import Any


def import_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some lines are written from C++ before the log level is read.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("tensorflow")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def __getattr__(name: str) -> Any:
    """`from tfadv.startup import keras` is a quiet `import keras`."""
    if name != "keras":
        raise AttributeError(name)
    import_tensorflow()
    return importlib.import_module(name)
