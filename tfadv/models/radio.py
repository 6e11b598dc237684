"""The two modulation classifiers of the GC-BIM paper, after O'Shea, Roy and Clancy (2018)."""

import keras
from keras import layers


def radio_cnn(classes: int = 24, length: int = 1024) -> keras.Model:
    """Seven blocks of a 64-channel convolution and max-pooling, then the dense head."""
    frames = x = keras.Input((length, 2), name="frames")
    for _ in range(7):
        x = layers.MaxPooling1D(2)(layers.ReLU()(_convolve(x, 64)))
    return keras.Model(frames, _head(x, classes), name="radio_cnn")


def radio_resnet(classes: int = 24, length: int = 1024) -> keras.Model:
    """Six stacks of a 1 × 1 convolution, two residual units and max-pooling, then the head."""
    frames = x = keras.Input((length, 2), name="frames")
    for _ in range(6):
        x = layers.Conv1D(32, 1)(x)
        for _ in range(2):
            x = layers.Add()([x, _convolve(layers.ReLU()(_convolve(x, 32)), 32)])
        x = layers.MaxPooling1D(2)(x)
    return keras.Model(frames, _head(x, classes), name="radio_resnet")


def _convolve(x: keras.KerasTensor, channels: int) -> keras.KerasTensor:
    x = layers.Conv1D(channels, 3, padding="same", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9)(x)


def _head(x: keras.KerasTensor, classes: int) -> keras.KerasTensor:
    x = layers.Flatten()(x)
    for _ in range(2):
        x = layers.Dense(128, activation="selu", kernel_initializer="lecun_normal")(x)
        x = layers.AlphaDropout(0.02)(x)
    return layers.Dense(classes, activation="softmax")(x)
