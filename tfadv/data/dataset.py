"""What every reader returns."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv.data.labels import check_range, class_numbers, find, read_labels
from tfadv.errors import InputError, explained

_LARGEST_READ = 64 * 10**9


@dataclasses.dataclass(frozen=True)
class LazySamples:
    """Rows that stay on disk. `read` takes rising row numbers, each once."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[NDArray[np.intp]], NDArray[Any]]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any, /) -> NDArray[Any]:
        if isinstance(rows, tuple):
            return self[rows[0]][rows[1:] if np.isscalar(rows[0]) else (slice(None), *rows[1:])]
        wanted = (
            np.arange(len(self))[rows] if isinstance(rows, slice) else _numbers(rows, len(self))
        )
        if not wanted.size:
            return np.empty((0, *self.shape[1:]), self.dtype)
        unique, order = np.unique(wanted, return_inverse=True)
        found = self.read(unique)
        return found if np.array_equal(unique, wanted) else found[order]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


Samples = NDArray[Any] | LazySamples


@dataclasses.dataclass(frozen=True)
class Column:
    """A table's feature. A nominal one has `values`, and its cells hold indices into them."""

    name: str
    values: tuple[str, ...] | None = None
    integer: bool = False

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Column":
        return cls(stored["name"], stored["values"] and tuple(stored["values"]), stored["integer"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    """Rows and what is known about them.

    Attributes:
        x: The rows as the user stores them. A table is float64, with NaN for a missing cell.
        y: An integer label a row, or None where the data has no labels.
        classes: The name of each label, where known.
        free_labels: Whether the names are free text, which means nothing without a model's own.
        snr: Each radio frame's signal-to-noise ratio in dB, where known.
        samples_per_symbol: 1 where `snr` is per sample; otherwise `snr` is Es/N0 at this rate.
        columns: A table's features; None for signals and images.
        label: The name of a table's class column.
        aside: Columns that are no features, such as identifiers or photographers, as text.
        header: The names of all of a table's columns, in the file's order.
        files: Each image's path within its folder.
        source: Where the rows came from, for messages.
        notes: What the reader cleaned or left out, one sentence each.
    """

    x: Samples
    y: NDArray[np.int64] | None = None
    classes: tuple[str, ...] | None = None
    free_labels: bool = False
    snr: NDArray[np.float32] | None = None
    samples_per_symbol: int = 1
    columns: tuple[Column, ...] | None = None
    label: str | None = None
    aside: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    header: tuple[str, ...] = ()
    files: NDArray[np.str_] | None = None
    source: str = "the data"
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.x.shape) < 2 or not all(self.x.shape):
            raise InputError(
                f"Expected rows of numbers in {self.source}, received the shape {self.x.shape}."
            )
        for name, values in (("labels", self.y), ("SNRs", self.snr)):
            if values is not None and len(values) != len(self):
                raise InputError(f"{self.source} has {len(self)} rows but {len(values)} {name}.")

    def __len__(self) -> int:
        return len(self.x)

    @classmethod
    def of(
        cls, x: Any, y: Any = None, classes: Sequence[str] | None = None, source: str = "the data"
    ) -> "Dataset":
        """A data set from arrays, from a `tf.data.Dataset` of x or (x, y), or from another."""
        if isinstance(x, Dataset):
            labels = (x.y, x.classes) if y is None else read_labels(y, classes, x.source)
            return dataclasses.replace(x, y=labels[0], classes=labels[1])
        with explained(f"Cannot read {source}"):
            if hasattr(x, "as_numpy_iterator"):
                x, *rest = _drain(x)
                y = rest[0] if rest and y is None else y
            if not isinstance(x, LazySamples):
                x = np.asarray(x)
        if y is None:
            return cls(x=x, source=source)
        y, classes = read_labels(y, classes, source)
        return cls(x=x, y=y, classes=classes, source=source)

    @property
    def column_names(self) -> list[str] | None:
        return None if self.columns is None else [column.name for column in self.columns]

    def take(self, rows: NDArray[np.intp]) -> "Dataset":
        """The data set of these rows, in memory."""
        return dataclasses.replace(
            self,
            x=self.x[rows],
            y=None if self.y is None else self.y[rows],
            snr=None if self.snr is None else self.snr[rows],
            files=None if self.files is None else self.files[rows],
            aside={name: cells[rows] for name, cells in self.aside.items()},
        )

    def credits(self, rows: NDArray[np.intp]) -> list[str]:
        """Each image's author and licence, where its CSV gives them, to be shown with it."""
        wanted = ("author", "photographer", "credit", "license", "licence")
        columns = [self.aside[n] for key in wanted for n in self.aside if n.casefold() == key]
        return [", ".join(filter(None, (cells[row] for cells in columns))) for row in rows]

    def class_number(self, name: str | int) -> int:
        """The label that a user means by a name or a number."""
        return int(class_numbers([name], self.classes)[0])

    def labelled_as(self, classes: tuple[str, ...] | None) -> "Dataset":
        """The same rows, with the labels matched by name to a model's classes.

        A row of a class that the model lacks gets the label -1.
        """
        if classes is None or self.classes is None or self.y is None:
            return dataclasses.replace(self, classes=classes or self.classes)
        check_range(self.y, len(self.classes), f"labels of {self.source}")
        return dataclasses.replace(self, y=find(self.classes, classes)[self.y], classes=classes)

    def sample(self) -> NDArray[Any]:
        """Up to 256 evenly spaced rows, or 8 image files. Models' fingerprints depend on which."""
        count = 256 if self.files is None else 8
        return self.x[np.unique(np.linspace(0, len(self) - 1, count).astype(int))]

    def fingerprint(self) -> str:
        """Recognise this data set again from its shape and sample, without reading it all."""
        sample = self.sample()
        if self.columns is not None:  # A table is the same after a trip through IDX's float32.
            sample = np.nan_to_num(sample.astype(np.float32))
        return hashlib.sha256(repr(self.x.shape).encode() + sample.tobytes()).hexdigest()


def check_size(shape: Sequence[int], dtype: np.dtype[Any], source: object) -> int:
    """The bytes of an array that a file's header promises, if it is small enough to read whole."""
    if (size := math.prod(shape) * dtype.itemsize) > _LARGEST_READ:
        raise InputError(
            f"The header of {source} promises an array of {tuple(shape)}, past the "
            f"{_LARGEST_READ / 1e9:.0f} GB that may be read whole."
        )
    return size


def pixel_range(x: NDArray[Any]) -> tuple[int, int] | None:
    """(0, 1) or (0, 255) if the rows have the shape and the values of images; else None."""
    if x.dtype == np.uint8:
        return 0, 255
    sides = [size for size in x.shape[1:] if size > 4]
    if x.dtype.kind == "c" or x.ndim not in (3, 4) or len(sides) != 2 or x.min() < 0:
        return None
    if x.max() <= 1:
        return 0, 1
    return (0, 255) if x.max() <= 255 and (x.max() > 200 or is_integer(x)) else None


def is_integer(x: NDArray[Any]) -> bool:
    return np.array_equal(x, np.rint(x))


def _numbers(rows: Any, total: int) -> NDArray[np.intp]:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else np.where(rows < 0, rows + total, rows)


def _drain(dataset: Any) -> list[NDArray[Any]]:
    """The arrays of a `tf.data.Dataset`, batched or not, in one pass."""
    if dataset.cardinality() == -1:
        raise InputError("The tf.data.Dataset never ends; remove repeat() or add take().")
    items = [item if isinstance(item, tuple) else (item,) for item in dataset.as_numpy_iterator()]
    if not items:
        raise InputError("The tf.data.Dataset is empty.")
    spec = dataset.element_spec
    x, *labels = spec if isinstance(spec, tuple) else (spec,)
    if isinstance(x, dict):
        raise InputError("Expected one array of rows; split it into inputs with `preprocess`.")
    first = [np.shape(part) for part in items[0]]
    # A batch has an open first axis, or one that its labels share.
    open_axis = bool(x.shape.rank) and x.shape[0] is None
    shared_axis = bool(labels) and first[1][:1] == first[0][:1] and len(first[0]) > 1
    join = np.concatenate if open_axis or shared_axis else np.stack
    joined = [join(parts) for parts in zip(*items, strict=True)]
    return [part.astype(bytes) if part.dtype == object else part for part in joined]
