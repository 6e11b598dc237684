"""Find out how easily a Keras classifier is fooled.

Names load on first use, so that TensorFlow is imported only when it is needed. `__init__.pyi`
lists them, for this loader and for type checkers alike.
"""

import sys

import lazy_loader

from tfadv.utils.startup import import_tensorflow, no_collection

__version__ = "0.4.0"

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_WITHOUT_TENSORFLOW = {
    *("cli", "data", "images", "metrics", "radio", "report", "reporting", "storage", "utils"),
    *("InputError", "Result"),
}


def __getattr__(name: str) -> object:
    if name in __all__ and name not in _WITHOUT_TENSORFLOW and "tensorflow" not in sys.modules:
        with no_collection():
            import_tensorflow()
            return _load(name)
    return _load(name)
