"""Small models with fixed random weights, and the checks that every attack must pass."""

import dataclasses

import keras
import numpy as np
from keras import layers

import tfadv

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
    return np.linalg.norm(flat, {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}[norm], axis=1)


def shaken(model, seed=0):
    """Give biases and normalisation statistics values other than their first zeros and ones."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if len(weight.shape) == 1:
            values = rng.normal(0, 0.5, weight.shape)
            weight.assign(abs(values) + 0.3 if "variance" in weight.name else values)
    return model


@dataclasses.dataclass(frozen=True)
class Case:
    """An attack under one norm, and the share of a small model's samples that it must break."""

    attack: tfadv.attacks.Method
    norm: str = "linf"
    least: float = 0.9

    def __str__(self):
        return f"{self.attack.name}-{self.norm}"

    @property
    def eps(self):
        return {"linf": 0.5, "l2": 2.5, "l1": 10, "l0": 8}[self.norm]

    @property
    def uses_gradients(self):
        return self.attack.name not in ("noise", "square", "rays", "cgba")

    def run(self, model, x, y=None, threat=None, **options):
        threat = tfadv.Threat(**{"norm": self.norm, "eps": self.eps, **(threat or {})})
        return tfadv.run(model, x, y, attack=self.attack, threat=threat, **options)


def check(case, result, model, x, least=None):
    """The verdicts are the model's own, the examples are in the budget, and enough succeed."""
    assert result.adversarial.shape == x.shape and result.adversarial.dtype == x.dtype
    np.testing.assert_array_equal(result.prediction, predict(model, result.adversarial))
    np.testing.assert_array_equal(result.success, result.prediction != result.y)
    distance = norms(result.adversarial.astype(float) - x, case.norm)
    np.testing.assert_allclose(result.distance, distance, rtol=1e-12)
    assert distance.max() <= case.eps
    assert result.success_rate >= (case.least if least is None else least) > 0
