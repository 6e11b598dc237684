"""Read a pandas DataFrame as its CSV would be read. pandas is not imported."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from tfadv.data.dataset import Column, Dataset
from tfadv.data.labels import find_label_column
from tfadv.data.tables.cells import Cells, decimal_comma
from tfadv.data.tables.fields import Field, assemble, nominal, one_spelling, unique_names

if TYPE_CHECKING:
    import pandas as pd


def is_dataframe(x: object) -> bool:
    return "pandas" in sys.modules and isinstance(x, sys.modules["pandas"].DataFrame)


def read_dataframe(
    frame: "pd.DataFrame", label: str | None, source: str, *, labelled: bool
) -> Dataset:
    """With `labelled`, the labels come apart, so the last column is not taken for the class."""
    names = unique_names([str(name).strip() for name in frame.columns])
    notes: list[str] = []
    fields = [
        one_spelling(_field(name, frame.iloc[:, i], source), notes) for i, name in enumerate(names)
    ]
    if labelled:
        named = find_label_column(names, label, source)
        fields = [field for field in fields if field.column.name != named]
        label = ""
    return assemble(fields, label, source, notes)


def _field(name: str, series: "pd.Series", source: str) -> Field:
    if series.dtype.kind in "fiu":
        return Field(Column(name), series.to_numpy(np.float64, na_value=np.nan))
    pairs = zip(series, series.isna(), strict=True)
    text = ["" if missing else str(cell) for cell, missing in pairs]
    if series.dtype.name == "category":  # Its codes follow the declared order, as ARFF's do.
        return nominal(name, text, [str(value) for value in series.cat.categories])
    if series.dtype.kind in "mM" or not text:
        return Field(Column(name), np.array(text, object))
    cells = Cells(name)
    cells.add(text)
    return cells.field(decimal_comma([cells], source), source, range(1, len(text) + 1))
