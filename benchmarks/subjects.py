"""The models and rows that the benchmarks time."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfadv
from tfadv.cli.quiet import keras

ROOT = Path(__file__).parents[1]


@dataclasses.dataclass(frozen=True)
class Subject:
    """A model that ends in softmax, and rows labelled with its own predictions."""

    name: str
    model: Any
    x: Any
    y: Any
    budgets: tuple[float, ...] = (0.003, 0.01, 0.03, 0.1, 0.3)

    @classmethod
    def of(cls, name: str, model: Any, x: Any, **rest: Any) -> Subject:
        return cls(name, model, x, tfadv.Classifier(model).predict(x), **rest)

    def first(self, rows: int) -> Subject:
        return dataclasses.replace(self, x=self.x[:rows], y=self.y[:rows])

    def without_softmax(self) -> Any:
        """The twin that the peers need."""
        twin = keras.models.clone_model(self.model)
        twin.set_weights(self.model.get_weights())
        twin.layers[-1].activation = keras.activations.linear
        return twin


def radio(name: str, path: Path, rows: int) -> Subject:
    frames = tfadv.data.generate_radio(rows, snr_db=30, seed=11)
    return Subject.of(name, tfadv.Classifier(path).model, frames.x)


def dense(rows: int) -> Subject:
    """23 → 128 → 64 → 12, trained on generated flows."""
    flows = tfadv.data.generate_flows(20_000 + rows, columns=23)
    x = tfadv.TableEncoding.fit(flows).inputs(flows.x[:])
    y = np.asarray(flows.y)
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(width, "relu") for width in (128, 64)]
    model = keras.Sequential([keras.Input((23,)), *hidden, keras.layers.Dense(12, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x[:20_000], y[:20_000], 128, 5, verbose=0)
    return Subject.of("dense network", model, x[20_000:], budgets=(0.03, 0.1, 0.3, 0.6, 1.0))


def flow_classifier(flows: tfadv.data.Dataset) -> tfadv.Classifier:
    """LeNet-5 with the paper's scaling, trained on the first 10,000 rows."""
    train: Callable[..., Any] = tfadv.utils.usercode.find(f"{ROOT}/train/moore.py:train")
    with tempfile.TemporaryDirectory() as folder:
        return train(flows, np.arange(10_000), Path(folder, "lenet5.keras"), "minmax", 1000)


def lenet(rows: int) -> Subject:
    """LeNet-5 on generated flows, attacked as 16 × 16 images in [0, 1]."""
    flows = tfadv.data.generate_flows(10_000 + rows)
    classifier: Any = flow_classifier(flows)
    images = classifier.encoding.inputs(flows.x[10_000:]).clip(0, 1)
    return Subject.of("LeNet-5", classifier.model, images)


def photographs(folder: Path, rows: int) -> tfadv.data.Dataset:
    """The first photographs of a folder, in memory."""
    data = tfadv.data.load(folder, image_shape=(299, 299, 3))
    return data.take(np.arange(min(rows, len(data))))
