"""Adversarial training through `fit`, and training on several devices."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfadv.api.run import check_budget
from tfadv.attacks import PGD, Attack, named
from tfadv.classifier.classifier import Classifier
from tfadv.engine.function import AttackFunction
from tfadv.errors import InputError
from tfadv.threat.threat import Threat


class AdversarialTraining(keras.Model):
    """Trains `model` on fresh examples against its present weights (Madry et al. 2018).

    Compile and fit this in the model's place, then save or attack the model itself. The attack
    sees the model in inference mode. Validation uses the clean samples.

    Args:
        model: A Keras model, or a `Classifier` of one. `fit` then takes the samples as the
            classifier does, so a table's are raw.
        threat: What may change.
        attack: One attack, or its name. It takes all its steps.
        shape: The shape of a sample, where the model does not state it.
        seed: Fixes the attack's random draws.

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    >>> trainer = AdversarialTraining(model, threat=Threat("linf", 0.1))
    >>> trainer.compile("adam", "sparse_categorical_crossentropy")
    >>> history = trainer.fit(tf.eye(4), tf.constant([0, 0, 1, 1]), verbose=0)
    """

    def __init__(
        self,
        model: Any,
        *,
        threat: Threat,
        attack: Attack | str = PGD(steps=5),  # noqa: B008 (an attack is frozen)
        shape: Sequence[int] | None = None,
        seed: int = 0,
    ):
        super().__init__()
        classifier = Classifier(model)
        if not isinstance(classifier.model, keras.Layer):
            raise InputError(f"Expected a Keras model to train, received {classifier.model}.")
        sample = classifier.made_up_rows(shape)
        encoding = classifier.encoding_for(sample)
        network = classifier.network(encoding, encoding.encode(sample))
        network.programs = lambda size: None  # A rewritten copy would keep the first weights.
        threat = threat.completed(classifier.bounds, classifier.column_names)
        check_budget(threat, None, encoding)
        attack = named(attack) if isinstance(attack, str) else attack
        logits = dataclasses.replace(network.plain(32), xla=False)
        self.model = classifier.model
        self.seed = seed
        self._type = sample.dtype
        craft = AttackFunction(network, logits, encoding, attack, threat, judged=False)
        # Keras would wrap and search any container that is set as an attribute.
        self._parts = lambda: (classifier, encoding, craft)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        classifier, encoding, _ = self._parts()
        features = tf.cast(encoding.encode(tf.cast(x, self._type)), tf.float32)
        return classifier.forward(encoding.layout(features), training)

    def train_step(self, data: Any) -> Any:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        *_, craft = self._parts()
        one_hot = len(y.shape) > 1 and y.shape[-1] != 1
        labels = tf.argmax(y, -1) if one_hot else tf.reshape(tf.cast(y, tf.float32) + 0.5, [-1])
        x = tf.ensure_shape(tf.cast(x, self._type), (None, *craft.network.shape))
        seed = tf.cast(self.optimizer.iterations, tf.int64) + (self.seed << 32)
        return super().train_step((tf.stop_gradient(craft(x, labels, seed)), y, weights))


def strategy() -> tf.distribute.Strategy:
    """Mirror the model over all devices if there are several. Build and compile in its scope."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) < 2:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in devices])
