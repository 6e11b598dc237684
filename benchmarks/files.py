"""Time each reader against its format's own library, and the metrics and the figures."""

import dataclasses
import json
import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import arff
import h5py
import numpy as np
import sigmf
from timing import scaled, timed

import tfadv
from tfadv import data, metrics, radio
from tfadv.cli.quiet import keras

FLOWS = 20_000
FRAMES = 2000
IMAGES = 200

Runner = tuple[str, Callable[[], Any], Callable[[], Any] | None]


def whole(path: Path) -> Callable[[], Any]:
    return lambda: data.load(path).x[:]


def tables(folder: Path, factor: float) -> Iterator[Runner]:
    flows = data.generate_flows(scaled(FLOWS, factor), columns=80)
    flows = dataclasses.replace(flows, x=np.nan_to_num(flows.x[:]))  # NumPy reads no gaps.
    for suffix in (".csv", ".arff"):
        data.write_table(folder / f"flows{suffix}", flows)
    data.write_idx_set(folder, flows)
    csv, weka, idx = (folder / name for name in ("flows.csv", "flows.arff", "features-idx2-float"))
    loadtxt = partial(np.loadtxt, csv, delimiter=",", skiprows=1, usecols=range(80))
    yield "CSV, numpy.loadtxt", whole(csv), loadtxt
    (comma := folder / "comma.csv").write_text(csv.read_text().translate(str.maketrans(",.", ";,")))
    yield "CSV with decimal commas", whole(comma), None
    yield (
        "ARFF, liac-arff",
        whole(weka),
        lambda: np.array(arff.loads(weka.read_text(), True)["data"]),
    )
    yield "IDX, numpy.fromfile", whole(idx), lambda: np.fromfile(idx, ">f4").astype(float)


def signals(folder: Path, factor: float) -> Iterator[Runner]:
    frames = data.generate_radio(scaled(FRAMES, factor))
    x = frames.x[:]
    (npz, h5, pkl, meta) = (folder / f"a.{s}" for s in ("npz", "h5", "pkl", "sigmf-meta"))
    np.savez(npz, x=x, y=np.asarray(frames.y))
    data.write_radioml(h5, [frames], generated=True)
    pkl.write_bytes(pickle.dumps({("BPSK", 0): x}))
    x.tofile(meta.with_suffix(".sigmf-data"))
    about = {"core:datatype": "cf32_le", "core:version": "1.0.0"}
    meta.write_text(json.dumps({"global": about, "captures": [], "annotations": []}))
    yield "NPZ, numpy.load", whole(npz), lambda: np.load(npz)["x"]
    yield "RadioML 2018, h5py", whole(h5), lambda: h5py.File(h5)["X"][:]
    yield "RadioML 2016, pickle", whole(pkl), lambda: pickle.loads(pkl.read_bytes())
    yield "SigMF, sigmf", whole(meta), lambda: sigmf.fromfile(str(meta)).read_samples()


def images(folder: Path, factor: float) -> Iterator[Runner]:
    rng = np.random.default_rng(0)
    count = scaled(IMAGES, factor)
    pixels = rng.integers(0, 256, (count, 28, 28, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    data.write_images(root := folder / "images", (f"{i % 2}/{i}" for i in range(count)), pixels)
    peer = partial(
        keras.utils.image_dataset_from_directory, root, image_size=(224, 224), verbose=False
    )
    yield "Images, Keras", whole(root), lambda: list(peer())


def outcomes(folder: Path, factor: float) -> Iterator[Runner]:
    frames = data.generate_radio(scaled(FRAMES, factor), snr_db=(20, 30))
    model = tfadv.Classifier(tfadv.models.RADIO_CNN)
    threat = tfadv.Threat("linf", 0.1)
    result = tfadv.run(model, frames, attack="fgsm", threat=threat)
    tfadv.evaluate(model, frames, attacks="fgsm", eps=0.1, out=folder / "run")

    def every_metric() -> None:
        metrics.interval(result.robust)
        metrics.by_group(result, result.y)
        metrics.balanced_accuracy(result.y, result.robust)
        metrics.confusion(result.y, result.prediction, 24)
        metrics.evasion(result, 0)
        metrics.changed_share(result)

    yield "tfadv.metrics, all together", every_metric, None
    yield "tfadv.radio.measure: PSR and SSIM", partial(radio.measure, result), None
    yield "tfadv.report: every figure and table", partial(tfadv.report, folder / "run"), None


def main() -> None:
    """Milliseconds for tfadv, and in brackets for the bare library, on generated files."""
    table: dict[str, list[str]] = {}
    for factor in (0, 1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for jobs in (tables, signals, images, outcomes):
                for name, ours, theirs in jobs(Path(folder), factor):
                    cell = f"{1000 * timed(ours, 3)[0]:,.0f}"
                    cell += f" ({1000 * timed(theirs, 3)[0]:,.0f})" if theirs else ""
                    table.setdefault(name, [name]).append(cell)
    print(tfadv.reporting.markdown(["ms", "1 row", "Usual", "Ten times"], list(table.values())))


if __name__ == "__main__":
    tfadv.cli.script(main)
