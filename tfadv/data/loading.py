"""Open any supported data set: a file by its name, or Python objects."""

import dataclasses
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfadv.data.dataset import Column, Dataset, Shape
from tfadv.data.formats import images
from tfadv.data.formats.idx import SAMPLES_FILE
from tfadv.data.kinds import with_kind
from tfadv.data.labels import positions
from tfadv.data.objects import from_objects
from tfadv.data.tables.assembly import assemble
from tfadv.data.tables.fields import Field, join
from tfadv.data.tables.roles import Roles
from tfadv.data.text import check_encoding
from tfadv.errors import InputError
from tfadv.storage.schema import Kind
from tfadv.utils import usercode

# Readers are imported on use, since some of their libraries are slow to load.
_TABLES = {
    ".arff": "tables.arff_file.read_arff",
    ".csv": "tables.csv_file.read_csv",
    ".tsv": "tables.csv_file.read_csv",
    ".txt": "tables.csv_file.read_csv",
    ".parquet": "tables.typed.read_parquet",
}
_WHOLE_SETS = {
    ".npz": "formats.npz.read_npz",
    ".h5": "formats.radioml.read_2018",
    ".hdf5": "formats.radioml.read_2018",
    ".pkl": "formats.radioml.read_2016",
    ".dat": "formats.radioml.read_2016",
    ".idx": "formats.idx.read_idx_set",
}
_RECORDINGS = {".sigmf-meta", ".sigmf-data", ".sigmf-collection", ".sigmf"}
_KNOWN = {*_TABLES, *_WHOLE_SETS, *_RECORDINGS}
_SURELY_DATA = _KNOWN - {".txt"}  # Beside other data, a text file is a note.


def load(
    source: object,
    *,
    label: str | None = None,
    drop: Sequence[str] | str = (),
    encoding: str = "utf-8",
    kind: Kind | None = None,
    frame: int = 1024,
    image_shape: Shape | None = None,
    sample_shape: Shape | None = None,
    columns: Sequence[Column] = (),
) -> Dataset:
    """Open a data set, and decide what kind of data it holds.

    Args:
        source: `.npz`, ARFF, CSV, Parquet, IDX, RadioML 2018 or 2016, SigMF, a folder of images or
            `file.py:function`. Tables and recordings may come in several files. Also x, (x, y) or
            a dict of them, where x is an array, a DataFrame, a `tf.data.Dataset` or a data set.
        label: A table's class column, or "" for none. The default is a column called label,
            class or target, or else the last one if it is nominal.
        drop: A table's columns that are no features.
        encoding: That of a CSV or ARFF file's text.
        kind: array, image, radio or table. By default the format tells, or else the shape.
        frame: The length of the frames that SigMF recordings are cut into.
        image_shape: The (height, width, channels) that images are read as. By default they are
            RGB, and keep their size unless it varies or is large; they then become 299 × 299.
        sample_shape: The shape that the model takes, which tells whether a `tf.data.Dataset` is
            batched.
        columns: Those that the model takes. They are features, whatever they look like.

    >>> import numpy as np
    >>> load(np.ones((4, 1024, 2))).kind, load(np.ones((4, 1024, 2)), kind="array").kind
    ('radio', 'array')
    """
    check_encoding(encoding)
    dropped = [drop] if isinstance(drop, str) else map(str, drop)
    roles = Roles(label and label.strip(), tuple(map(str.strip, dropped)), tuple(columns))
    sources = source if isinstance(source, list | tuple) and source else [source]
    if not all(isinstance(each, str | Path) for each in sources):
        data = from_objects(source, "the data", roles, sample_shape)
    elif len(sources) == 1 and usercode.is_reference(name := str(sources[0])):
        data = from_objects(usercode.call(name), name, roles, sample_shape)
    else:
        paths = [Path(str(each)) for each in sources]
        data = _from_files(paths, roles, encoding, frame, image_shape)
    return _without_dropped(with_kind(data, kind), roles)


def _without_dropped(data: Dataset, roles: Roles) -> Dataset:
    """For a table that no reader of columns made, such as one from IDX or from memory."""
    if not roles.drop:
        return data
    if data.columns is None:
        raise InputError(f"Columns can be dropped from a table only, and {data.source} is none.")
    names = [column.name for column in data.columns]
    positions(roles.drop, list(dict.fromkeys([*names, *data.header])), "--drop", "columns")
    kept = [i for i, name in enumerate(names) if not roles.is_dropped(name)]
    if len(kept) == len(names):
        return data
    fields = [Field(column, data.x[:, i]) for i, column in enumerate(data.columns)]
    return dataclasses.replace(
        data,
        x=data.x[:, kept],
        columns=tuple(data.columns[i] for i in kept),
        aside=data.aside | {f.name: f.text() for f in fields if roles.is_dropped(f.name)},
        header=data.header or tuple(names),
    )


def _from_files(
    sources: Sequence[Path], roles: Roles, encoding: str, frame: int, image_shape: Shape | None
) -> Dataset:
    name = ", ".join(map(str, sources))
    if len(sources) == 1 and sources[0].is_dir():
        listing = images.Listing.of(sources[0])
        index = listing.index(encoding) if listing.images else None
        # A folder of other data may hold a figure or two.
        holds_data = any(_format(file) in _SURELY_DATA for file in sources[0].iterdir())
        if index or (listing.images and (len(listing.classes) > 1 or not holds_data)):
            return images.read_images(listing, index, roles.label, image_shape)
    paths = list(dict.fromkeys(file for each in sources for file in _files(each)))
    formats = set(map(_format, paths))
    try:
        if formats <= _RECORDINGS:
            return _reader("formats.recordings.read_sigmf")(paths, frame, name)
        if formats <= set(_TABLES):
            notes: list[str] = []
            files = {str(p): _reader(_TABLES[_format(p)])(p, roles, encoding, notes) for p in paths}
            return assemble(join(files, roles, notes), roles, name, notes)
        if len(paths) > 1:
            raise InputError(f"Only tables and SigMF recordings may come in several files: {name}.")
        return _reader(_WHOLE_SETS[formats.pop()])(paths[0])
    except MemoryError:
        raise InputError(f"{name} is too large for this machine's memory, or damaged.") from None


def _format(path: Path) -> str:
    name = path.name.lower()
    if name.endswith((".sigmf.gz", ".sigmf.xz", ".sigmf.zip")):
        return ".sigmf"
    if name.endswith((".csv.gz", ".tsv.gz", ".txt.gz", ".arff.gz")):
        return Path(name.removesuffix(".gz")).suffix
    return ".idx" if SAMPLES_FILE.fullmatch(path.name) else path.suffix.lower()


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no data at {path}.")
    inside = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    files = [file for file in inside if _format(file) in _SURELY_DATA]
    if path.is_dir() and set(map(_format, files)) <= _RECORDINGS:  # An archive unpacks to folders.
        files += sorted(path.glob("[!.]*/**/[!.]*.sigmf-meta"))
    files = files or [file for file in inside if _format(file) in _KNOWN]
    if not files:
        raise InputError(
            "Expected .npz, .arff, .csv, .parquet, IDX, RadioML, SigMF, a folder of images or "
            f"file.py:function, received {path}."
        )
    if empty := [file for file in files if not file.stat().st_size]:
        raise InputError(f"{empty[0]} is empty.")
    return [f.with_suffix(".sigmf-meta") if f.suffix == ".sigmf-data" else f for f in files]


def _reader(name: str) -> Callable[..., Any]:
    module, function = name.rsplit(".", 1)
    return getattr(importlib.import_module(f"tfadv.data.{module}"), function)
