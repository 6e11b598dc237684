"""Kinds of model that tfadv was not tuned for, with random weights, and the papers' small ones."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from subjects import Subject, keras
from timing import scaled

import tfadv

layers = keras.layers


def lstm() -> Any:
    return keras.Sequential([keras.Input((64, 8)), layers.LSTM(64), layers.Dense(10, "softmax")])


def cnn_lstm() -> Any:
    """As on RadioML 2016's frames of 128 samples."""
    blocks = [
        layer
        for _ in range(2)
        for layer in (layers.Conv1D(64, 7, padding="same", activation="relu"), layers.MaxPool1D(2))
    ]
    head = layers.LSTM(64), layers.Dense(10, "softmax")
    return keras.Sequential([keras.Input((128, 2)), *blocks, *head])


def transformer() -> Any:
    x = layers.Dense(64)(steps := keras.Input((32, 16)))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, "gelu")(x)))
    return keras.Model(steps, layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(x)))


def mobilenet() -> Any:
    model = keras.applications.MobileNetV2((96, 96, 3), weights=None, classes=10)
    for layer in model.layers:  # Random weights give no signal until the statistics fit them.
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.random.default_rng(1).normal(size=(16, 96, 96, 3)), training=True)
    return model


def dense(inputs: int, *widths: int) -> Any:
    hidden = [layers.Dense(width, "relu") for width in widths]
    return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(10, "softmax")])


@dataclasses.dataclass(frozen=True)
class Kind:
    """How to build a model, and the rows of a usual job on it."""

    name: str
    build: Callable[[], Any]
    usual: int

    def subject(self, factor: float) -> Subject:
        """`factor` times the usual rows, and at least one. tfadv has not yet seen the model."""
        keras.utils.set_random_seed(0)
        model = self.build()
        rows = scaled(self.usual, factor)
        x = np.random.default_rng(0).normal(size=(rows, *model.input_shape[1:])).astype(np.float32)
        if self.name == "radio CNN":
            x = tfadv.data.generate_radio(rows).x[:]
        parts = np.array_split(x, -(-x.size // 2**20))
        return Subject(self.name, model, x, np.concatenate([model(p) for p in parts]).argmax(1))


KINDS = {
    kind.name: kind
    for kind in (
        Kind("LSTM", lstm, 1000),
        Kind("CNN with LSTM", cnn_lstm, 500),
        Kind("transformer", transformer, 500),
        Kind("MobileNetV2", mobilenet, 64),
        Kind("wide dense", lambda: dense(512, 2048, 2048), 1000),
        Kind("radio CNN", lambda: tfadv.Classifier(tfadv.models.RADIO_CNN).model, 256),
        Kind("LeNet-5", lambda: tfadv.models.lenet5(12, 16), 10_000),
        Kind("small dense", lambda: dense(23, 128, 64), 23_081),
    )
}
