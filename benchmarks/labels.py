"""RayS and CGBA beside ART's HopSkipJump, on one function that returns labels alone."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import timed

import tfadv
from tfadv.cli.quiet import keras

BUDGETS = (1000, 10_000)
FEWER = (100, 200, 300, 500, 1000, 2000, 3000, 5000, 10_000)


@dataclasses.dataclass
class Labels:
    """A Keras model's labels, with the time that they took."""

    model: Any
    seconds: float = 0.0

    def __post_init__(self) -> None:
        import tensorflow as tf

        spec = tf.TensorSpec(self.model.input_shape)
        self.scores = tf.function(self.model, autograph=False).get_concrete_function(spec)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        began = time.perf_counter()
        labels = self.scores(np.asarray(x, np.float32)).numpy().argmax(axis=1)
        self.seconds += time.perf_counter() - began
        return labels


class Spent(Exception):
    pass


def subjects(truth: Path, table: Path) -> Iterator[tuple[str, Any, np.ndarray, Any]]:
    """Each model, its samples and their bounds."""
    images = tfadv.data.load(truth / "cifar-200.npz")
    x = (images.x[:] / (images.pixel_range or (0, 1))[1]).astype(np.float32)
    yield "CIFAR CNN", keras.models.load_model(truth / "cifar-cnn-a-mix.keras"), x, (0, 1)
    frames = tfadv.data.generate_radio(200, seed=5)
    yield "Radio CNN", keras.models.load_model(tfadv.models.RADIO_CNN), frames.x[:], None
    flows = tfadv.data.load(table)
    rows = tfadv.TableEncoding.fit(flows).inputs(flows.x[:])
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(size, "relu") for size in (128, 64)]
    model = keras.Sequential(
        [keras.Input(rows.shape[1:]), *hidden, keras.layers.Dense(8, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(rows, flows.y, 128, 10, verbose=0)
    yield "Flow network", model, rows[::40], None


def hop_skip_jump(labels: Labels, sample: np.ndarray, order: float, bounds: Any) -> np.ndarray:
    """At each budget, the seconds and the distance of the nearest query that fooled the model."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    classes = labels.model.output_shape[-1]
    (own,) = labels(sample[None])
    queries: list[tuple[np.ndarray, np.ndarray, float]] = []
    count = 0

    def predict(x: np.ndarray) -> np.ndarray:
        nonlocal count
        found = labels(x)
        queries.append((x, found != own, time.perf_counter() - began))
        if (count := count + len(x)) >= BUDGETS[-1]:
            raise Spent
        return np.eye(classes)[found]

    reach = 3 * float(abs(sample).max())
    box = BlackBoxClassifier(predict, sample.shape, classes, clip_values=bounds or (-reach, reach))
    attack = HopSkipJump(box, 512, norm=order, max_iter=1000, init_eval=30, verbose=False)
    began = time.perf_counter()
    with contextlib.suppress(Spent):
        attack.generate(sample[None])
    sizes = [np.linalg.norm((x - sample).reshape(len(x), -1), order, axis=1) for x, _, _ in queries]
    fooled = np.concatenate([each for _, each, _ in queries])
    nearest = np.minimum.accumulate(np.where(fooled, np.concatenate(sizes), np.inf))
    seconds = np.repeat([at for _, _, at in queries], list(map(len, sizes)))
    places = np.minimum(BUDGETS, len(nearest)) - 1
    return np.stack([seconds[places], nearest[places]], axis=1)


def compared(labels: Labels, x: np.ndarray, norm: Any, bounds: Any) -> Iterator[list[str]]:
    order = {"linf": np.inf, "l2": 2}[norm]
    theirs = np.stack([hop_skip_jump(labels, sample, order, bounds) for sample in x], axis=1)
    kind: Callable[..., Any] = tfadv.RayS if norm == "linf" else tfadv.CGBA
    model = tfadv.Classifier(labels)
    threat = tfadv.Threat(norm, bounds=bounds)

    @functools.cache
    def ours(queries: int) -> tuple[float, float, float]:
        labels.seconds = 0
        seconds, found = timed(
            lambda: tfadv.run(model, x, attack=kind(queries=queries), threat=threat)
        )
        return seconds, float(np.median(found.nearest)), seconds / labels.seconds - 1

    ours(10)
    for budget, peer in zip(BUDGETS, theirs, strict=True):
        their_seconds = peer[:, 0].sum()
        their_distance = np.median(peer[:, 1])
        seconds, distance, overhead = ours(budget)
        same = next((run[0] for run in map(ours, FEWER) if run[1] <= their_distance), np.nan)
        yield [
            kind.__name__,
            f"{budget:,}",
            f"{distance:.3g} ({their_distance:.3g})",
            f"{seconds:.1f} ({their_seconds:.1f})",
            f"{their_seconds / same:.1f}x",
            f"{overhead:.0%}",
        ]


def main(truth: Path, table: Path, samples: int = 16) -> None:
    """HopSkipJump's figures are in brackets. Times are after the first call.

    Args:
        truth: A folder with cifar-cnn-a-mix.keras and cifar-200.npz.
        table: Flows of 8 classes, such as the ISCX Tor set.
        samples: How many of each to attack.
    """
    np.random.seed(0)  # ART draws from it.
    rows = [
        [name, *row]
        for name, model, x, bounds in subjects(truth, table)
        for norm in ("linf", "l2")
        for row in compared(Labels(model), x[:samples], norm, bounds)
    ]
    headings = ["", "", "queries", "median distance", "seconds", "to the same distance", "overhead"]
    print(tfadv.reporting.markdown(headings, rows))


if __name__ == "__main__":
    tfadv.cli.script(main)
