"""Open a model file. No code inside it is run."""

import json
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from tfadv.errors import InputError, explained

OWN_SIGNATURE = "tfadv_logits"  # Of a model that tfadv exported.
_OWN_CODE = (
    "For custom layers, Lambda code or a file of weights alone, build the model in a function "
    "and pass file.py:function."
)


class SavedModel:
    """A SavedModel's serving signature, called like a Keras model."""

    def __init__(self, path: Path):
        self.loaded = tf.saved_model.load(str(path))
        signatures = self.loaded.signatures
        if "serving_default" not in signatures and len(signatures) != 1:
            raise InputError(
                f"{path} has no default signature among {list(signatures)}; "
                "return the function to attack from file.py:function."
            )
        preferred = signatures.get(OWN_SIGNATURE) or signatures.get("serving_default")
        self.signature = preferred or next(iter(signatures.values()))
        self.specs = self.signature.structured_input_signature[1]
        self.inputs = list(self.specs.values())

    def __call__(self, x: Any) -> dict[str, tf.Tensor]:
        if not isinstance(x, dict):
            if tf.nest.is_nested(x) and len(self.specs) > 1:
                raise InputError(f"Expected preprocess to return a dict of {list(self.specs)}.")
            x = dict(zip(self.specs, tf.nest.flatten(x), strict=True))
        return self.signature(**{name: tf.cast(x[name], self.specs[name].dtype) for name in x})


def open_model(path: Path) -> Callable[..., Any]:
    """Open a `.keras` file or folder, an `.h5` file of Keras 2 or 3, or a SavedModel folder."""
    if not path.exists():
        raise InputError(f"There is no model at {path}.")
    if (path / "saved_model.pb").exists():
        with explained(f"Cannot open the SavedModel {path}"):
            return SavedModel(path)
    if not (path / "config.json").exists():  # What Keras saves with zipped=False.
        _check_file(path)
    with explained(f"Keras cannot open {path}", _OWN_CODE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Advice to those who wrote the model.
        model = _early_sequential(path)
        return model or keras.models.load_model(path, compile=False, safe_mode=True)


def _check_file(path: Path) -> None:
    if path.suffix not in (".keras", ".h5", ".hdf5"):
        raise InputError(
            f"Expected .keras, .h5, a SavedModel folder or file.py:function, received {path}."
        )
    if path.suffix == ".keras" and h5py.is_hdf5(path):
        raise InputError(f"{path} is HDF5, as early Keras 2 saved it; rename it to end in .h5.")
    if not (zipfile.is_zipfile(path) if path.suffix == ".keras" else h5py.is_hdf5(path)):
        raise InputError(f"{path} is empty, cut short or not a {path.suffix} file.")


def _early_sequential(path: Path) -> keras.Model | None:
    """Rebuild a Sequential of Keras 2.1 or earlier, whose config Keras 3 rejects: a bare list."""
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path) as file:
        entries = json.loads(file.attrs.get("model_config", "{}")).get("config")
    if not isinstance(entries, list):
        return None
    model = keras.Sequential([keras.Input(entries[0]["config"]["batch_input_shape"][1:])])
    for entry in entries:
        if entry["class_name"] == "Lambda":
            raise ValueError("it holds a Lambda layer, whose code is not run")
        if entry["class_name"] != "InputLayer":
            unused = ("batch_input_shape", "_initializer", "_regularizer", "_constraint")
            config = {k: v for k, v in entry["config"].items() if not k.endswith(unused)}
            model.add(getattr(keras.layers, entry["class_name"]).from_config(config))
    model.load_weights(path)
    return model
