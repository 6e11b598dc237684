"""Open any supported data set, by its file name."""

import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfadv.data.dataset import Dataset
from tfadv.data.formats import images
from tfadv.data.formats.idx import ROWS_FILE
from tfadv.data.tables import fields as table
from tfadv.errors import InputError, explained
from tfadv.utils import usercode

# Readers are imported on use, since some of their libraries are slow to load.
_TABLES = {
    ".arff": "tables.arff_file.read_arff",
    ".csv": "tables.csv_file.read_csv",
    ".tsv": "tables.csv_file.read_csv",
}
_WHOLE_SETS = {
    ".npz": "formats.npz.read_npz",
    ".h5": "formats.radioml.read_2018",
    ".hdf5": "formats.radioml.read_2018",
    ".pkl": "formats.radioml.read_2016",
    ".dat": "formats.radioml.read_2016",
    ".idx": "formats.idx.read_idx_set",
}
_RECORDINGS = (".sigmf-meta", ".sigmf-data", ".sigmf")
_KNOWN = {*_TABLES, *_WHOLE_SETS, *_RECORDINGS}

Source = str | Path


def load(
    source: Source | Sequence[Source],
    *,
    label: str | None = None,
    frame: int = 1024,
    image_shape: Sequence[int | None] | None = None,
) -> Dataset:
    """Open a data set: a file, several files or a folder of them, or `file.py:function`.

    Args:
        source: `.npz`, ARFF, CSV, IDX, RadioML 2018 or 2016, SigMF, or a folder of images.
            Tables and recordings may come in several files.
        label: A table's class column, or "" for none. The default is a column called label,
            class or target, or else the last one if it is nominal.
        frame: The length of the frames that SigMF recordings are cut into.
        image_shape: The (height, width, channels) that images are read as. By default they are
            RGB, and keep their size unless it varies or is large; they then become 299 × 299.
    """
    sources = [source] if isinstance(source, str | Path) else list(source)
    if len(sources) == 1 and usercode.is_reference(sources[0]):
        return from_objects(usercode.call(sources[0]), str(sources[0]))
    name = ", ".join(map(str, sources))
    if len(sources) == 1 and Path(name).is_dir():
        listing = images.Listing.of(Path(name))
        index = listing.index() if listing.images else None
        # A folder of other data may hold a figure or two.
        other = len(listing.classes) < 2 and any(_kind(f) in _KNOWN for f in Path(name).iterdir())
        if index or (listing.images and not other):
            return images.read_images(listing, index, label, image_shape)
    paths = list(dict.fromkeys(file for each in sources for file in _files(Path(each))))
    kinds = set(map(_kind, paths))
    if kinds <= set(_RECORDINGS):
        return _reader("formats.recordings.read_sigmf")(paths, frame, name)
    if kinds <= set(_TABLES):
        notes: list[str] = []
        files = {str(path): _read(_TABLES, path, notes) for path in paths}
        return table.assemble(table.join(files), label, name, notes)
    if len(paths) > 1:
        raise InputError(f"Only tables and SigMF recordings may come in several files: {name}.")
    return _read(_WHOLE_SETS, paths[0])


def from_objects(given: Any, source: str = "the data") -> Dataset:
    """A data set from x, (x, y), a dict of them, a `tf.data.Dataset` or a data set."""
    if isinstance(given, dict) and "x" in given:
        data = Dataset.of(given["x"], given.get("y"), given.get("classes"), source)
        return dataclasses.replace(data, snr=given.get("snr"))
    x, y = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    return Dataset.of(x, y, source=source)


def _kind(path: Path) -> str:
    if path.name.endswith((".sigmf.gz", ".sigmf.xz", ".sigmf.zip")):
        return ".sigmf"
    return ".idx" if ROWS_FILE.fullmatch(path.name) else path.suffix.lower()


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no data at {path}.")
    inside = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    files = [file for file in inside if _kind(file) in _KNOWN]
    if not files:
        raise InputError(
            "Expected .npz, .arff, .csv, IDX, RadioML, SigMF, a folder of images or "
            f"file.py:function, received {path}."
        )
    if empty := [file for file in files if not file.stat().st_size]:
        raise InputError(f"{empty[0]} is empty.")
    return [f.with_suffix(".sigmf-meta") if f.suffix == ".sigmf-data" else f for f in files]


def _reader(name: str) -> Any:
    module, function = name.rsplit(".", 1)
    return getattr(importlib.import_module(f"tfadv.data.{module}"), function)


def _read(readers: dict[str, str], path: Path, *arguments: Any) -> Any:
    try:
        with explained(f"Cannot read {path}"):
            return _reader(readers[_kind(path)])(path, *arguments)
    except MemoryError:
        raise InputError(f"{path} is too large for this machine's memory, or damaged.") from None
