"""Adversarial training through `fit`, and training on several devices."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.attacks import PGD, Method, as_method
from tfadv.classifier.classifier import Classifier, ModelLike
from tfadv.classifier.files.keras_file import in_keras_3, is_keras
from tfadv.classifier.stand_in import sample_shape
from tfadv.classifier.traced import TracedModel
from tfadv.data.dataset import Dataset, Shape
from tfadv.data.labels import positions
from tfadv.data.objects import is_dataframe
from tfadv.engine.function import AttackFunction, prepare_for_any_samples
from tfadv.engine.problem import Problem
from tfadv.errors import InputError
from tfadv.result import Unit
from tfadv.threat.threat import Threat, Typed, checked_threat

_BATCH_SIZE = 32


class AdversarialTraining(keras.Model):
    """Trains `model` on fresh examples against its present weights (Madry et al. 2018).

    Compile and fit this in the model's place, then save or attack the model itself. The attack
    sees the model in inference mode. The training metrics are those of the examples, and the
    validation metrics those of clean samples.

    Args:
        model: A Keras model, or a `Classifier` of one. `fit` then takes the samples as the
            classifier does, so a table's rows are raw.
        threat: What may change.
        attack: One attack, or its name. It takes all its steps.
        shape: The shape of a sample, where the model does not state it and `fit` is not used.
        seed: Fixes the attack's random draws.

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    >>> trainer = AdversarialTraining(model, threat=Threat("linf", 0.1))
    >>> trainer.compile("adam", "sparse_categorical_crossentropy")
    >>> history = trainer.fit(tf.eye(4), tf.constant([0, 0, 1, 1]), verbose=0)
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        threat: Threat,
        attack: Method | str = PGD(steps=5),  # noqa: B008 (an attack is frozen)
        shape: Shape | None = None,
        seed: int = 0,
    ):
        super().__init__()
        self.classifier = Classifier(model)
        opened = self.classifier.model
        is_keras_2 = is_keras(opened) and not isinstance(opened, keras.Layer)
        if is_keras_2 and (path := Path(self.classifier.source or "")).is_file():
            self.classifier.model = in_keras_3(opened, path)
        if not isinstance(self.classifier.model, keras.Layer):
            raise InputError(
                f"Expected a Keras 3 model to train, received {self.classifier.model}."
            )
        self.model = self.classifier.model
        self.threat = checked_threat(threat)
        self.attack = as_method(attack)
        self.seed = seed
        self._craft: AttackFunction | None = None
        if not self._needs_data(shape):
            self._prepare(None, shape)
        self.built = True

    @property
    def unit(self) -> Unit:
        """What the budget is in, for the data of the last `fit`."""
        return self._prepared.problem.budgets.unit

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras's `fit`, which also takes a file, a DataFrame or a `tfadv.data` data set.

        The data settles its kind, bounds and unit as it does for `tfadv.run`; a stream, by its
        first batch. `validation_data` is matched to it by the names of its classes and columns.
        """
        if isinstance(x, Iterator):
            first = next(x)
            x = (batch for batch in itertools.chain([first], x))
            self._prepare(self._batch_of(first))
        elif isinstance(x, keras.utils.PyDataset):
            self._prepare(self._batch_of(x[0]))
        elif isinstance(x, tf.data.Dataset):
            self._prepare(self._batch_of(next(iter(x))))
        else:
            data = self._prepare(self._labelled(x, y)).data
            x, y = _for_keras(data, y)
        if (validation := kwargs.get("validation_data")) is not None:
            kwargs["validation_data"] = self._like_training(validation)
        return super().fit(x, y, *args, **kwargs)

    def _batch_of(self, batch: object) -> Dataset:
        """A stream's first batch. Only whether its labels are sets matters, not what they are."""
        x = _samples_of(batch)
        y = np.asarray(keras.utils.unpack_x_y_sample_weight(batch)[1])
        is_set = y.ndim == 2 and y.shape[1] > 1 and not np.allclose(y.sum(axis=1), 1, atol=1e-3)
        return Dataset(x=x, y=(y > 0.5).astype(np.int64) if is_set else np.zeros(len(x), np.int64))

    def _labelled(self, x: object, y: ArrayLike | None) -> Dataset:
        """The data, with the labels that are given apart. Keras's soft labels are rounded."""
        x = x if _has_names(x) else _samples_of((x,))
        if isinstance(x, str | Path):
            x = self.classifier.load(x)
        if y is not None and np.asarray(y).dtype.kind == "f":
            y = np.asarray(y)
            is_one_class = y.size > len(y) and np.allclose(y.sum(axis=1), 1, atol=1e-3)
            y = y.argmax(axis=1) if is_one_class else np.rint(y)
        return self.classifier.load(x if y is None else (x, y))

    def _like_training(self, given: Any) -> object:
        x, y, *weights = given if isinstance(given, tuple | list) else (given, None)
        if not (_has_names(x) or _are_names(y)):
            return given
        training = self._prepared.problem.data
        data = self._labelled(x, y)
        if data.classes and training.classes:
            positions(data.classes, training.classes, "validation_data")
        data = data.labelled_as(training.classes)
        if training.columns:
            data = data.with_columns(training.columns)
        return *_for_keras(data, y), *weights

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        problem = self._prepared.problem
        features = problem.encoding.encode(tf.cast(x, problem.data.x.dtype))
        inputs = problem.encoding.layout(tf.cast(features, tf.float32))
        return self.classifier.forward(inputs, problem.encoding, training)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        craft = self._prepared
        like = craft.problem.data.x
        x = tf.ensure_shape(tf.cast(x, like.dtype), (None, *like.shape[1:]))
        one_hot = len(y.shape) > 1 and y.shape[-1] != 1
        labels = tf.argmax(y, -1) if one_hot else tf.reshape(tf.cast(y, tf.float32) + 0.5, [-1])
        labels = tf.cast(y, tf.float32) + 0.5 if craft.problem.model.multi_label else labels
        seed = tf.cast(self.optimizer.iterations, tf.int64) + (self.seed << 32)
        return super().train_step((tf.stop_gradient(craft(x, labels, seed)), y, weights))

    @property
    def _prepared(self) -> AttackFunction:
        if self._craft is None:
            raise InputError("The model does not tell what its samples are like; use `fit` first.")
        return self._craft

    def _needs_data(self, shape: Shape | None) -> bool:
        """Whether only the data can tell the samples' shape, their unit or the rules' columns."""
        if (scaling := self.classifier.scaling) and scaling.by_column:
            return True
        if (encoding := self.classifier.encoding) is not None:
            return not encoding.is_scaled
        if isinstance(eps := self.threat.eps, Typed) and eps.grey_levels and not self.threat.bounds:
            return True
        rules = self.threat.rules
        return not sample_shape(self.classifier, shape) or bool(rules and rules.columns is None)

    def _prepare(self, data: object, shape: Shape | None = None) -> Problem:
        problem = prepare_for_any_samples(self.classifier, data, self.threat, shape)
        for caution in () if data is None else (*problem.warnings, *problem.cautions):
            warnings.warn(caution, stacklevel=3)
        traced = problem.traced
        live = TracedModel(
            traced.source,
            traced.forward,
            traced.probe,
            traced.labelling,
            live_weights=True,
        )
        few = problem.data.take(problem.index[:1])  # Its shape and type, without holding it all.
        kept = dataclasses.replace(problem, model=live, data=few)
        self._craft = AttackFunction(kept, live.exact(_BATCH_SIZE), self.attack, judged=False)
        self.train_function = self.test_function = self.predict_function = None
        return problem


def _has_names(x: object) -> bool:
    return isinstance(x, Dataset | str | Path) or is_dataframe(x)


def _are_names(y: ArrayLike | None) -> bool:
    return y is not None and np.asarray(y).dtype.kind in "USO"


def _samples_of(batch: object) -> np.ndarray:
    """Keras trains on float64 as float32."""
    samples = np.asarray(keras.utils.unpack_x_y_sample_weight(batch)[0])
    return samples.astype(np.float32) if samples.dtype == np.float64 else samples


def _for_keras(data: Dataset, y: ArrayLike | None) -> tuple[np.ndarray, ArrayLike]:
    """Labels that came as numbers keep their form, which the loss expects."""
    if data.y is None:
        raise InputError(f"Expected labels to train on, and {data.source} has none.")
    return data.x[:], data.y if y is None or _are_names(y) else y


def strategy() -> tf.distribute.Strategy:
    """Mirror the model over all devices if there are several. Build and compile in its scope."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) < 2:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in devices])
