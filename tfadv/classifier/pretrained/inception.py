"""InceptionV4 (Szegedy et al. 2017). Layers carry the names of timm's weights."""

from typing import Any

import keras
from keras import layers

_ROW7 = (1, 7)
_COLUMN7 = (7, 1)
_ROW3 = (1, 3)
_COLUMN3 = (3, 1)

# A block is its parallel branches. A step is a pooling, or (filters, taps) with "same" padding,
# or (filters, taps, stride) with none.
_STEM = [
    {"maxpool": ["max"], "conv": [(96, 3, 2)]},
    {
        "branch0": [(64, 1), (96, 3, 1)],
        "branch1": [(64, 1), (64, _ROW7), (64, _COLUMN7), (96, 3, 1)],
    },
    {"conv": [(192, 3, 2)], "maxpool": ["max"]},
]
_A = {
    "branch0": [(96, 1)],
    "branch1": [(64, 1), (96, 3)],
    "branch2": [(64, 1), (96, 3), (96, 3)],
    "branch3": ["mean", (96, 1)],
}
_REDUCE_A = {
    "branch0": [(384, 3, 2)],
    "branch1": [(192, 1), (224, 3), (256, 3, 2)],
    "branch2": ["max"],
}
_B = {
    "branch0": [(384, 1)],
    "branch1": [(192, 1), (224, _ROW7), (256, _COLUMN7)],
    "branch2": [(192, 1), (192, _COLUMN7), (224, _ROW7), (224, _COLUMN7), (256, _ROW7)],
    "branch3": ["mean", (128, 1)],
}
_REDUCE_B = {
    "branch0": [(192, 1), (192, 3, 2)],
    "branch1": [(256, 1), (256, _ROW7), (320, _COLUMN7), (320, 3, 2)],
    "branch2": ["max"],
}


def inception_v4(classes: int = 1000) -> keras.Model:
    """From 299 × 299 images in [-1, 1] to logits."""
    images = x = keras.Input((299, 299, 3), name="images")
    for i, step in enumerate([(32, 3, 2), (32, 3, 1), (64, 3)]):
        x = _step(x, step, f"features.{i}")
    blocks: list[Any] = [*_STEM, *[_A] * 4, _REDUCE_A, *[_B] * 7, _REDUCE_B]
    for i, block in enumerate(blocks, 3):
        x = layers.Concatenate()([_branch(x, s, f"features.{i}.{n}") for n, s in block.items()])
    for i in range(19, 22):
        x = _forked(x, f"features.{i}.branch")
    logits = layers.Dense(classes, name="last_linear")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, logits, name="inception_v4")


def _forked(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
    """Block C, in which two branches each end in a row and a column filter side by side."""
    short = _step(x, (384, 1), f"{name}1_0")
    long = x
    for i, step in enumerate([(384, 1), (448, _COLUMN3), (512, _ROW3)]):
        long = _step(long, step, f"{name}2_{i}")
    forks = [
        _step(stem, (256, taps), f"{name}{end}{side}")
        for stem, end in ((short, "1_1"), (long, "2_3"))
        for side, taps in (("a", _ROW3), ("b", _COLUMN3))
    ]
    pooled = _branch(x, ["mean", (256, 1)], f"{name}3")
    return layers.Concatenate()([_step(x, (256, 1), f"{name}0"), *forks, pooled])


def _branch(x: keras.KerasTensor, steps: list[Any], name: str) -> keras.KerasTensor:
    for i, step in enumerate(steps):
        x = _step(x, step, name if len(steps) == 1 else f"{name}.{i}")
    return x


def _step(x: keras.KerasTensor, step: Any, name: str) -> keras.KerasTensor:
    if step == "max":
        return layers.MaxPooling2D(3, 2)(x)
    if step == "mean":
        return layers.AveragePooling2D(3, 1, "same")(x)
    padding = "same" if len(step) == 2 else "valid"
    x = layers.Conv2D(*step, padding=padding, use_bias=False, name=f"{name}.conv")(x)
    return layers.ReLU()(layers.BatchNormalization(epsilon=1e-3, name=f"{name}.bn")(x))
