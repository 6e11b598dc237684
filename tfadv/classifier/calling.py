"""Call a user's model: preprocess a batch, hand it to the inputs, and pick the scores."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfadv.classifier.columns import as_named_inputs
from tfadv.classifier.files.keras_file import is_keras
from tfadv.classifier.pipelines import transformed
from tfadv.classifier.scalers import Transformer, is_transformer
from tfadv.classifier.scaling import named_inputs
from tfadv.data.dataset import Shape
from tfadv.encoding import ArrayEncoding, Encoding
from tfadv.errors import InputError, NotTraceable, explained
from tfadv.ops.batch import Function


def inputs_of(model: Any) -> list[tf.TensorSpec]:
    return list(getattr(model, "inputs", None) or [])


def preprocessed(
    steps: Sequence[Function | Transformer], wanted: Shape | None, x: tf.Tensor, encoding: Encoding
) -> Any:
    """`x` after each step. A last transformer's columns take the model's `wanted` shape."""
    failure = f"The preprocessing cannot be traced on samples of shape {tuple(x.shape[1:])}"
    for step in steps:
        if is_transformer(step):
            x = transformed(step, x, encoding)
            shape = wanted if step is steps[-1] else None
            if shape and math.prod(size or 0 for size in shape) == math.prod(x.shape[1:]):
                x = tf.reshape(x, [-1, *shape])
        elif callable(step):
            with explained(failure):
                x = step(x)
        else:
            raise InputError(f"Expected a function as preprocess, received {type(step)}.")
        encoding = ArrayEncoding(np.dtype(np.float32))
    return x


def as_inputs(model: Any, x: Any, encoding: Encoding) -> Any:
    """A batch as the model takes it: whole, or a column for each named input."""
    if tf.nest.is_nested(x):
        return x
    inputs = inputs_of(model)
    if named := named_inputs(model):
        tensors = as_named_inputs(x, encoding, list(named.values()))
        takes_list = inputs and not isinstance(model.input, dict)
        return tensors if takes_list else dict(zip(named, tensors, strict=True))
    if len(inputs) > 1:
        choices = {tensor.name: tuple(tensor.shape[1:]) for tensor in inputs}
        raise InputError(
            f"The model has the inputs {choices}; give a `preprocess` that makes all of them."
        )
    return x


def scores(model: Any, x: Any, shape: Shape, output: str | int | None, training: bool) -> tf.Tensor:
    """The model's class scores for its inputs `x`, which were made from samples of `shape`."""
    mode = {"training": training} if is_keras(model) else {}
    with explained(f"The model cannot be traced on samples of shape {shape}", kind=NotTraceable):
        return tf.convert_to_tensor(_chosen(model, model(x, **mode), output))


def _chosen(model: Any, outputs: Any, output: str | int | None) -> tf.Tensor:
    if not tf.nest.is_nested(outputs):
        return outputs
    if isinstance(outputs, dict):
        named = dict(outputs)
    else:
        named = dict(enumerate(outputs))
        named |= zip(getattr(model, "output_names", None) or (), outputs, strict=False)
    if output is None and len(outputs) == 1:
        return next(iter(named.values()))
    if output not in named:
        raise InputError(
            f"The model has several outputs; expected `output` to be one of {list(named)}, "
            f"received {output!r}."
        )
    return named[output]
