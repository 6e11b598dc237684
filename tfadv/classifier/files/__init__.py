"""Open a model file. No code inside it is run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfadv.classifier.files.keras_file import open_keras
from tfadv.classifier.files.saved_model import SavedModel
from tfadv.classifier.opaque.base import Opaque
from tfadv.classifier.opaque.onnx_file import OnnxFile
from tfadv.classifier.opaque.tflite_file import TFLiteFile
from tfadv.errors import InputError

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth")


def open_model(path: Path) -> Callable[..., Any] | Opaque:
    if not path.exists():
        raise InputError(f"There is no model at {path}.")
    suffix = path.suffix.lower()
    if (path / "saved_model.pb").exists():
        return SavedModel(path)
    if (path / "config.json").exists() or suffix in (".keras", ".h5", ".hdf5"):
        return open_keras(path)
    if suffix in (".tflite", ".onnx"):
        return TFLiteFile(path) if suffix == ".tflite" else OnnxFile(path)
    if suffix in _PICKLES:
        raise InputError(
            f"{path} is a pickle, and opening one runs its code. If you trust it, load it in a "
            "function of your own and pass file.py:function."
        )
    raise InputError(
        "Expected .keras, .h5, .tflite, .onnx, a SavedModel folder or file.py:function, received "
        f"{path}."
    )
