"""Train the deception-traffic paper's LeNet-5 on Moore's flows, or on any table of features."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import tfadv
from tfadv.cli.quiet import keras
from tfadv.hardening.loop import train_against
from tfadv.hardening.options import TrainingOptions
from tfadv.hardening.plan import attack_named

Scaling = Literal["log", "minmax", "standard"]
NETWORKS = {
    "lenet5": tfadv.models.lenet5,
    "deep": tfadv.models.deep_flow_net,
    "dense": tfadv.models.dense_flow_net,
}


def split(data: tfadv.data.Dataset, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Seeded training and test rows at 7:3, with each class in its share."""
    test = tfadv.data.select(data, limit=round(0.3 * len(data)), seed=seed)
    return np.setdiff1d(np.arange(len(data)), test), test


def fit(model: keras.Model, x: NDArray[np.float32], y: NDArray[np.int64], steps: int) -> None:
    """Ordinary training, for whole passes of about so many batches."""
    batches = math.ceil(len(x) / 128)
    epochs = math.ceil(steps / batches)
    rate = keras.optimizers.schedules.CosineDecay(1e-2, epochs * batches)
    strategy = model.distribute_strategy
    with strategy.scope():
        optimiser = keras.optimizers.AdamW(rate, weight_decay=0.02)
        at_once = tfadv.api.training.steps_per_execution(strategy)
        model.compile(optimiser, "sparse_categorical_crossentropy", steps_per_execution=at_once)
    model.fit(x, y, 128, epochs, verbose=0)


def train(
    data: tfadv.data.Dataset,
    rows: NDArray[np.intp],
    out: Path,
    scaling: Scaling = "log",
    steps: int = 8000,
    seed: int = 0,
    network: str = "lenet5",
    threat: tfadv.Threat | None = None,
    attack: str | None = None,
) -> tfadv.Classifier:
    """Fit the scaling and the network to `rows`, and save them as one file.

    With a `threat`, it trains as `tfadv harden` does.
    """
    if data.y is None:
        raise tfadv.InputError(f"{data.source} has no class column; name it with --label.")
    encoding = tfadv.TableEncoding.fit(data, rows, scaling=scaling, image=network != "dense")
    shape = len(data.classes) if data.classes else int(data.y.max()) + 1, encoding.shape[0]
    keras.utils.set_random_seed(seed)
    with tfadv.api.training.strategy().scope():
        model = NETWORKS[network](*shape)
    if threat is None:
        fit(model, encoding.inputs(data.x[rows]), data.y[rows], steps)
    else:
        options = TrainingOptions(attack=attack, steps=steps, batch_size=128, seed=seed)
        train_against(tfadv.Classifier(model, encoding=encoding), data, rows, threat, options, out)
    saved = NETWORKS[network](*shape)
    saved.set_weights(model.get_weights())  # Without the optimiser's state.
    trained = tfadv.models.Split.of(data, rows)
    tfadv.models.save(saved, out, classes=data.classes, encoding=encoding, split=trained)
    return tfadv.Classifier(out)


def main(
    out: Path,
    *tables: Path,
    label: str | None = None,
    scaling: Scaling = "log",
    steps: int = 8000,
    network: Literal["lenet5", "deep", "dense"] = "lenet5",
    adversarial: float | None = None,
    attack: str = "pgd",
    rules: str | None = None,
    export: Path | None = None,
    seed: int = 0,
) -> None:
    """Train on 70% of the rows, and score on the other 30%.

    Args:
        out: The .keras file to write. It holds the columns, scaling, class names and split.
        tables: ARFF or CSV files, or a folder from datasets/moore.py. Without any, a table is
            generated.
        label: The class column, if it is not the last one or called label or class.
        scaling: How each feature is scaled. The paper's is minmax.
        steps: Batches of 128 rows to train on.
        network: The paper's LeNet-5, a deeper model, or two dense layers.
        adversarial: Train as tfadv harden does, at this budget in scaled units.
        attack: The attack for that, as for tfadv harden. The norm is L∞ where it can be.
        rules: The table's rules for that, as a TOML file or the name of a shipped one.
        export: Also write a SavedModel to this new folder.
        seed: Fixes the split and the first weights.
    """
    if out.exists() or out.suffix != ".keras":
        raise tfadv.InputError(f"Expected the name of a new .keras file, received {out}.")
    data = tfadv.data.load(tables, label=label) if tables else tfadv.data.generate_flows(20_000)
    rows, test = split(data, seed)
    held_out = data.take(test)
    norm = attack_named(attack).norms[0]
    threat = None if adversarial is None else tfadv.Threat(norm, adversarial, rules=rules)
    model = train(data, rows, out, scaling, steps, seed, network, threat, attack)
    if export is not None:
        tfadv.export(model, export)
    hits = model.predict(held_out.x) == held_out.y
    summary = f"{out}: {hits.mean():.2%} right on {len(test):,} held-out rows of {data.source}"
    print(*data.notes, summary, sep="\n")


if __name__ == "__main__":
    tfadv.cli.script(main)
