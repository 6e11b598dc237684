"""Read `.npz` data sets: `x`, and optionally `y`, `classes` and `snr`."""

import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tfadv.data.dataset import Dataset, check_size
from tfadv.data.description import described
from tfadv.data.labels import read_labels
from tfadv.errors import InputError, explained, listed

DESCRIPTION = "tfadv"  # The array in which a run's examples keep their kind and columns.
_EXTRAS = ("classes", "snr", "samples_per_symbol", "weight", DESCRIPTION)
_PAIRS = (("x", "y"), ("x_test", "y_test"))  # Keras's own data sets have the second.


def read_npz(path: Path) -> Dataset:
    with explained(f"Cannot read {path}"):
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is cut short or not an .npz file.")
        with np.load(path, allow_pickle=False) as file:
            names = {name.casefold(): name for name in file.files}
            pair = next((pair for pair in _PAIRS if pair[0] in names), _PAIRS[0])
            wanted = dict(zip(("x", "y", *_EXTRAS), (*pair, *_EXTRAS), strict=True))
            _check_headers(file.zip, wanted.values(), path)
            arrays = {key: file[names[name]] for key, name in wanted.items() if name in names}
        snr = arrays["snr"].astype(np.float32).ravel() if "snr" in arrays else None
        rate = int(arrays.get("samples_per_symbol", 1))
        classes = tuple(arrays["classes"].astype(str).tolist()) if "classes" in arrays else None
    if "x" not in arrays:
        raise InputError(
            f"Expected the arrays x and y, or x_test and y_test, in {path}; found "
            f"{listed(names.values())}."
        )
    y = None
    if "y" in arrays:
        y, classes = read_labels(arrays["y"], classes, str(path))
    elif stray := {"label", "labels", "target", "y", "y_test"} & set(names):
        raise InputError(f"{path} has {listed(stray)}; the labels' array must be named {pair[1]}.")
    data = Dataset(
        x=arrays["x"],
        y=y,
        classes=classes,
        weights=arrays.get("weight") if DESCRIPTION in arrays else None,
        snr=snr,
        samples_per_symbol=rate,
        source=str(path),
    )
    return described(data, str(arrays[DESCRIPTION]), str(path)) if DESCRIPTION in arrays else data


def _check_headers(archive: zipfile.ZipFile, wanted: Collection[str], path: Path) -> None:
    """NumPy sets aside the memory that a header asks for before it reads any value."""
    for member in archive.infolist():
        if Path(member.filename).stem.casefold() not in wanted:
            continue
        with archive.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if not dtype.hasobject and check_size(shape, dtype, path) > member.file_size:
            raise InputError(
                f"The header of {path} promises an array of {shape}, but it is cut short."
            )
