"""Small models with fixed random weights."""

import keras
import numpy as np
from keras import layers

SHAPE = (16, 2)


def rows(count=24, shape=SHAPE, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def body(classes=4, seed=0):
    """Layers from (16, 2) to logits. They start with a convolution, so Grad-CAM applies."""
    keras.utils.set_random_seed(seed)
    return [
        layers.Conv1D(6, 3, padding="same", activation="tanh"),
        layers.Flatten(),
        layers.Dense(classes),
    ]


def sequential(*stack, shape=SHAPE):
    return keras.Sequential([keras.Input(shape), *stack])


def predict(model, x):
    return np.asarray(model(x)).reshape(len(x), -1).argmax(axis=1)


def norms(change, norm):
    flat = np.reshape(change, (len(change), -1))
    return np.linalg.norm(flat, {"linf": np.inf, "l2": 2, "l0": 0}[norm], axis=1)


def shaken(model, seed=0):
    """Give biases and normalisation statistics values other than their first zeros and ones."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if len(weight.shape) == 1:
            values = rng.normal(0, 0.5, weight.shape)
            weight.assign(abs(values) + 0.3 if "variance" in weight.name else values)
    return model
