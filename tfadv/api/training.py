"""Adversarial training through `fit`, and training on several devices."""

import dataclasses
import itertools
import math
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
from tfadv.data.dataset import Dataset, Shape
from tfadv.data.labels import positions
from tfadv.data.objects import is_dataframe
from tfadv.engine.function import AttackFunction, prepare_for_any_samples
from tfadv.engine.problem import Problem
from tfadv.errors import InputError
from tfadv.ops.batch import Function
from tfadv.result import Unit
from tfadv.threat.threat import Threat, Typed, checked_threat
from tfadv.utils.hardware import on_gpu

type Inputs = tf.Tensor | tuple[tf.Tensor, tf.Tensor]  # Samples, or frames and their SNRs.

_BATCH_SIZE = 32  # Keras's default.
_CACHED_VALUES = 2**21  # The most that an attack's batch has in its widest layer, on a CPU.


class AdversarialTraining(keras.Model):
    """Trains `model` on fresh examples against its present weights (Madry et al. 2018).

    Compile and fit this in the model's place, then save or attack the model itself. The attack
    sees the model in inference mode. The training metrics are those of the examples, and the
    validation metrics those of clean samples.

    Args:
        model: A Keras model, or a `Classifier` of one. `fit` then takes the samples as the
            classifier does, so a table's rows are raw.
        threat: What may change. A budget in PNR needs a data set that has the frames' SNRs.
        attack: One attack, or its name. It takes all its steps.
        ramp: The budget grows evenly from 0 over so many steps.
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
        ramp: int = 0,
        shape: Shape | None = None,
        seed: int = 0,
    ):
        super().__init__()
        self.classifier = trainable(model)
        self.model = self.classifier.model
        self.threat = checked_threat(threat)
        self.attack = as_method(attack)
        self.ramp = ramp
        self.seed = seed
        self._craft: AttackFunction | None = None
        if not self._needs_data(shape):
            self._prepare(None, shape=shape)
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
            self._prepare_for_batches_like(first)
        elif isinstance(x, keras.utils.PyDataset):
            self._prepare_for_batches_like(x[0])
        elif isinstance(x, tf.data.Dataset):
            self._prepare_for_batches_like(next(iter(x)))
        else:
            batch_size = (args[0] if args else kwargs.get("batch_size")) or _BATCH_SIZE
            problem = self._prepare(self._labelled(x, y), batch_size)
            x, y = _for_keras(problem.data, y)
            x = (x, problem.data.snr) if problem.budgets.unit == "pnr" else x
        if (validation := kwargs.get("validation_data")) is not None:
            kwargs["validation_data"] = self._like_training(validation)
        return super().fit(x, y, *args, **kwargs)

    def _prepare_for_batches_like(self, batch: object) -> None:
        """Only whether a stream's labels are sets matters, not what they are."""
        x = _samples_of(batch)
        y = np.asarray(keras.utils.unpack_x_y_sample_weight(batch)[1])
        is_set = y.ndim == 2 and y.shape[1] > 1 and not np.allclose(y.sum(axis=1), 1, atol=1e-3)
        labels = (y > 0.5).astype(np.int64) if is_set else np.zeros(len(x), np.int64)
        self._prepare(Dataset(x=x, y=labels), len(x))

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
        encoding = self._prepared.problem.encoding
        return self.classifier.forward(encoding.layout(self._features(x)), encoding, training)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        return super().train_step((self._inputs_to_train_on(x, y), y, weights))

    def _inputs_to_train_on(self, x: Inputs, y: tf.Tensor) -> tf.Tensor:
        step = tf.cast(self.optimizer.iterations, tf.int64)
        return self._examples(self._prepared, x, y, step, self._share_of_budget(step))

    def _share_of_budget(self, step: tf.Tensor) -> tf.Tensor | float:
        return tf.minimum(tf.cast(step + 1, tf.float32) / self.ramp, 1.0) if self.ramp else 1.0

    def _examples(
        self,
        craft: AttackFunction,
        x: Inputs,
        y: tf.Tensor,
        step: tf.Tensor,
        share: tf.Tensor | float = 1.0,
    ) -> tf.Tensor:
        one_hot = len(y.shape) > 1 and y.shape[-1] != 1
        labels = tf.argmax(y, -1) if one_hot else tf.reshape(tf.cast(y, tf.float32) + 0.5, [-1])
        labels = tf.cast(y, tf.float32) + 0.5 if craft.problem.model.multi_label else labels
        snr = x[1] if isinstance(x, tuple) else None
        seed = step + (self.seed << 32)
        return tf.stop_gradient(craft(self._samples(x), labels, seed, snr, share))

    def _samples(self, x: Inputs) -> tf.Tensor:
        like = self._prepared.problem.data.x
        samples = tf.cast(x[0] if isinstance(x, tuple) else x, like.dtype)
        return tf.ensure_shape(samples, (None, *like.shape[1:]))

    def _features(self, x: Inputs) -> tf.Tensor:
        problem = self._prepared.problem
        samples = tf.cast(x[0] if isinstance(x, tuple) else x, problem.data.x.dtype)
        return tf.cast(problem.encoding.encode(samples), tf.float32)

    @property
    def _prepared(self) -> AttackFunction:
        if self._craft is None:
            raise InputError("The model does not tell what its samples are like; use `fit` first.")
        return self._craft

    def _needs_data(self, shape: Shape | None) -> bool:
        """Whether only the data can tell the samples' shape, their unit or the rules' columns."""
        if (scaling := self.classifier.scaling) and scaling.by_column:
            return True
        if self.threat.decibels or self.threat.channel:
            return True
        if (encoding := self.classifier.encoding) is not None:
            return not encoding.is_scaled
        if isinstance(eps := self.threat.eps, Typed) and eps.grey_levels and not self.threat.bounds:
            return True
        rules = self.threat.rules
        return not sample_shape(self.classifier, shape) or bool(rules and rules.columns is None)

    def _prepare(
        self, data: object, batch_size: int = _BATCH_SIZE, shape: Shape | None = None
    ) -> Problem:
        problem = prepare_for_any_samples(self.classifier, data, self.threat, shape)
        for caution in () if data is None else (*problem.warnings, *problem.cautions):
            warnings.warn(caution, stacklevel=3)
        self._craft = live_attack(with_live_weights(problem), self.attack, batch_size)
        self.train_function = self.test_function = self.predict_function = None
        return problem


