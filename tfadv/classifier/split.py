"""Which samples a model was trained on, so that they are not scored."""

import base64
import dataclasses
import hashlib

import numpy as np
from numpy.typing import NDArray

from tfadv.data.dataset import Column, Dataset
from tfadv.data.labels import find, folded
from tfadv.result import Flags, Index

Hashes = NDArray[np.uint64]

_BLOCK_VALUES = 2**20


@dataclasses.dataclass(frozen=True)
class Split:
    """A model's training samples.

    Attributes:
        fingerprint: That of the data set.
        trained: One bit for each of its samples, in base 64.
        hashes: Eight bytes for each training sample, in base 64, to know it in any other file.
            One that is a held-out sample as well has none.
        columns: The columns of a table that those cover.
        earlier: Those of the model that this one was trained from, which count as well.
    """

    fingerprint: str
    trained: str
    hashes: str | None = None
    columns: tuple[str, ...] | None = None
    earlier: Split | None = None

    @classmethod
    def of(cls, data: Dataset, training_rows: Index, earlier: Split | None = None) -> Split:
        bits = np.zeros(len(data), bool)
        bits[training_rows] = True
        names = None if data.column_names is None else tuple(data.column_names)
        every = _hashes(data, np.arange(len(data)), names)
        hashes = np.setdiff1d(every[bits], every[~bits])
        return cls(data.fingerprint(), _text(np.packbits(bits)), _text(hashes), names, earlier)

    def training_rows(self, data: Dataset) -> Index:
        """The samples of `data` that the model saw."""
        return np.flatnonzero(self.seen(data, np.arange(len(data))))

    def is_of(self, data: Dataset) -> bool:
        """Whether this is the very set, whose samples need not be read."""
        return data.fingerprint() == self.fingerprint

    def seen(self, data: Dataset, index: Index) -> Flags:
        """Which of these samples the model saw."""
        own = self._holds(data, index)
        return own if self.earlier is None else own | self.earlier.seen(data, index)

    def _holds(self, data: Dataset, index: Index) -> Flags:
        if self.is_of(data):
            return np.unpackbits(np.frombuffer(base64.b64decode(self.trained), "u1"))[index] == 1
        names = self.columns if data.columns else None
        if self.hashes is None or (find(names or (), data.column_names or ()) < 0).any():
            return np.zeros(len(index), bool)
        known = np.frombuffer(base64.b64decode(self.hashes), "<u8")
        return np.isin(_hashes(data, index, names), known)


def first_copies(data: Dataset, index: Index) -> Index:
    """For each of these samples, the first among them that has the same values."""
    hashes = _hashes(data, index, None if data.column_names is None else tuple(data.column_names))
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    return index[first][group]


def _hashes(data: Dataset, index: Index, names: tuple[str, ...] | None) -> Hashes:
    """Of the samples' values in float32. A table's are put in the order of `names` first."""
    order = None if names is None else find(names, data.column_names or ())
    count = max(_BLOCK_VALUES // data.x[:1].size, 1)
    digests = []
    for start in range(0, len(index), count):
        x = data.x[index[start : start + count]]
        if order is not None and data.columns is not None:
            x = np.stack([_whatever_the_coding(x[:, i], data.columns[i]) for i in order], axis=1)
        with np.errstate(over="ignore"):
            values = x.astype("<c8" if x.dtype.kind == "c" else "<f4")
        values = np.nan_to_num(values, nan=np.inf) + 0  # One NaN, and one zero.
        digests += [hashlib.blake2b(sample.tobytes(), digest_size=8).digest() for sample in values]
    return np.frombuffer(b"".join(digests), "<u8")


def _whatever_the_coding(cells: np.ndarray, column: Column) -> np.ndarray:
    """A nominal cell as a number that follows from its text, as it may in a CSV."""
    if column.values is None:
        return cells

    def number(value: str) -> float:
        digest = hashlib.blake2b(folded(value).encode(), digest_size=3).digest()
        return float(value) if value.isdecimal() else int.from_bytes(digest)

    return np.array([*map(number, column.values), np.nan])[np.nan_to_num(cells, nan=-1).astype(int)]


def _text(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()
