"""Pick a seeded sample of ImageNet photographs that all the chosen models get right."""

import gc
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tfadv
import tfadv.cli.quiet  # Before any model imports TensorFlow.
from tfadv.data import Dataset
from tfadv.reporting.studies.pe_rtom import MODELS


def open_photographs(folder: Path) -> Dataset:
    data = tfadv.data.load(folder, image_shape=(299, 299, 3))
    if data.y is None or data.files is None:
        raise tfadv.InputError(f"Expected labelled images in {folder}.")
    if data.classes and len(data.classes) != 1000:
        raise tfadv.InputError(
            f"{folder} names {len(data.classes)} classes, so their ImageNet numbers are unknown; "
            "give all 1,000 class folders, or a CSV of class numbers."
        )
    return data


def pick(data: Dataset, models: Sequence[str], count: int, seed: int) -> NDArray[np.intp]:
    """The first `count` rows of a seeded order that every model gets right, in rising order."""
    assert data.y is not None
    order = np.random.default_rng(seed).permutation(len(data))
    right = list[int]()
    while len(right) < count and len(order):
        # One model is in memory at a time, so take enough rows for one round to do.
        rows, order = np.split(order, [2 * (count - len(right)) + 16])
        for name in models:
            gc.collect()
            model = tfadv.Classifier(name)
            parts = np.split(rows, range(64, len(rows), 64))
            hits = [
                part[model.predict(data.x[part]) == data.y[part]] for part in parts if len(part)
            ]
            rows = np.concatenate([rows[:0], *hits])
        right += rows.tolist()
    if not right:
        raise tfadv.InputError(f"No image in {data.source} is classified right by all the models.")
    return np.sort(right[:count])


def main(
    source: Path, out: Path, *, model: Sequence[str] = MODELS, count: int = 2000, seed: int = 0
) -> None:
    """Write the sample as PNG files of 299 × 299, with a CSV of their labels and credits.

    Args:
        source: ImageNet's validation images in a folder for each class, or any images with a CSV.
        out: The new folder.
        model: A pretrained model's name, name=FILE for local weights, or any MODEL that tfadv
            opens; repeat it for several. The default is the paper's four.
        count: The most images to keep.
        seed: Fixes the sample.
    """
    with tfadv.storage.staged(out) as folder:
        data = open_photographs(source)
        rows = pick(data, model, count, seed)
        assert data.files is not None and data.y is not None
        paths = []
        for part in np.split(rows, range(64, len(rows), 64)):
            paths += tfadv.data.write_images(folder, data.files[part], data.x[part])
        names = [path.relative_to(folder).as_posix() for path in paths]
        columns = {"image": names, "label": data.y[rows]}
        columns |= {name: cells[rows] for name, cells in data.aside.items()}
        tfadv.data.write_csv(folder / "images.csv", [*columns], zip(*columns.values(), strict=True))
    print(*data.notes, f"{out}: {len(rows):,} of the {len(data):,} images", sep="\n")


if __name__ == "__main__":
    tfadv.cli.script(main)
