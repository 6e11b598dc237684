"""The unit of each column of a table, as a user gives it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tfadv.classifier.classifier import Classifier
from tfadv.data import Dataset
from tfadv.data.labels import find
from tfadv.engine.limits import standard_deviations
from tfadv.errors import InputError, listed
from tfadv.evaluation.options import Options
from tfadv.storage import folder, ownership


def read_scale(options: Options, classifier: Classifier, data: Dataset) -> ArrayLike | None:
    """From numbers, from spreads by column, from a run that saved those, or from another table."""
    given = options.scale
    if isinstance(given, str | Path):
        if str(given).replace(".", "", 1).isdigit() and not Path(given).exists():
            return float(str(given))
        given = _stored(Path(given), classifier, options)
    if not isinstance(given, Mapping):
        return given
    if data.columns is None:
        raise InputError(f"Spreads by column need a table, and {data.source} is none.")
    found = find(data.column_names or (), list(map(str, given)))
    used = {name for name, _ in getattr(classifier.encoding_for(data), "cells", ())}
    pairs = zip(data.columns, found, strict=True)
    if absent := [c.name for c, i in pairs if i < 0 and not c.values and c.name in used]:
        raise InputError(f"The scale has no spread for the columns {listed(absent)}.")
    return np.array([*given.values(), 0])[found]


def _stored(path: Path, classifier: Classifier, options: Options) -> Mapping[str, float]:
    if classifier.encoding is not None and classifier.encoding.is_scaled:
        raise InputError("The model's encoding sets the columns' units, so leave --scale out.")
    run = path.parent if path.name == ownership.RESULTS else path
    if (run / ownership.RESULTS).is_file():
        if not (spreads := folder.read_results(run).get("spreads")):
            raise InputError(f"The run in {run} saved no spreads; give its table as --scale.")
        return spreads
    table = classifier.load(path, label="", encoding=options.encoding)
    if table.column_names is None:
        raise InputError(f"Expected a run folder or a table as the scale, received {path}.")
    return dict(zip(table.column_names, standard_deviations(table), strict=True))
