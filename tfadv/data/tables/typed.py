"""Read tables whose columns have types, Parquet and DataFrames, as their CSV would be read."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfadv.data.tables.arrow import as_floats
from tfadv.data.tables.cells import Cells, decimal_comma
from tfadv.data.tables.fields import Field, coded, unique_names
from tfadv.data.tables.roles import Role, Roles
from tfadv.errors import explained
from tfadv.result import Column

if TYPE_CHECKING:
    import pandas as pd

_EXACT = 2**53  # Past it, float64 does not hold every integer.


def read_parquet(path: Path, roles: Roles, _encoding: str, _notes: list[str]) -> list[Field]:
    import pyarrow.parquet  # Slow to import.

    with explained(f"Cannot read {path}"):
        file = pyarrow.parquet.ParquetFile(path)
    schema = file.schema_arrow
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    fields = []
    names = unique_names([name.strip() for name in schema.names])
    for stored, name in zip(schema.names, names, strict=True):
        with explained(f"Cannot read {path}"):
            (cells,) = file.read([stored]).select([stored]).columns
        role = roles.of(name)
        role = Role.ASIDE if stored in index and role is Role.OPEN else role
        fields.append(_field(name, cells.combine_chunks(), role, path))
    return fields


def read_dataframe(frame: pd.DataFrame, roles: Roles, source: str) -> list[Field]:
    names = unique_names([str(name).strip() for name in frame.columns])
    return [
        _field(name, _in_arrow(frame.iloc[:, i]), roles.of(name), source)
        for i, name in enumerate(names)
    ]


def _in_arrow(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, sys.modules["pandas"].SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype.name == "category":
        series = series.cat.rename_categories(str)
    elif series.dtype.kind not in "fiubM":  # Its cells may be of any mix of types.
        series = series.astype(str).mask(series.isna())
    cells = pa.array(series)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _field(name: str, cells: pa.Array, role: Role, source: object) -> Field:
    kind = cells.type
    if role is not Role.ASIDE:
        if pa.types.is_dictionary(kind):  # Its codes follow the declared order, as ARFF's do.
            values = [str(value) for value in cells.dictionary.to_pylist()]
            codes = cells.indices.cast(pa.int64()).fill_null(len(values)).to_numpy()
            return coded(name, [*values, ""], codes, values)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or _are_counts(cells):
            return Field(Column(name), np.asarray(as_floats(cells)))
    if pa.types.is_boolean(kind):
        cells = pc.if_else(cells, "True", "False")
    elif pa.types.is_nested(kind) or pa.types.is_temporal(kind) or pa.types.is_binary(kind):
        role = Role.ASIDE
        cells = pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()])
    column = Cells(name, role)
    with explained(f"Cannot read the column {name!r} of {source}"):
        text = cells.cast(pa.string())
    column.add(text)
    return column.field(decimal_comma([column], source), source, np.arange(len(text)) + 1)


def _are_counts(cells: pa.Array) -> bool:
    return pa.types.is_integer(cells.type) and (pc.max(cells).as_py() or 0) < _EXACT
