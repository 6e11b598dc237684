"""Read `.npz` data sets: `x`, and optionally `y`, `classes` and `snr`."""

import zipfile
from pathlib import Path

import numpy as np

from tfadv.data.dataset import Dataset, check_size
from tfadv.data.labels import read_labels
from tfadv.errors import InputError, listed

_OPTIONAL = ("y", "classes", "snr", "samples_per_symbol")


def read_npz(path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is cut short or not an .npz file.")
    with np.load(path, allow_pickle=False) as file:
        _check_headers(file.zip, path)
        keys = {key.casefold(): key for key in file.files}
        if "x" not in keys:
            raise InputError(f"Expected the arrays x and y in {path}, found {listed(file.files)}.")
        if "y" not in keys and (stray := {"label", "labels", "target", "y_test"} & set(keys)):
            raise InputError(f"{path} has {listed(stray)}; the labels' array must be named y.")
        y, names, snr, rate = (file[keys[key]] if key in keys else None for key in _OPTIONAL)
        x = file[keys["x"]]
    classes = None if names is None else tuple(names.astype(str).tolist())
    if y is not None:
        y, classes = read_labels(y, classes, str(path))
    return Dataset(
        x=x,
        y=y,
        classes=classes,
        snr=None if snr is None else snr.astype(np.float32).ravel(),
        samples_per_symbol=1 if rate is None else int(rate),
        source=str(path),
    )


def _check_headers(archive: zipfile.ZipFile, path: Path) -> None:
    """NumPy sets aside the memory that a header asks for before it reads any value."""
    for member in archive.infolist():
        if Path(member.filename).stem.casefold() not in ("x", *_OPTIONAL):
            continue
        with archive.open(member) as file:
            first = np.lib.format.read_magic(file) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if first
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read(file)
        if not dtype.hasobject and check_size(shape, dtype, path) > member.file_size:
            raise InputError(
                f"The header of {path} promises an array of {shape}, but it is cut short."
            )
