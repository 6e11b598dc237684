"""ART and Foolbox behind one interface, each at its best batch size."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from subjects import Subject, keras
from timing import timed

# isort: split
import foolbox
import tensorflow as tf
from art.estimators.classification import TensorFlowV2Classifier


@dataclasses.dataclass
class Peer:
    """A library around a subject's model. An attack is made by a function of the peer."""

    name: str
    model: Any
    batch_size: int = 0

    def run(self, attack: Any, subject: Subject, eps: float | None = None) -> Any:
        if self.name == "ART":
            return attack.generate(subject.x, np.eye(self.model.nb_classes)[subject.y])
        cuts = range(self.batch_size, len(subject.x), self.batch_size)
        batches = zip(np.split(subject.x, cuts), np.split(subject.y, cuts), strict=True)
        return np.concatenate(
            [
                attack(self.model, tf.constant(x), tf.constant(y), epsilons=eps)[1]
                for x, y in batches
            ]
        )

    def tune(self, job: Callable[[Peer, int], Any], sizes: Iterable[int]) -> None:
        """Keep the batch size at which a short `job` on one batch is fastest for each row."""
        pace = {}
        for self.batch_size in sizes:
            job(self, self.batch_size)
            pace[self.batch_size] = (
                timed(lambda: job(self, self.batch_size), 2)[0] / self.batch_size
            )
        self.batch_size = min(pace, key=pace.__getitem__)


def peers(subject: Subject, bounds: tuple[float, float]) -> list[Peer]:
    model = subject.without_softmax()
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    art = TensorFlowV2Classifier(
        model, model.output_shape[-1], subject.x.shape[1:], loss_object=loss, clip_values=bounds
    )
    return [
        Peer("ART", art),
        Peer("Foolbox", foolbox.TensorFlowModel(model, bounds)),
        Peer("Foolbox with tf.function", foolbox.TensorFlowModel(tf.function(model), bounds)),
    ]


def distances(subject: Subject, examples: Any, norm: str = "l2") -> Any:
    """Each row's distance where plain Keras is fooled, and infinity elsewhere."""
    parts = np.array_split(examples, -(-examples.size // 2**17))
    classes = np.concatenate([subject.model.predict_on_batch(part) for part in parts]).argmax(1)
    change = np.reshape(examples - subject.x, (len(classes), -1))
    sizes = np.linalg.norm(change, np.inf if norm == "linf" else 2, axis=1)
    return np.where(classes != subject.y, sizes, np.inf)


def judged(subject: Subject, examples: Any) -> tuple[float, float]:
    """The share of examples that fool the model, and the median L2."""
    nearest = distances(subject, examples)
    return float(np.isfinite(nearest).mean()), float(np.median(nearest))
