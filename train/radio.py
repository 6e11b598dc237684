"""Train the GC-BIM paper's CNN or ResNet on generated or real radio frames."""

import math
from pathlib import Path
from typing import Literal

import numpy as np

import tfadv
from tfadv.cli.quiet import keras
from tfadv.errors import explained
from tfadv.hardening.batches import Batches
from tfadv.hardening.loop import train_against
from tfadv.hardening.options import TrainingOptions
from tfadv.hardening.plan import attack_named

NETWORKS = {"cnn": tfadv.models.radio_cnn, "resnet": tfadv.models.radio_resnet}
RATE = 1.5e-3


def fit(model: keras.Model, batches: Batches, epochs: int, checkpoint: str) -> None:
    """Ordinary training, which carries on from its last whole pass."""
    each = math.ceil(len(batches.rows) / batches.size)
    steps = epochs * each
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 50, warmup_target=RATE, warmup_steps=steps // 50
    )
    with model.distribute_strategy.scope():
        model.compile(
            keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["acc"]
        )
    model.fit(
        batches.between(0, steps),
        epochs=epochs,
        steps_per_epoch=each,
        callbacks=[keras.callbacks.BackupAndRestore(checkpoint)],
        shuffle=False,
        verbose=2,
    )


def main(
    out: Path,
    *,
    network: Literal["cnn", "resnet"] = "cnn",
    data: Path | None = None,
    rows: int = 240_000,
    min_snr: float = 20,
    epochs: int = 6,
    batch_size: int = 64,
    bfloat16: bool = False,
    start: Path | None = None,
    adversarial: float | None = None,
    attack: str = "pgd",
    export: Path | None = None,
    seed: int = 1,
) -> None:
    """Train on 70% of the frames, and score on the other 30%. Run it again to resume.

    Args:
        out: The .keras file to write. It holds the class names and the split.
        network: Which of the paper's models to train.
        data: A labelled radio data set. Without one, frames are generated.
        rows: How many frames to generate.
        min_snr: Use frames at this SNR in dB and above.
        epochs: Passes over the training frames.
        batch_size: Frames a step.
        bfloat16: Train in mixed precision, which is faster on recent CPUs. Saves float32.
        start: A model of the same network, whose weights to start from.
        adversarial: Train as tfadv harden does, at this budget in the data's units.
        attack: The attack for that, as for tfadv harden. The norm is L∞ where it can be.
        export: Also write a SavedModel to this new folder.
        seed: Fixes the generated frames, the split and the first weights.
    """
    if out.exists() or out.suffix != ".keras":
        raise tfadv.InputError(f"Expected the name of a new .keras file, received {out}.")
    if data is None:
        frames = tfadv.data.generate_radio(rows, np.arange(min_snr, 31, 2), seed)
    else:
        frames = tfadv.data.load(data, kind="radio")
    if frames.y is None:
        raise tfadv.InputError(f"{frames.source} has no labels.")
    order = np.random.default_rng(seed).permutation(len(frames))
    if frames.snr is not None:
        order = order[frames.snr[order] >= min_snr]
    if len(order) < 2:
        raise tfadv.InputError(f"{frames.source} has too few frames at {min_snr:g} dB and above.")
    train, test = np.split(order, [round(0.7 * len(order))])
    split = tfadv.models.Split.of(frames, train)
    classes = len(frames.classes) if frames.classes else int(frames.y.max()) + 1

    keras.utils.set_random_seed(seed)
    saved = NETWORKS[network](classes, max(frames.x.shape[1:]))
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    with tfadv.api.training.strategy().scope():
        model = NETWORKS[network](classes, max(frames.x.shape[1:]))
        if start is not None:
            with explained(f"{start} is no {network} for these frames"):
                model.load_weights(start)
    if adversarial is None:
        # A checkpoint's name holds the settings, so that only the same run resumes from it.
        run = f"{network}-{split.fingerprint[:8]}-{seed}-{min_snr:g}-{epochs}-{batch_size}"
        run += f"-{start.stem}" if start else ""
        batches = Batches(frames, train, batch_size, seed, turns=True)
        fit(model, batches, epochs, f"{out}.{run}.checkpoint")
    else:
        norm = attack_named(attack).norms[0]
        steps = epochs * math.ceil(len(train) / batch_size)
        options = TrainingOptions(
            attack=attack, steps=steps, batch_size=batch_size, learning_rate=RATE, seed=seed
        )
        train_against(model, frames, train, tfadv.Threat(norm, adversarial), options, out, print)

    saved.set_weights(model.get_weights())
    tfadv.models.save(saved, out, classes=frames.classes, split=split)
    if export is not None:
        tfadv.export(out, export)
    test = np.sort(test)
    parts = np.array_split(test, math.ceil(len(test) / 2048))
    classifier = tfadv.Classifier(saved)
    predicted = np.concatenate([classifier.predict(frames.x[part]) for part in parts])
    accuracy = np.mean(predicted == frames.y[test])
    print(f"{out}: {accuracy:.2%} right on {len(test):,} held-out rows of {frames.source}")


if __name__ == "__main__":
    tfadv.cli.script(main)
