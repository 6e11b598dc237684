"""Read and write DeepSig's RadioML sets: 2018.01A (HDF5) and 2016 (a Python 2 pickle)."""

import numbers
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from tfadv.data.dataset import Dataset, LazySamples, check_size
from tfadv.data.formats.pickles import unpickle
from tfadv.data.labels import read_labels
from tfadv.data.synthetic.modulation import CLASSES, SAMPLES_PER_SYMBOL
from tfadv.errors import InputError, explained, listed
from tfadv.utils.files import written_atomically

_BLOCK = 65536


def read_2018(path: Path) -> Dataset:
    """Frames `X`, one-hot `Y` and SNR `Z`. The frames stay on disk until they are sliced."""
    with explained(f"Cannot read {path}"), h5py.File(path, "r") as file:
        if "X" not in file:
            raise InputError(f"Expected the arrays X, Y and Z in {path}, found {listed(file)}.")
        shape = file["X"].shape
        dtype = file["X"].dtype
        # Frames are streamed, but their numbers are not, nor are the labels.
        check_size(shape[:1], np.dtype(np.intp), path)
        check_size(shape[1:], dtype, path)
        for name in {"Y", "Z"} & set(file):
            check_size(file[name].shape, file[name].dtype, path)
        y = None
        classes = file.attrs.get("classes")
        if "Y" in file:
            blocks = (file["Y"][i : i + _BLOCK] for i in range(0, len(file["Y"]), _BLOCK))
            y = np.concatenate([read_labels(block, None, str(path))[0] for block in blocks])
            if classes is None and file["Y"].shape[1:] == (len(CLASSES),):
                classes = CLASSES
        snr = file["Z"][:].astype(np.float32).ravel() if "Z" in file else None
        rate = int(file.attrs.get("samples_per_symbol", SAMPLES_PER_SYMBOL))
        generated = bool(file.attrs.get("generated", False))

    def read(index: NDArray[np.intp]) -> np.ndarray:
        # h5py reads a run of neighbours far faster than a list of numbers.
        runs = np.split(index, np.flatnonzero(np.diff(index) > 1) + 1)
        with explained(f"Cannot read {path}"), h5py.File(path, "r") as file:
            frames = file["X"]
            return np.concatenate([frames[run[0] : run[-1] + 1] for run in runs])

    return Dataset(
        x=LazySamples(shape, dtype, read),
        y=y,
        classes=None if classes is None else tuple(map(str, classes)),
        snr=snr,
        samples_per_symbol=rate,
        source=f"{path} (generated frames)" if generated else str(path),
    )


def write_radioml(path: str | Path, parts: Iterable[Dataset], *, generated: bool) -> None:
    """Write labelled frames in the 2018 layout, a part at a time."""
    with written_atomically(Path(path)) as partial, h5py.File(partial, "w") as file:
        for part in parts:
            if part.y is None or part.classes is None or part.snr is None:
                raise InputError(f"{part.source} lacks labels, class names or SNRs.")
            one_hot = np.eye(len(part.classes), dtype=np.uint8)[part.y]
            for name, block in {"X": part.x[:], "Y": one_hot, "Z": part.snr[:, None]}.items():
                row = block.shape[1:]
                if name not in file:
                    chunks = (1 if name == "X" else 4096, *row)
                    file.create_dataset(
                        name, (0, *row), block.dtype, maxshape=(None, *row), chunks=chunks
                    )
                file[name].resize(len(file[name]) + len(block), axis=0)
                file[name][-len(block) :] = block
            file.attrs["classes"] = part.classes
            file.attrs["samples_per_symbol"] = part.samples_per_symbol
        file.attrs["generated"] = generated


def read_2016(path: Path) -> Dataset:
    """A dict from (class, SNR) to frames of 2 × 128. Classes are numbered in sorted order."""
    with explained(f"Cannot read {path}"), path.open("rb") as file:
        groups = unpickle(file)
    if not (isinstance(groups, dict) and groups and all(map(_is_group, groups.items()))):
        raise InputError(f"Expected a dict keyed by (class, SNR) in {path}, as in RadioML 2016.")
    if len({(type(name), frames.shape[1:]) for (name, _), frames in groups.items()}) > 1:
        raise InputError(f"Expected frames of one shape, and names of one type, in {path}.")
    keys = sorted(groups)
    counts = [len(groups[key]) for key in keys]
    y, classes = read_labels(np.repeat([name for name, _ in keys], counts), None, str(path))
    snr = np.repeat(np.array([snr for _, snr in keys], np.float32), counts)
    x = np.concatenate([groups[key] for key in keys])
    return Dataset(x=x, y=y, classes=classes, snr=snr, source=str(path))


def _is_group(item: tuple[object, object]) -> bool:
    match item:
        case ((str() | bytes(), numbers.Real()), np.ndarray() as frames):
            return frames.ndim > 1 and frames.dtype.kind in "fiuc"
    return False
