"""Open a Keras file with the Keras that wrote it, since some layers differ between the two."""

import contextlib
import json
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf

from tfadv.classifier.files.channels_first import transpose_where_needed
from tfadv.classifier.files.operations import UNSAFE
from tfadv.errors import InputError, explained

_OWN_CODE = (
    "For custom layers, Lambda code or a file of weights alone, build the model in a function "
    "and pass file.py:function."
)
# tf-keras imports any module that a file names, and calls any of TensorFlow's functions.
_KERAS_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(activations|applications|constraints|engine|initializers|layers|losses"
    r"|metrics|mixed_precision|models|optimizers|regularizers|utils\.feature_space)\b.*)?"
)
_SAFE_FUNCTION = re.compile(
    r"(compat\.v1\.)?((__operators__|bitwise|image|linalg|math|nn|signal|strings)\.\w+|\w+)"
)
_UNSAFE_FUNCTION = re.compile(r"py_func|numpy_function|print|load_|write|read_file", re.I)
_FUNCTION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_OPERATION_MODULES = ("keras.src.ops.numpy", "keras.src.ops.nn", "keras.src.ops.core")


def open_keras(path: Path) -> Any:
    """A `.keras` file or folder, or an `.h5` file."""
    with _explained(path):
        version, config = _described(path)
    if not version.startswith(("1.", "2.")):
        return _with_keras_3(path, config)
    if code := next(filter(None, map(_code_in, _entries(config))), None):
        raise InputError(f"{path} holds {code}, which is not run. {_OWN_CODE}")
    model = _with_keras_2(path)
    transpose_where_needed(model)
    return model


def is_keras(model: object) -> bool:
    """Whether it is a layer or a model of either Keras."""
    return any(
        kind.__name__ == "Layer" and "keras" in kind.__module__ for kind in type(model).__mro__
    )


def in_keras_3(model: Any, path: Path) -> keras.Model:
    """The Keras 2 model of an `.h5` file again, if Keras 3 computes the same."""
    with _explained(path):
        again = keras.models.load_model(path, compile=False, safe_mode=True)
        x = np.random.default_rng(0).normal(size=(8, *model.input_shape[1:])).astype(np.float32)
        is_same = np.allclose(again(x), tf.function(model, autograph=False)(x), atol=1e-4)
    if not is_same:
        raise InputError(f"Keras 3 would compute {path} otherwise; rebuild the model to train it.")
    return again


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    with explained(f"Keras cannot open {path}", _OWN_CODE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Advice to those who wrote the model.
        yield


def _described(path: Path) -> tuple[str, Any]:
    """The version of Keras that wrote it, and the model's config."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            version = np.asarray(file.attrs.get("keras_version", "")).astype(str).item()
            return version, json.loads(file.attrs.get("model_config", "{}"))
    if not (path.is_dir() or (path.suffix == ".keras" and zipfile.is_zipfile(path))):
        raise InputError(f"{path} is empty, cut short or not a {path.suffix} file.")
    root = path if path.is_dir() else zipfile.Path(path)
    about, config = (json.loads((root / f"{n}.json").read_bytes()) for n in ("metadata", "config"))
    return about["keras_version"], config


def _entries(config: Any) -> Iterator[dict[str, Any]]:
    """Each object that a config describes, at any depth."""
    if isinstance(config, dict):
        yield from [config] if "class_name" in config else ()
        config = list(config.values())
    for inner in config if isinstance(config, list) else ():
        yield from _entries(inner)


def _code_in(entry: dict[str, Any]) -> str | None:
    kind = str(entry["class_name"]).rpartition(">")[2]
    config = entry["config"] if isinstance(entry.get("config"), dict) else {}
    if kind in ("Lambda", "__lambda__") or "lambda" in [config.get("function_type")]:
        return "a Lambda layer"
    module = entry.get("module")
    if module is not None and not _KERAS_MODULE.fullmatch(str(module)):
        return f"code of the module {module}"
    if kind == "function" and not str(module).endswith("activations"):
        return f"the function {entry.get('config')}"
    name = str(config.get("function"))
    if kind in _FUNCTION_LAYERS and (
        _UNSAFE_FUNCTION.search(name) or not _SAFE_FUNCTION.fullmatch(name)
    ):
        return f"a call of tf.{name}"
    operation = str(config.get("node_def", {}).get("op", ""))
    return f"the operation {operation}" if UNSAFE.fullmatch(operation) else None


def _with_keras_2(path: Path) -> Any:
    import tf_keras  # Slow to import.

    with _explained(path):
        if not h5py.is_hdf5(path):
            return tf_keras.models.load_model(path, compile=False, safe_mode=True)
        with h5py.File(path) as file:  # Early versions wrote HDF5 under any name.
            return tf_keras.models.load_model(file, compile=False)


def _with_keras_3(path: Path, config: Any) -> keras.Model:
    """An `.h5` file names an operation, such as a division, with no module to find it in."""
    if path.suffix == ".keras" and h5py.is_hdf5(path):
        raise InputError(f"{path} is HDF5; rename it to end in .h5.")
    operations = [e for e in _entries(config) if "module" not in e and _operation_module(e)]
    with _explained(path):
        if not operations:
            return keras.models.load_model(path, compile=False, safe_mode=True)
        for entry in operations:
            entry["module"] = _operation_module(entry)
        is_sequential = config["class_name"] == "Sequential"
        config["module"] = "keras" if is_sequential else "keras.src.models.functional"
        model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        model.load_weights(path)
    return model


def _operation_module(entry: dict[str, Any]) -> str | None:
    if not entry.get("inbound_nodes") or "trainable" in entry["config"]:
        return None
    for module in _OPERATION_MODULES:
        kind = getattr(sys.modules.get(module), entry["class_name"], None)
        if isinstance(kind, type) and issubclass(kind, keras.Operation):
            return module
    return None
