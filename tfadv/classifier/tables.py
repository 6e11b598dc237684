"""How a table's columns reach a model that was saved with no encoding."""

import numpy as np

from tfadv.classifier.scaling import Scaling
from tfadv.data.dataset import Dataset, Shape
from tfadv.encoding import TableEncoding
from tfadv.encoding.table import MISSING

_SOME = 64


def table_encoding(data: Dataset, scaling: Scaling | None, shape: Shape | None) -> TableEncoding:
    if scaling is None:
        return TableEncoding.unscaled(data, shape)
    count = len(scaling.spreads)
    names = scaling.names and [name.strip() for name in scaling.names]
    if names and (not data.has_numbered_columns or set(names) <= set(data.column_names or ())):
        encoding = TableEncoding.named(data, names, shape)
    else:
        encoding = TableEncoding.unscaled(data, shape or ((count,) if names or count > 1 else None))
    if encoding.input_count != count:
        return encoding
    if scaling.by_column:
        encoding = encoding.in_whole_columns(scaling.integer)
    return encoding.filled_with([MISSING] * count if scaling.keeps_missing else scaling.centres)


def telling_rows(data: Dataset) -> np.ndarray:
    """Some rows, among them one with each nominal value, and with each column's ends and gaps."""
    x = data.x[:]
    rows = [np.linspace(0, len(x) - 1, _SOME).astype(int)]
    for cells, column in zip(x.T, data.columns or (), strict=True):
        known = np.nan_to_num(cells)
        rows.append(np.array([np.isnan(cells).argmax(), known.argmin(), known.argmax()]))
        rows += [np.unique(cells, return_index=True)[1]] if column.values else []
    return x[np.unique(np.concatenate(rows))]
