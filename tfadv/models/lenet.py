"""The flow classifiers of the deception-traffic paper, and a plain one."""

import keras
from keras import layers


def lenet5(classes: int = 12, side: int = 16) -> keras.Model:
    """Two blocks of convolution and pooling, then a dense layer, over `side` × `side` grey images.

    Pooling pads an odd side, so that the features in its last row and column are not dropped.
    """
    images = x = keras.Input((side, side, 1), name="flows")
    for filters in (8, 16):
        x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        x = layers.MaxPooling2D(2, padding="same")(x)
    x = layers.Dense(128, activation="relu")(layers.Flatten()(x))
    return keras.Model(images, layers.Dense(classes, activation="softmax")(x), name="lenet5")


def dense_flow_net(classes: int = 12, width: int = 248) -> keras.Model:
    """Two hidden layers over rows of `width` cells."""
    rows = x = keras.Input((width,), name="flows")
    for units in (128, 64):
        x = layers.Dense(units, activation="relu")(x)
    return keras.Model(rows, layers.Dense(classes, activation="softmax")(x), name="dense_flow_net")


def deep_flow_net(classes: int = 12, side: int = 16) -> keras.Model:
    """A deeper model, as in the paper's future work: four convolutions and two dense layers."""
    images = x = keras.Input((side, side, 1), name="flows")
    for filters in (16, 32):
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        x = layers.MaxPooling2D(2, padding="same")(x)
    x = layers.Flatten()(x)
    for _ in range(2):
        x = layers.Dense(128, activation="relu")(x)
    return keras.Model(images, layers.Dense(classes, activation="softmax")(x), name="deep_flow_net")
