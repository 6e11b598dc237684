"""Tables of named columns: missing cells, scaling, one-hot cells and padding."""

import dataclasses
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.data.dataset import Column, Dataset, Shape
from tfadv.data.labels import find, folded
from tfadv.data.loading import load
from tfadv.encoding.base import Encoding
from tfadv.errors import InputError, listed
from tfadv.result import Which
from tfadv.utils.arrays import ArrayOrTensor, is_tensor, module_of

Scaling = Literal["log", "standard", "minmax", "none"]

# The fill for a model that deals with missing cells itself. The search could not carry NaN.
MISSING = 1.375 * 2.0**-100


@dataclasses.dataclass(frozen=True)
class Feature:
    """One column's scaling: `(asinh(value / knee) - centre) / spread`, or linear at knee 0.

    asinh is linear below the knee and logarithmic above it, on both sides of zero.
    """

    column: Column
    # For a missing cell. No traced graph depends on it, so tables that differ in it share one.
    fill: float = dataclasses.field(default=-1.0, compare=False)
    knee: float = 0.0
    centre: float = 0.0
    spread: float = 1.0


@dataclasses.dataclass(frozen=True)
class TableEncoding(Encoding):
    """A table's features, and the cells of the model's input that they fill.

    Attributes:
        features: One for each of the table's columns.
        shape: The model's shape for a row. Zeros pad the cells to it.
    """

    features: tuple[Feature, ...]
    cells: tuple[tuple[str, str | None], ...]
    shape: tuple[int, ...]
    groups: tuple[int, ...] = ()

    @classmethod
    def fit(
        cls,
        data: object,
        rows: Which = slice(None),
        *,
        scaling: Scaling = "log",
        image: bool = False,
    ) -> TableEncoding:
        """Fit to the training `rows` of a table. A missing number becomes the column's median.

        A nominal column becomes one-hot cells, or a single cell if it has two values. With
        `image`, the cells fill the smallest square grey image that holds them.
        """
        data = load(data)
        if data.columns is None:
            raise InputError(f"Expected a table with named columns, received {data.source}.")
        table = data.x[rows]
        features = tuple(_fit(c, table[:, i], scaling) for i, c in enumerate(data.columns))
        cells = tuple(
            (column.name, value)
            for column in data.columns
            for value in _cell_values(column.values, single=len(column.values or ()) == 2)
        )
        side = math.isqrt(len(cells) - 1) + 1
        return cls(features, cells, (side, side, 1) if image else (len(cells),))

    @classmethod
    def unscaled(cls, data: Dataset, wanted: Shape | None) -> TableEncoding:
        """For a model that brings no encoding: the file's own numbers, in the file's order.

        Nominal columns are indices, or one-hot if the model is that wide.
        """
        columns = data.columns or ()
        plain = tuple((column.name, None) for column in columns)
        one_hot = tuple((c.name, v) for c in columns for v in _cell_values(c.values, single=False))
        shape = (len(plain),) if wanted is None else tuple(size or len(plain) for size in wanted)
        for cells in (plain, one_hot):
            if len(cells) == math.prod(shape):
                return cls(cls.fit(data, scaling="none").features, cells, shape)
        hints = [f"; {len(one_hot)} cells as one-hot"] * (len(one_hot) != len(plain))
        hints += [f"; {listed(data.aside)} left out"] * bool(data.aside)
        hints += ["; no class column, see --label"] * (data.label is None)
        raise InputError(
            f"The model takes rows of shape {shape}, but {data.source} has {len(plain)} feature "
            f"columns{''.join(hints)}. Save the model with its encoding, or prepare the rows in "
            "file.py:function."
        )

    @classmethod
    def named(cls, data: Dataset, names: Sequence[str], wanted: Shape | None) -> TableEncoding:
        """For a model that names its inputs. One such as proto_tcp is a nominal column's value."""
        columns = data.columns or ()
        cells: list[tuple[str, str | None]] = []
        absent = []
        for name, i in zip(names, find(names, [column.name for column in columns]), strict=True):
            owners = [
                c.name for c in columns if name.casefold().startswith(f"{c.name.casefold()}_")
            ]
            if i >= 0:
                cells.append((columns[i].name, None))
            elif owners:
                owner = max(owners, key=len)
                cells.append((owner, name[len(owner) + 1 :]))
            else:
                absent.append(name)
        numeric = {column.name for column in columns if column.values is None}
        absent += [
            f"{name}_{value}"
            for name, value in cells
            if value is not None and name in numeric and not _is_a_code(name, value, cells)
        ]
        if absent:
            raise InputError(f"{data.source} lacks the model's columns {listed(absent)}.")
        shape = tuple(size or len(cells) for size in wanted or (None,))
        return cls(cls.fit(data, scaling="none").features, tuple(cells), shape)

    def in_whole_columns(self, integer: Sequence[str]) -> TableEncoding:
        """The same inputs, with one-hot cells in place of each nominal column's index."""
        values = {column.name: column.values for column in self.columns}
        groups = [values[name] or () if value is None else () for name, value in self.cells]
        pairs = zip(self.cells, groups, strict=True)
        cells = tuple(c for (name, own), vs in pairs for c in [(name, v) for v in vs or [own]])
        features = tuple(
            dataclasses.replace(f, column=dataclasses.replace(f.column, integer=True))
            if find([f.column.name], integer)[0] >= 0
            else f
            for f in self.features
        )
        return TableEncoding(features, cells, (len(cells),), tuple(map(len, groups)))

    @property
    def input_count(self) -> int:
        return len(self.groups or self.cells)

    def by_column(self, by_input: Sequence[float]) -> NDArray[np.float64]:
        """A number for each column, from one for each input. NaN where a column is no input."""
        pairs = zip(self.cells, np.repeat(by_input, np.maximum(self.groups or 1, 1)), strict=True)
        own = {name: number for (name, value), number in pairs if value is None}
        return np.array([own.get(column.name, np.nan) for column in self.columns])

    def filled_with(self, by_input: Sequence[float]) -> TableEncoding:
        """The same, with these numbers for missing cells."""
        features = (
            feature if np.isnan(fill) else dataclasses.replace(feature, fill=fill)
            for feature, fill in zip(self.features, self.by_column(by_input).tolist(), strict=True)
        )
        return dataclasses.replace(self, features=tuple(features))

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(feature.column for feature in self.features)

    @property
    def is_scaled(self) -> bool:
        return any((f.knee, f.centre, f.spread) != (0, 0, 1) for f in self.features)

    def matched(self, data: Dataset) -> TableEncoding:
        """The same encoding for a table whose columns and values come in another order."""
        columns = data.columns or ()
        source = data.source
        known = [feature.column.name for feature in self.features]
        names = [column.name for column in columns]
        place = dict(zip(known, find(known, names).tolist(), strict=True))
        if absent := [name for name in dict(self.cells) if place[name] < 0]:
            raise InputError(f"{source} lacks the model's columns {listed(absent)}.")
        features = [Feature(column) for column in columns]
        for feature in self.features:
            if (i := place[feature.column.name]) < 0:
                continue
            if feature.column.values is None and columns[i].values is not None:
                raise InputError(f"The model takes numbers in {names[i]!r}; {source} has text.")
            if columns[i].values is None and _are_words(feature.column, data.x[:, i]):
                raise InputError(
                    f"The model takes {listed(feature.column.values or ())} in {names[i]!r}; "
                    f"{source} has numbers."
                )
            integer = feature.column.integer or columns[i].integer
            column = dataclasses.replace(columns[i], integer=integer)
            features[i] = dataclasses.replace(feature, column=column)
        cells = tuple((names[place[name]], value) for name, value in self.cells)
        return dataclasses.replace(self, features=tuple(features), cells=cells)

    def unknown_values(self, data: Dataset) -> list[str]:
        """The nominal values in `data` that the model has never met, as "column=value"."""
        names = [column.name for column in data.columns or ()]
        unknown = []
        for feature in self.features:
            (i,) = find([feature.column.name], names)
            if i >= 0 and feature.column.values and (values := (data.columns or ())[i].values):
                codes = np.unique(data.x[:, i])
                present = [values[int(code)] for code in codes[~np.isnan(codes)]]
                met = find(present, feature.column.values) >= 0
                unknown += [f"{names[i]}={v}" for v, ok in zip(present, met, strict=True) if not ok]
        return unknown

    def inputs(self, rows: np.ndarray) -> NDArray[np.float32]:
        """The model's input for raw rows, as `model.fit` and `model.predict` take it."""
        return self.layout(tf.constant(self.encode(rows).astype(np.float32))).numpy()

    def values(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        if tuple(rows.shape[1:]) != (len(self.features),):
            raise InputError(
                f"Expected raw rows of {len(self.features)} columns, received {rows.shape[1:]}."
            )
        xp = module_of(rows)
        return xp.where(xp.isnan(rows), self._each("fill"), rows)

    def samples(self, values: ArrayOrTensor, original: ArrayOrTensor) -> ArrayOrTensor:
        xp = module_of(values)
        return xp.where(xp.isnan(original), np.nan, values)

    def scale(self, values: ArrayOrTensor) -> ArrayOrTensor:
        knee = self._each("knee")
        if knee.any():
            logged = _library(values).asinh(_where(knee > 0, values) / np.where(knee > 0, knee, 1))
            values = logged + _where(knee == 0, values)
        return (values - self._each("centre")) / self._each("spread")

    def unscale(self, features: ArrayOrTensor) -> ArrayOrTensor:
        knee = self._each("knee")
        values = features * self._each("spread") + self._each("centre")
        if not knee.any():
            return values
        return _library(values).sinh(_where(knee > 0, values)) * knee + _where(knee == 0, values)

    def layout(self, features: tf.Tensor) -> tf.Tensor:
        dtype = features.dtype.as_numpy_dtype
        position = {feature.column.name: i for i, feature in enumerate(self.features)}
        sources = [position[name] for name, _ in self.cells]
        if sources != list(range(len(self.features))):
            # As a product, the selection has a gradient that XLA runs well.
            features = features @ np.eye(len(self.features), dtype=dtype)[:, sources]
        if any(one_hot := [value is not None for _, value in self.cells]):
            codes = [_code(self.features[position[n]].column, value) for n, value in self.cells]
            matches = tf.cast(features == np.array(codes, dtype), dtype)
            features = tf.where(one_hot, matches, features)
        if padding := math.prod(self.shape) - len(sources):
            features = tf.pad(features, [[0, 0], [0, padding]])
        return tf.reshape(features, [-1, *self.shape])

    def movable(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        used = {name for name, value in self.cells if value is None}
        numeric = [f.column.name in used and f.column.values is None for f in self.features]
        return ~module_of(rows).isnan(rows) & np.array(numeric)

    def _each(self, name: str) -> NDArray[np.float64]:
        return np.array([getattr(feature, name) for feature in self.features])


def _fit(column: Column, values: NDArray[np.float64], scaling: Scaling) -> Feature:
    if column.values is not None:
        return Feature(column)
    values = values[~np.isnan(values)]
    if not len(values):
        return Feature(column, fill=0.0)
    fill = float(np.median(values))
    knee = 0.0
    if scaling == "none":
        return Feature(column, fill)
    if scaling == "log" and values.any():
        knee = float(np.quantile(abs(values[values != 0]), 0.02))
        values = np.asinh(values / knee)
    if scaling == "minmax" or not np.ptp(values):
        return Feature(column, fill, knee, float(values.min()), float(np.ptp(values)) or 1.0)
    return Feature(column, fill, knee, float(values.mean()), float(values.std()))


def _cell_values(values: tuple[str, ...] | None, *, single: bool) -> Sequence[str | None]:
    """A two-valued column's single cell marks the later name: Y, yes, true or 1."""
    return [None] if values is None else [max(values)] if single else values


def _code(column: Column, value: str | None) -> float:
    """The number that stands for `value` in a column's cells; NaN if none does."""
    if column.values is not None:
        (code,) = find([value or ""], column.values)
        return code if code >= 0 else math.nan
    return as_number(value or "")  # A CSV does not say that a column of 0 and 1 is nominal.


def as_number(value: str) -> float:
    """The number that a nominal value spells; NaN if none."""
    try:
        return float(value)
    except ValueError:
        return {"false": 0.0, "true": 1.0}.get(folded(value), math.nan)


def _is_a_code(name: str, value: str, cells: Sequence[tuple[str, str | None]]) -> bool:
    """Whether a column of numbers is one-hot to the model, and not just named like an input."""
    return (name, None) not in cells and not math.isnan(_code(Column(name), value))


def _are_words(column: Column, cells: NDArray[np.float64]) -> bool:
    """Whether the model knows a column by names that no number in `cells` can stand for."""
    codes = [_code(Column(column.name), value) for value in column.values or ()]
    return bool(codes and np.isnan(codes).all() and not np.isnan(cells).all())


def _where(keep: NDArray[np.bool_], values: ArrayOrTensor) -> ArrayOrTensor:
    """`values` in the kept columns and 0 elsewhere, even where they are infinite."""
    return _library(values).where(keep, values, np.float64(0))


def _library(values: ArrayOrTensor) -> ModuleType:
    """A loop scales values many times, and TensorFlow's own functions trace the faster."""
    return tf if is_tensor(values) else np
