"""IDX, the format of MNIST: two zero bytes, a type, a rank, the sizes, then big-endian values."""

import dataclasses
import gzip
import re
import struct
from pathlib import Path
from typing import IO, Literal

import numpy as np

from tfadv.data.dataset import Dataset, check_size
from tfadv.data.description import describe, described
from tfadv.data.labels import read_labels
from tfadv.errors import InputError, explained

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK = 2**24
SAMPLES_FILE = re.compile(r"(.*)(images|features)[-.]idx\d[-.]\w+(\.gz)?")


def read_idx(path: str | Path) -> np.ndarray:
    """The array in an IDX file, which may be gzipped."""
    with explained(f"Cannot read {path}"), _open(Path(path), "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
            raise InputError(f"{path} does not start as an IDX file does.")
        shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
        dtype = np.dtype(_TYPES[magic[2]])
        # Memory follows the bytes that are there, whatever the header claims.
        size = check_size(shape, dtype, path)
        content = bytearray()
        while chunk := file.read(min(_CHUNK, size + 1 - len(content))):
            content += chunk
    if len(content) != size:
        fault = "is cut short" if len(content) < size else "is longer than that"
        raise InputError(
            f"The header of {path} promises an array of {shape}, but the file {fault}."
        )
    with explained(f"Cannot read {path}"):  # NumPy limits the number of axes.
        array = np.frombuffer(content, dtype).reshape(shape)
    return array.astype(dtype.newbyteorder("="))


def write_idx(path: str | Path, array: np.ndarray) -> None:
    """Write an array as IDX; gzipped, if the name ends in `.gz`."""
    codes = {np.dtype(name).newbyteorder("="): code for code, name in _TYPES.items()}
    if array.dtype not in codes:
        raise InputError(f"IDX holds {', '.join(map(str, codes))}; received {array.dtype}.")
    with _open(Path(path), "wb") as file:
        file.write(struct.pack(f">2x2B{array.ndim}I", codes[array.dtype], array.ndim, *array.shape))
        for part in np.array_split(array, 1 + array.nbytes // _CHUNK):
            file.write(part.astype(array.dtype.newbyteorder(">")).tobytes())


def read_idx_set(path: Path) -> Dataset:
    """A file of images or features, with the labels and the column names that lie beside it."""
    data = Dataset(x=read_idx(path), source=str(path))
    if not (match := SAMPLES_FILE.fullmatch(path.name)):
        return data
    labels = re.compile(re.escape(match[1]) + r"labels[-.]idx1[-.]\w+(\.gz)?")
    if beside := sorted(file for file in path.parent.iterdir() if labels.fullmatch(file.name)):
        y, _ = read_labels(read_idx(beside[0]), None, str(beside[0]))
        data = dataclasses.replace(data, y=y)
    names = path.with_name(f"{match[1]}columns.json")
    return described(data, names.read_bytes(), str(names)) if names.exists() else data


def write_idx_set(folder: Path, data: Dataset) -> None:
    """Write a labelled table into `folder` as float32 features, labels and column names."""
    if data.columns is None or data.y is None:
        raise InputError(f"Expected a labelled table, received {data.source}.")
    with np.errstate(over="ignore"):
        features = data.x[:].astype(np.float32)
    if np.isinf(features).any():
        raise InputError(f"{data.source} has numbers beyond the range of float32.")
    write_idx(folder / "features-idx2-float", features)
    write_idx(folder / "labels-idx1-int", data.y.astype(np.int32))
    (folder / "columns.json").write_text(describe(data))


def _open(path: Path, mode: Literal["rb", "wb"]) -> gzip.GzipFile | IO[bytes]:
    return gzip.open(path, mode) if path.suffix == ".gz" else path.open(mode)