def trainable(model: ModelLike) -> Classifier:
    """A new `Classifier` whose model is in Keras 3. It shares the weights of one that was."""
    classifier = Classifier(model)
    opened = classifier.model
    is_keras_2 = is_keras(opened) and not isinstance(opened, keras.Layer)
    if is_keras_2 and (path := Path(classifier.source or "")).is_file():
        classifier.model = in_keras_3(opened, path)
    if not isinstance(classifier.model, keras.Layer):
        received = classifier.source or type(opened).__name__
        raise InputError(f"Expected a Keras 3 model to train, received {received}.")
    return classifier


def with_live_weights(problem: Problem, forward: Function | None = None) -> Problem:
    """The problem for a model that is being trained, with one sample to stand for the data."""
    traced = problem.traced
    live = type(traced)(
        traced.source, forward or traced.forward, traced.probe, traced.labelling, live_weights=True
    )
    return dataclasses.replace(problem, model=live, data=problem.data.take(problem.index[:1]))


def live_attack(problem: Problem, attack: Method, batch_size: int) -> AttackFunction:
    """It takes a batch whole, or in equal parts that stay in the cache."""
    widest = problem.model.batch_sizes.widest * problem.draws
    parts = 1 if on_gpu() else min(math.ceil(batch_size * widest / _CACHED_VALUES), batch_size)
    search = problem.searched(problem.model.exact, math.ceil(batch_size / parts))
    return AttackFunction(problem, search, attack, judged=False)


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


def steps_per_execution(strategy: tf.distribute.Strategy) -> int:
    """Several steps a call save Python's time, but Keras fails to run them on several devices."""
    return 16 if strategy.num_replicas_in_sync == 1 else 1


def strategy() -> tf.distribute.Strategy:
    """Mirror the model over all devices if there are several. Build and compile in its scope."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) < 2:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in devices])
