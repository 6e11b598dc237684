"""A SavedModel as a model."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfadv.classifier.files.operations import unsafe_operations
from tfadv.errors import InputError, explained, listed

OWN_SIGNATURE = "tfadv_logits"  # Of a model that tfadv exported.


class SavedModel:
    """Its serving signature, called like a Keras model."""

    def __init__(self, path: Path):
        failure = f"Cannot open the SavedModel {path}"
        with explained(failure):
            stored = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())
        if unsafe := sorted(set().union(*map(unsafe_operations, stored.meta_graphs))):
            raise InputError(
                f"{path} holds operations that touch files or run code: {listed(unsafe)}. If you "
                "trust it, load it in a function of your own and pass file.py:function."
            )
        with explained(failure):
            self.loaded = tf.saved_model.load(str(path))
        signatures = self.loaded.signatures
        if "serving_default" not in signatures and len(signatures) != 1:
            raise InputError(
                f"{path} has no default signature among {list(signatures)}; "
                "return the function to attack from file.py:function."
            )
        preferred = signatures.get(OWN_SIGNATURE) or signatures.get("serving_default")
        self.signature = preferred or next(iter(signatures.values()))
        self.input = self.signature.structured_input_signature[1]
        self.inputs = list(self.input.values())

    def __call__(self, x: Any) -> dict[str, tf.Tensor]:
        if not isinstance(x, dict):
            if tf.nest.is_nested(x) and len(self.input) > 1:
                raise InputError(f"Expected preprocess to return a dict of {list(self.input)}.")
            x = dict(zip(self.input, tf.nest.flatten(x), strict=True))
        x = {name: tf.cast(x[name], self.input[name].dtype) for name in x}
        size = self.inputs[0].shape[0] if self.inputs[0].shape.rank else None
        return self.signature(**x) if size is None else self._in_batches_of(size, x)

    def _in_batches_of(self, size: int, x: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """For a signature that takes only so many samples."""
        first = next(iter(x.values()))
        total = tf.shape(first)[0]
        rows = tf.reshape(tf.range(-(-total // size) * size) % total, (-1, size))
        batches = {name: tf.gather(tensor, rows) for name, tensor in x.items()}
        types = {name: out.dtype for name, out in self.signature.structured_outputs.items()}
        outputs = tf.map_fn(lambda each: self.signature(**each), batches, fn_output_signature=types)
        return {
            name: tf.ensure_shape(
                tf.reshape(out, (-1, *out.shape[2:]))[:total], (first.shape[0], *out.shape[2:])
            )
            for name, out in outputs.items()
        }
