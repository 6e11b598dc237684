"""Write a classifier or an attack as a SavedModel, which needs nothing but TensorFlow."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from tfadv.attacks import Method, as_method
from tfadv.classifier import metadata
from tfadv.classifier.classifier import ModelLike, as_classifier
from tfadv.classifier.files.saved_model import OWN_SIGNATURE
from tfadv.classifier.gradcam import grad_cam
from tfadv.classifier.metadata import Metadata
from tfadv.classifier.scaling import layers_of
from tfadv.data.dataset import Shape
from tfadv.encoding import TableEncoding
from tfadv.engine.function import AttackFunction, prepare_for_any_samples
from tfadv.engine.problem import Problem
from tfadv.errors import InputError, explained
from tfadv.ops.batch import map_batches
from tfadv.result import Unit
from tfadv.storage import plain, staged
from tfadv.threat.threat import Threat

Signatures = dict[str, Callable[..., object]]

_BATCH_SIZE = 64


def export(
    model: ModelLike,
    out: str | Path,
    *,
    attack: Method | str | None = None,
    threat: Threat | None = None,
    data: object = None,
    shape: Shape | None = None,
    dtype: DTypeLike = "float32",
) -> Unit:
    """Write a SavedModel to the new folder `out`. Its functions take any number of samples.

    A classifier has `logits(x)`, `probabilities(x)` and, if it has a convolution,
    `grad_cam(x, label)`. An attack has `attack(x, y, seed)`, and gives what `run` gives; `y` holds
    the model's class numbers.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        out: The folder to write.
        attack: One attack, or its name. It is untargeted.
        threat: What the attack may change.
        data: Samples like those that it will get. They settle the shape, the type, the range of
            pixels, and a table's columns and units, as they do for `run`.
        shape: Without data, the shape of a sample, where the model does not state it.
        dtype: Without data, the samples' type. With uint8, examples are whole pixels. A table is
            float64.

    Returns:
        The unit that the budget is in.
    """
    out = Path(out)
    if (attack is None) != (threat is None):
        raise InputError("Expected an attack and its budget together, or neither.")
    if data is not None and (shape is not None or np.dtype(dtype) != np.float32):
        raise InputError("The data settles the samples' shape and type; give one or the other.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists; choose a new folder.")
    classifier = as_classifier(model)
    problem = prepare_for_any_samples(classifier, data, threat, shape, dtype)
    samples = tf.TensorSpec((None, *problem.data.x.shape[1:]), problem.data.x.dtype, "x")
    module = tf.Module()
    module.weights = list(problem.traced.variables)
    layers = layers_of(classifier.model)
    module.tables = [layer.lookup_table for layer in layers if hasattr(layer, "lookup_table")]
    if attack is None:
        signatures = _add_classifier(module, problem, samples)
    else:
        signatures = _add_attack(module, problem, samples, as_method(attack), data is None)
    with staged(out) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=attack is None)
        with explained("Cannot export the model"):
            tf.saved_model.save(module, str(scratch), signatures, options)
        if attack is None:
            own = problem.encoding
            known = Metadata(
                classes=classifier.classes,
                encoding=own
                if isinstance(own, TableEncoding) and own.groups
                else classifier.encoding,
                split=classifier.split,
                bounds=plain(classifier.bounds),
                pixels=None if isinstance(classifier.model, tuple) else classifier.pixels,
                saved_scaling=classifier.scaling,
                multi_label=problem.model.multi_label or None,
            )
            metadata.write_beside(scratch, known)
    return problem.budgets.unit


def _add_attack(
    module: tf.Module, problem: Problem, samples: tf.TensorSpec, attack: Method, made_up: bool
) -> Signatures:
    model = problem.model
    batch_size = min(model.batch_sizes.for_samples(_BATCH_SIZE), _BATCH_SIZE)
    search = problem.searched(model.tuned, batch_size)
    craft = AttackFunction(problem, search, attack)

    def checked(x: tf.Tensor, y: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies(_range_checks(problem, x) if made_up else []):
            return craft(tf.identity(x), y, seed)

    labels = [None, *[model.class_count] * model.multi_label]
    specs = samples, tf.TensorSpec(labels, tf.int64, "y"), tf.TensorSpec([], tf.int64, "seed")
    module.attack = _function(checked, *specs)
    named = _function(lambda x, y, seed: {"adversarial": module.attack(x, y, seed)}, *specs)
    return {"serving_default": named}


def _range_checks(problem: Problem, x: tf.Tensor) -> list[tf.Operation]:
    """Where the pixels' range was unknown, refuse 0–255 images if the budget suits only 0–1."""
    (eps,) = problem.budgets.levels
    threat = problem.threat
    is_open = problem.data.kind == "image" and threat.bounds is None
    if not (is_open and threat.norm == "linf" and problem.budgets.unit == "data" and 0 < eps < 1):
        return []
    highest = tf.reduce_max(x)
    like_bytes = (highest > 200) | ((highest > 1) & tf.reduce_all(x == tf.round(x)))
    like_bytes &= (tf.reduce_min(x) >= 0) & (highest <= 255)
    message = f"A budget of {eps:.3g} is under one grey level of these 0-255 images."
    return [tf.debugging.Assert(~like_bytes, [message])]


def _add_classifier(module: tf.Module, problem: Problem, samples: tf.TensorSpec) -> Signatures:
    model = problem.traced
    encoding = problem.encoding

    def features(x: tf.Tensor) -> tf.Tensor:
        return tf.cast(encoding.encode(x), tf.float32)

    def both(x: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = module.logits(x)
        return {"logits": logits, "probabilities": model.probabilities(logits)}

    def heat(x: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(grad_cam(model, encoding, x, label))

    module.logits = _function(lambda x: model.logits(features(x)), samples)
    module.probabilities = _function(lambda x: both(x)["probabilities"], samples)

    # tfadv brings the encoding back from the metadata, so it needs the model without it.
    bare = problem.without_encoding()
    inner = _function(lambda x: bare.logits(x), tf.TensorSpec((None, *bare.shape), name="x"))
    signatures = {"serving_default": _function(both, samples), OWN_SIGNATURE: inner}
    with contextlib.suppress(InputError):  # The model has no feature map.
        specs = samples, tf.TensorSpec([None], tf.int64, "label")
        maps = _function(
            lambda x, label: map_batches(heat, 1, "float32", features(x), label), *specs
        )
        module.grad_cam = maps
        signatures["grad_cam"] = _function(lambda x, label: {"map": maps(x, label)}, *specs)
    return signatures


def _function(function: Callable[..., object], *specs: tf.TensorSpec) -> Callable[..., tf.Tensor]:
    """Traced at once, so that an error of the trace is not taken for one of saving."""
    traced = tf.function(function, specs, autograph=False)
    traced.get_concrete_function()
    return traced
