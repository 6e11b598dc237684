"""Import TensorFlow when it is first needed."""

import contextlib
import gc
import importlib
import os
import platform
import sys
from collections.abc import Iterator


def import_tensorflow(*, freeze: bool = False) -> None:
    """Import it with Keras on its backend, and with oneDNN, unless the user has chosen otherwise.

    With `freeze`, the garbage collector never looks at any object that exists by then again.
    """
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # TensorFlow leaves it off on a CPU with only AVX2, and then has no channels_first pooling.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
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
