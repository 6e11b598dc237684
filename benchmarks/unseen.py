"""PGD-20 on kinds of model that tfadv was not tuned for, with the first call included."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from peers import judged, peers
from pgd import STEP, peer_pgd
from subjects import Subject, keras
from timing import timed

import tfadv

layers = keras.layers


def lstm() -> Any:
    return keras.Sequential([keras.Input((64, 8)), layers.LSTM(64), layers.Dense(10, "softmax")])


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


def wide() -> Any:
    hidden = [layers.Dense(2048, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input((512,)), *hidden, layers.Dense(10, "softmax")])


# Each model, its usual number of rows, a budget, and the peer's batch.
MODELS: dict[str, tuple[Callable[[], Any], int, float, int]] = {
    "LSTM": (lstm, 1000, 0.02, 500),
    "transformer": (transformer, 500, 0.02, 125),
    "MobileNetV2": (mobilenet, 64, 0.002, 32),
    "wide dense": (wide, 1000, 0.005, 1000),
}


def compare(name: str, factor: float) -> list[Any]:
    build, usual, eps, batch = MODELS[name]
    keras.utils.set_random_seed(0)
    model, rows = build(), max(round(factor * usual), 1)
    x = np.random.default_rng(0).normal(size=(rows, *model.input_shape[1:])).astype(np.float32)
    subject = Subject(name, model, x, model.predict(x, verbose=0).argmax(axis=1))
    peer = peers(subject, (-100, 100))[-1]
    peer.batch_size = batch
    theirs = [timed(partial(peer_pgd, peer, subject, eps)) for _ in range(2)]
    run = partial(
        tfadv.run, tfadv.Classifier(model), x, subject.y, threat=tfadv.Threat("linf", eps)
    )
    ours = [timed(run) for _ in range(2)]
    equal = partial(run, attack=tfadv.PGD(step_size=STEP * eps), early_stop=False)
    equal(attack=tfadv.PGD(steps=1, step_size=STEP * eps))
    cells = [
        (theirs[0][0], ours[0][0]),
        (theirs[1][0], ours[1][0]),
        (theirs[1][0], timed(equal)[0]),
    ]
    success = f"{judged(subject, theirs[1][1])[0]:.0%}, {ours[1][1].success_rate:.0%}"
    return [name, rows, *(f"{a:.2f}, {b:.2f} ({a / b:.1f}x)" for a, b in cells), success]


def main(*factors: float, only: str = "") -> None:
    """Seconds for Foolbox with tf.function and for tfadv. The weights and rows are random.

    Args:
        factors: Sizes as multiples of the usual one; 0 is one row. The default is 0, 1 and 10.
        only: Time only the models whose name holds this.
    """
    headings = ["", "rows", "first call", "same answer", "equal work", "success"]
    print(tfadv.figures.markdown(headings, []))
    for name in filter(lambda name: only in name, MODELS):
        for factor in factors or (0, 1, 10):
            print(f"| {' | '.join(map(str, compare(name, factor)))} |", flush=True)


if __name__ == "__main__":
    tfadv.cli.script(main)
