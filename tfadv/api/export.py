"""Write a classifier or an attack as a SavedModel, which needs nothing but TensorFlow."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfadv.api.run import check_budget
from tfadv.attacks import Attack, named
from tfadv.classifier import metadata as card
from tfadv.classifier.classifier import Classifier, wrap
from tfadv.classifier.files import OWN_SIGNATURE
from tfadv.classifier.gradcam import grad_cam
from tfadv.classifier.traced import TracedModel
from tfadv.encoding import ArrayEncoding, Encoding
from tfadv.engine.function import AttackFunction, mapped
from tfadv.errors import InputError, explained
from tfadv.storage import folder
from tfadv.threat.threat import Threat


def export(
    model: Any,
    out: str | Path,
    *,
    attack: Attack | str | None = None,
    threat: Threat | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = "float32",
) -> None:
    """Write a SavedModel to the new folder `out`. Its functions take any number of samples.

    A classifier has `logits(x)`, `probabilities(x)` and, if it has a convolution,
    `grad_cam(x, label)`. An attack has `attack(x, y, seed)`, and gives what `run` gives.

    Args:
        model: A `Classifier`, or anything that one can be made from.
        out: The folder to write.
        attack: One attack, or its name. It is untargeted.
        threat: What the attack may change.
        shape: The shape of a sample, where the model does not state it.
        dtype: The type of the samples. With uint8, examples are whole pixels. A table is float64.
    """
    if (attack is None) != (threat is None):
        raise InputError("Expected an attack and its budget together, or neither.")
    if Path(out).exists() and (not Path(out).is_dir() or any(Path(out).iterdir())):
        raise InputError(f"{out} exists; choose a new folder.")
    classifier = wrap(model)
    sample = classifier.made_up_rows(shape, dtype)
    encoding = classifier.encoding_for(sample)
    network = classifier.network(encoding, encoding.encode(sample))
    rows = tf.TensorSpec((None, *sample.shape[1:]), sample.dtype, "x")
    module = tf.Module()
    module.weights = list(network.variables)
    with folder.staged(Path(out)) as scratch, explained("Cannot export the model"):
        if attack is None or threat is None:
            signatures = _classifier(module, classifier, network, encoding, rows)
        else:
            threat = threat.completed(classifier.bounds, classifier.column_names)
            check_budget(threat, None, encoding)
            attack = named(attack) if isinstance(attack, str) else attack
            logits = network.tuned(min(network.batch_size(64), 64), False)
            logits = dataclasses.replace(logits, xla=False)
            craft = AttackFunction(network, logits, encoding, attack, threat)
            specs = [
                rows,
                tf.TensorSpec([None], tf.int64, "y"),
                tf.TensorSpec([], tf.int64, "seed"),
            ]
            module.attack = _function(lambda x, y, seed: craft(x, y, seed), *specs)
            named_output = _function(
                lambda x, y, seed: {"adversarial": module.attack(x, y, seed)}, *specs
            )
            signatures = {"serving_default": named_output}
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=attack is None)
        tf.saved_model.save(module, str(scratch), signatures, options)
        if attack is None:
            card.write_beside(scratch, classifier.card())


def _classifier(
    module: tf.Module, classifier: Classifier, network: TracedModel, encoding: Encoding, rows: Any
) -> dict[str, Any]:
    def features(x: tf.Tensor) -> tf.Tensor:
        return tf.cast(encoding.encode(x), tf.float32)

    def heat(x: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(grad_cam(network, encoding, x, label))

    module.logits = _function(lambda x: network.logits(features(x)), rows)
    module.probabilities = _function(lambda x: _probabilities(module.logits(x), network), rows)

    def both(x: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = module.logits(x)
        return {"logits": logits, "probabilities": _probabilities(logits, network)}

    # tfadv brings the encoding back from the card, so it needs the model without it.
    inputs = encoding.layout(tf.constant(network.probe)).numpy()
    bare = classifier.network(ArrayEncoding(inputs.dtype), inputs)
    inner = _function(lambda x: bare.logits(x), tf.TensorSpec((None, *inputs.shape[1:]), name="x"))
    signatures = {"serving_default": _function(both, rows), OWN_SIGNATURE: inner}
    with contextlib.suppress(InputError):  # The model has no feature map.
        specs = rows, tf.TensorSpec([None], tf.int64, "label")
        maps = _function(lambda x, label: mapped(heat, 1, tf.float32, features(x), label), *specs)
        maps.get_concrete_function()
        module.grad_cam = maps
        signatures["grad_cam"] = _function(lambda x, label: {"map": maps(x, label)}, *specs)
    return signatures


def _probabilities(logits: tf.Tensor, network: TracedModel) -> tf.Tensor:
    """One output's logit is measured from its threshold, which a probability must not be."""
    return tf.nn.softmax(logits + ([0.0, network.offset] if network.width == 1 else 0.0))


def _function(function: Any, *specs: tf.TensorSpec) -> Any:
    return tf.function(function, specs, autograph=False)
