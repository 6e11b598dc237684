"""Train the GC-BIM paper's CNN or ResNet on generated or real radio frames."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import tfadv
from tfadv.cli.quiet import keras
from tfadv.errors import explained

NETWORKS = {"cnn": tfadv.models.radio_cnn, "resnet": tfadv.models.radio_resnet}


class Batches(keras.utils.PyDataset):
    """Shuffled batches, read as needed. Each frame is turned by a fresh carrier phase."""

    def __init__(self, data: tfadv.data.Dataset, rows: NDArray[np.intp], size: int, seed: int):
        super().__init__()
        self.data = data
        self.rows = rows
        self.size = size
        self.rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.size)

    def __getitem__(self, index: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        assert self.data.y is not None
        rows = np.sort(self.rows[index * self.size :][: self.size])
        turn = np.exp(2j * np.pi * self.rng.random((len(rows), 1)))
        frames = tfadv.radio.to_complex(self.data.x[rows]) * turn
        return np.stack([frames.real, frames.imag], -1).astype(np.float32), self.data.y[rows]

    def on_epoch_end(self) -> None:
        self.rows = self.rng.permutation(self.rows)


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
        adversarial: Train on examples at this budget, in the data's units.
        attack: The attack for that, with 3 steps. The norm is L∞ where it can be.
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
    batches = Batches(frames, train, batch_size, seed)
    classes = len(frames.classes) if frames.classes else int(frames.y.max()) + 1

    keras.utils.set_random_seed(seed)
    saved = NETWORKS[network](classes, max(frames.x.shape[1:]))
    steps = epochs * len(batches)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 50, warmup_target=1.5e-3, warmup_steps=steps // 50
    )
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    with tfadv.api.training.strategy().scope():
        trainer = model = NETWORKS[network](classes, max(frames.x.shape[1:]))
        if start is not None:
            with explained(f"{start} is no {network} for these frames"):
                model.load_weights(start)
        if adversarial is not None:
            method = tfadv.attacks.with_any_of(attack, steps=3)
            threat = tfadv.Threat(method.norms[0], adversarial)
            trainer = tfadv.AdversarialTraining(model, threat=threat, attack=method, seed=seed)
        optimiser = keras.optimizers.Adam(rate)
        trainer.compile(optimiser, "sparse_categorical_crossentropy", metrics=["acc"])
    # A checkpoint's name holds the settings, so that only the same run resumes from it.
    run = f"{network}-{split.fingerprint[:8]}-{seed}-{min_snr:g}-{epochs}-{batch_size}"
    run += f"-{attack}-{adversarial:g}" if adversarial else ""
    run += f"-{start.stem}" if start else ""
    checkpoints = keras.callbacks.BackupAndRestore(f"{out}.{run}.checkpoint")
    trainer.fit(batches, epochs=epochs, callbacks=[checkpoints], verbose=2)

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
