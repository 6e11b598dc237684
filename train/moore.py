"""Train the deception-traffic paper's LeNet-5 on Moore's flows, or on any table of features."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import tfadv
from tfadv.cli.quiet import keras

Scaling = Literal["log", "minmax", "standard"]
NETWORKS = {"lenet5": tfadv.models.lenet5, "deep": tfadv.models.deep_flow_net}


def split(data: tfadv.data.Dataset, seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Seeded training and test rows at 7:3, with each class in its share."""
    test = tfadv.data.select(data, limit=round(0.3 * len(data)), seed=seed)
    return np.setdiff1d(np.arange(len(data)), test), test


def train(
    data: tfadv.data.Dataset,
    rows: NDArray[np.intp],
    out: Path,
    scaling: Scaling = "log",
    steps: int = 8000,
    seed: int = 0,
    network: str = "lenet5",
    threat: tfadv.Threat | None = None,
    attack: str = "pgd",
) -> tfadv.Classifier:
    """Fit the scaling and the network to `rows`, and save them as one file.

    With a `threat`, each batch is attacked first.
    """
    if data.y is None:
        raise tfadv.InputError(f"{data.source} has no class column; name it with --label.")
    encoding = tfadv.TableEncoding.fit(data, rows, scaling=scaling, image=True)
    shape = len(data.classes) if data.classes else int(data.y.max()) + 1, encoding.shape[0]
    keras.utils.set_random_seed(seed)
    epochs = math.ceil(steps / (batches := math.ceil(len(rows) / 128)))
    rate = keras.optimizers.schedules.CosineDecay(1e-2, epochs * batches)
    with (strategy := tfadv.api.training.strategy()).scope():
        trainer = model = NETWORKS[network](*shape)
        if threat is not None:
            classifier = tfadv.Classifier(model, encoding=encoding)
            method = tfadv.attacks.with_any_of(attack, steps=5)
            trainer = tfadv.AdversarialTraining(classifier, threat=threat, attack=method, seed=seed)
        # Keras fails to run several steps a call on several devices.
        at_once = 16 if strategy.num_replicas_in_sync == 1 else 1
        optimiser = keras.optimizers.AdamW(rate, weight_decay=0.02)
        trainer.compile(optimiser, "sparse_categorical_crossentropy", steps_per_execution=at_once)
    x = data.x[rows] if threat else encoding.inputs(data.x[rows])
    trainer.fit(x, data.y[rows], 128, epochs, verbose=0)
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
    network: Literal["lenet5", "deep"] = "lenet5",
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
        steps: Batches of 128 rows to train on, rounded up to whole passes.
        network: The paper's LeNet-5, or a deeper model.
        adversarial: Train on examples at this budget, in scaled units.
        attack: The attack for that, with 5 steps. The norm is L∞ where it can be.
        rules: The table's rules for that, as a TOML file or moore, iscx-tor or iscx-vpn.
        export: Also write a SavedModel to this new folder.
        seed: Fixes the split and the first weights.
    """
    if out.exists() or out.suffix != ".keras":
        raise tfadv.InputError(f"Expected the name of a new .keras file, received {out}.")
    data = tfadv.data.load(tables, label=label) if tables else tfadv.data.generate_flows(20_000)
    rows, test = split(data, seed)
    held_out = data.take(test)
    norm = tfadv.attacks.named(attack).norms[0]
    threat = None if adversarial is None else tfadv.Threat(norm, adversarial, rules=rules)
    model = train(data, rows, out, scaling, steps, seed, network, threat, attack)
    if export is not None:
        tfadv.export(model, export)
    hits = model.predict(held_out.x) == held_out.y
    summary = f"{out}: {hits.mean():.2%} right on {len(test):,} held-out rows of {data.source}"
    print(*data.notes, summary, sep="\n")


if __name__ == "__main__":
    tfadv.cli.script(main)
