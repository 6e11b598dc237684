"""What every reader returns."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfadv.data.labels import are_numbers, check_range, class_numbers, find, positions
from tfadv.errors import InputError
from tfadv.result import Column, Index, Labels
from tfadv.storage.schema import Kind

Shape = Sequence[int | None]  # That of one sample. None is any size.
PixelRange = tuple[int, int]

_LARGEST_READ = 64 * 10**9


@dataclasses.dataclass(frozen=True)
class LazySamples:
    """Samples that stay on disk. `read` takes rising sample numbers, each once."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any, /) -> np.ndarray:
        if isinstance(key, tuple):
            first, *rest = key
            return self[first][tuple(rest) if np.isscalar(first) else (slice(None), *rest)]
        wanted = np.arange(len(self))[key] if isinstance(key, slice) else np.asarray(key)
        if wanted.dtype == bool:
            wanted = np.flatnonzero(wanted)
        if not wanted.size:
            return np.empty((0, *self.shape[1:]), self.dtype)
        wanted = np.where(wanted < 0, wanted + len(self), wanted)
        unique, order = np.unique(wanted, return_inverse=True)
        found = self.read(unique)
        return found if np.array_equal(unique, wanted) else found[order]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    """Samples and what is known about them.

    Attributes:
        x: The samples as the user stores them. A table is float64, with NaN for a missing cell.
        y: An integer label a sample, or a row of 0 and 1 for several; None if there are none.
        classes: The name of each label, where known.
        weights: How much each sample counts in a rate, where an ARFF file says so.
        unlabelled: How many rows the reader left out for having no class.
        free_labels: Whether the names are free text, which means nothing without a model's own.
        kind: What the samples are. `load` decides it, where the reader has not.
        pixel_range: (0, 1) or (0, 255), for pixels in one of those ranges.
        integer: Whether those pixels are integers.
        snr: Each radio frame's signal-to-noise ratio in dB, where known.
        samples_per_symbol: 1 where `snr` is per I/Q value; otherwise `snr` is Es/N0 at this rate.
        sent: For generated frames, a record of what each carries.
        columns: A table's features; None for signals and images.
        guessed: The nominal columns whose values are just those that the table happens to hold.
        label: The name of a table's class column.
        aside: Columns that are no features, such as identifiers or photographers, as text.
        header: The names of all of a table's columns, in the file's order.
        files: Each image's path within its folder.
        source: Where the samples came from, for messages.
        notes: What the reader cleaned or left out, one sentence each.
    """

    x: np.ndarray | LazySamples
    y: Labels | None = None
    classes: tuple[str, ...] | None = None
    weights: NDArray[np.float64] | None = None
    unlabelled: int = 0
    free_labels: bool = False
    kind: Kind | None = None
    pixel_range: PixelRange | None = None
    integer: bool = False
    snr: NDArray[np.float32] | None = None
    samples_per_symbol: int = 1
    sent: np.ndarray | None = None
    columns: tuple[Column, ...] | None = None
    guessed: tuple[str, ...] = ()
    label: str | None = None
    aside: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    header: tuple[str, ...] = ()
    files: NDArray[np.str_] | None = None
    source: str = "the data"
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.x.shape) < 2 or not all(self.x.shape):
            raise InputError(
                f"Expected samples of numbers in {self.source}, received the shape {self.x.shape}."
            )
        for name, values in (("labels", self.y), ("SNRs", self.snr)):
            if values is not None and len(values) != len(self):
                raise InputError(f"{self.source} has {len(self)} samples but {len(values)} {name}.")

    def __len__(self) -> int:
        return len(self.x)

    @property
    def column_names(self) -> list[str] | None:
        return None if self.columns is None else [column.name for column in self.columns]

    @property
    def has_numbered_columns(self) -> bool:
        """Whether they have numbers in place of names, as in a file with no header."""
        return "".join(self.column_names or ()).isdigit()

    def take(self, index: Index) -> Dataset:
        """The data set of these samples, in memory."""
        return dataclasses.replace(
            self,
            x=self.x[index],
            y=None if self.y is None else self.y[index],
            weights=None if self.weights is None else self.weights[index],
            snr=None if self.snr is None else self.snr[index],
            sent=None if self.sent is None else self.sent[index],
            files=None if self.files is None else self.files[index],
            aside={name: cells[index] for name, cells in self.aside.items()},
        )

    def credits(self, index: Index) -> list[str]:
        """Each image's author and licence, where its CSV gives them, to be shown with it."""
        wanted = ("author", "photographer", "credit", "license", "licence")
        columns = [self.aside[n] for key in wanted for n in self.aside if n.casefold() == key]
        return [", ".join(filter(None, (cells[i] for cells in columns))) for i in index]

    def class_number(self, name: str | int) -> int:
        """The label that a user means by a name or a number."""
        return int(class_numbers([name], self.classes)[0])

    def labelled_as(self, classes: tuple[str, ...] | None) -> Dataset:
        """The same samples, with the labels matched by name to a model's classes.

        A sample of a class that the model lacks gets the label -1. Labels that are numbers are
        the classes' positions, unless the classes are named by those numbers.
        """
        if classes is None or self.y is None:
            return dataclasses.replace(self, classes=classes or self.classes)
        if self.y.ndim > 1:
            order = positions(classes, self.classes, "the model") if self.classes else slice(None)
            return dataclasses.replace(self, y=self.y[:, order], classes=classes)
        if self.classes is None:
            numbers, codes = np.unique(self.y, return_inverse=True)
            named = find(list(map(str, numbers)), classes) if are_numbers(classes) else None
            y = self.y if named is None or named.min() < 0 else named[codes]
            return dataclasses.replace(self, y=y, classes=classes)
        check_range(self.y, len(self.classes), f"labels of {self.source}")
        return dataclasses.replace(self, y=find(self.classes, classes)[self.y], classes=classes)

    def with_columns(self, columns: tuple[Column, ...]) -> Dataset:
        """The same table in another's order of columns and of values. Other values are missing."""
        own = self.columns or columns
        names = [column.name for column in own]
        order = positions([column.name for column in columns], names, "the other table", "columns")
        x = self.x[:][:, order]
        for i, column in enumerate(columns):
            if column.values and (values := own[order[i]].values):
                codes = np.append(find(values, column.values), -1)
                found = codes[np.nan_to_num(x[:, i], nan=-1).astype(int)]
                x[:, i] = np.where(found < 0, np.nan, found)
        return dataclasses.replace(self, x=x, columns=columns)

    def spelled_as(self, columns: tuple[Column, ...]) -> Dataset:
        """The same table, with values such as TCP and tcp joined where `columns` has only one."""
        own = list(self.columns or ())
        x = self.x[:]
        for other, i in zip(
            columns, find([c.name for c in columns], [c.name for c in own]), strict=True
        ):
            if i < 0 or not other.values or not (values := own[i].values):
                continue
            found = find(values, other.values)
            names = [other.values[k] if k >= 0 else v for v, k in zip(values, found, strict=True)]
            if len(kept := tuple(dict.fromkeys(names))) < len(names):
                x = x.copy()
                codes = np.append(find(names, kept), np.nan)
                x[:, i] = codes[np.nan_to_num(x[:, i], nan=-1).astype(int)]
                own[i] = dataclasses.replace(own[i], values=kept)
        return dataclasses.replace(self, x=x, columns=tuple(own))

    def sample(self) -> np.ndarray:
        """Up to 256 evenly spaced samples, or 8 image files. Saved splits depend on which."""
        count = 256 if self.files is None else 8
        return self.x[np.unique(np.linspace(0, len(self) - 1, count).astype(int))]

    def table_sample(self) -> np.ndarray:
        """Up to 20,000 evenly spaced rows, enough for each column's statistics."""
        return self.x[:: math.ceil(len(self) / 20_000)]

    def fingerprint(self) -> str:
        """Recognise this data set again from its shape and sample, without reading it all."""
        sample = self.sample()
        if self.columns is not None:  # A table is the same after a trip through IDX's float32.
            sample = np.nan_to_num(sample.astype(np.float32))
        return hashlib.sha256(repr(self.x.shape).encode() + sample.tobytes()).hexdigest()


def check_size(shape: Sequence[int], dtype: np.dtype, source: object) -> int:
    """The bytes of an array that a file's header promises, if it is small enough to read whole."""
    if (size := math.prod(shape) * dtype.itemsize) > _LARGEST_READ:
        raise InputError(
            f"The header of {source} promises an array of {tuple(shape)}, past the "
            f"{_LARGEST_READ / 1e9:.0f} GB that may be read whole."
        )
    return size
