"""How much is proved, and how fast: on networks whose truth is published, and on flows."""

import csv
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import timed

import tfadv
from tfadv.cli.quiet import keras

ROOT = Path(__file__).parents[1]
# Each network's samples, how many, its budget, and the seconds to prove in.
PUBLISHED = {
    "wong-kolter-cnn": ("mnist-test", 500, 0.1, 150),
    "lpd-mlp-0.1": ("mnist-test", 10_000, 0.1, 480),
    "lpd-mlp-0.3": ("mnist-test", 10_000, 0.3, 480),
    "mnist-cnn-a-adv": ("mnist-200", 200, 0.3, 60),
    "cifar-cnn-a-mix": ("cifar-200", 200, 2 / 255, 60),
}


def samples(truth: Path, name: str, count: int) -> tuple[np.ndarray, Any]:
    data = tfadv.data.load(truth / f"{name}.npz").take(np.arange(count))
    return (data.x[:] / (data.pixel_range or (0, 1))[1]).astype(np.float32), data.y


def published(truth: Path, *names: str, share: float = 1) -> None:
    """Prove the published networks.

    Args:
        truth: The folder of their files.
        names: Which; the default is all.
        share: Of the usual samples, and of the seconds.
    """
    for name in names or PUBLISHED:
        data, count, eps, seconds = PUBLISHED[name]
        x, y = samples(truth, data, round(share * count))
        threat = tfadv.Threat("linf", eps)
        model = tfadv.Classifier(truth / f"{name}.keras")
        certify = partial(tfadv.certify, model, x, y, threat=threat, seconds=share * seconds)
        took, found = timed(certify)
        left = np.sum(~found.proved & ~found.success)
        print(
            f"{name}: of {len(x):,}, {found.certified_accuracy:.2%} proved, "
            f"{found.robust_accuracy:.2%} unbroken, {left} open; {took:.0f} s."
        )
        if name == "wong-kolter-cnn":
            with (truth / "wong-kolter-rows.csv").open() as file:
                robust = [row["truth"] == "robust" for row in csv.DictReader(file)][: len(x)]
            print(f"As published: {np.sum(np.where(robust, found.proved, found.success))}.")


def default(truth: Path) -> None:
    """Time Auto with its default bounds and without, after the first call."""
    x, y = samples(truth, "mnist-test", 2000)
    for trained, eps in ((0.1, 0.1), (0.3, 0.3), (0.1, 0.15), (0.1, 0.3)):
        model = tfadv.Classifier(truth / f"lpd-mlp-{trained}.keras")
        run = partial(tfadv.run, model, x, y, threat=tfadv.Threat("linf", eps))
        both = [partial(run, attack=tfadv.Auto(proofs=proofs)) for proofs in (True, False)]
        on, off = np.min([[timed(each)[0] for each in both] for _ in range(4)], axis=0)
        print(f"lpd-mlp-{trained} at {eps}: {on:.2f} s with bounds, and {off:.2f} s without.")


def flow_models(data: Any, rows: np.ndarray) -> Iterator[tuple[str, Any]]:
    train = tfadv.utils.usercode.find(f"{ROOT}/train/moore.py:train")
    encoding = tfadv.TableEncoding.fit(data, rows)
    for kind, threat in (("plain", None), ("hardened", tfadv.Threat("linf", 0.1))):
        keras.utils.set_random_seed(0)
        layers = [
            *(keras.layers.Dense(n, "relu") for n in (128, 64)),
            keras.layers.Dense(8, "softmax"),
        ]
        network = keras.Sequential([keras.Input(encoding.shape), *layers])
        dense = tfadv.Classifier(network, encoding=encoding)
        trainer = tfadv.AdversarialTraining(dense, threat=threat) if threat else network
        trainer.compile("adam", "sparse_categorical_crossentropy")
        x = data.x[rows] if threat else encoding.inputs(data.x[rows])
        trainer.fit(x, data.y[rows], 128, 20, verbose=0)
        yield f"Dense, {kind}", dense
        with tempfile.TemporaryDirectory() as folder:
            yield (
                f"LeNet-5, {kind}",
                train(data, rows, Path(folder, "m.keras"), steps=1000, threat=threat),
            )


def flows(table: Path, seconds: float = 30) -> None:
    """Proved and unbroken at the default budgets, on 200 held-out flows of 8 classes."""
    data = tfadv.data.load(table)
    seen, unseen = tfadv.utils.usercode.find(f"{ROOT}/train/moore.py:split")(data, 0)
    for name, model in flow_models(data, seen):
        options = {"rows": unseen, "limit": 200, "prove": seconds}
        took, run = timed(partial(tfadv.evaluate, model, data, **options))
        pairs = [(each["certified_accuracy"], each["robust_accuracy"]) for each in run["attacks"]]
        cells = [f"{proved:.1%} to {unbroken:.1%}" for proved, unbroken in pairs]
        print(f"{name}: {', '.join(cells)}; {took:.0f} s.")


if __name__ == "__main__":
    from tfadv.cli.running import new_app, run_app

    app = new_app("proofs.py")
    for command in (published, default, flows):
        app.command(command)
    raise SystemExit(run_app(app))
