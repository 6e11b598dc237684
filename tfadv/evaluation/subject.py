"""Bring a model and a data set together: labels, columns and the rows to score."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv.classifier.classifier import Classifier
from tfadv.data import Dataset, load, select
from tfadv.data.loading import from_objects
from tfadv.encoding import TableEncoding
from tfadv.errors import InputError, listed


def open_data(
    data: Any, classifier: Classifier, label: str | None, image_size: Sequence[int] | None
) -> Dataset:
    paths = data if isinstance(data, list) else [data]
    if not all(isinstance(path, str | Path) for path in paths):
        return from_objects(data)
    sizes = [size for size in classifier.input_shape or () if size and size > 2]
    shape = classifier.input_shape
    if image_size is not None:
        if len(image_size) != 2 or not 0 < min(image_size) <= max(image_size) <= 4096:
            raise InputError(f"Expected an image size of two sides up to 4096: {image_size}.")
        shape = (*image_size, shape[-1] if shape else 3)
    return load(paths, label=label, frame=max(sizes, default=1024), image_shape=shape)


def match_labels(data: Dataset, classifier: Classifier, use: bool, notes: list[str]) -> Dataset:
    """The data with the model's class numbers; -1 marks a class that the model lacks."""
    if data.y is None:
        why = "The data has no labels"
    elif data.free_labels and classifier.classes is None:
        why = "The model has no class names (--classes) to match the annotations to"
    elif not use:
        why = "The labels are ignored"
    else:
        matched = data.labelled_as(classifier.classes)
        assert matched.y is not None
        if data.classes and classifier.classes and (unknown := matched.y < 0).any():
            names = listed(data.classes[label] for label in np.unique(data.y[unknown]))
            if unknown.all():
                known = listed(classifier.classes)
                raise InputError(f"{data.source} has the classes {names}; the model's are {known}.")
            notes.append(f"Rows left out as the model has no class {names}: {unknown.sum():,}.")
        return matched
    notes.append(f"{why}, so each row is judged against the model's own prediction.")
    return dataclasses.replace(data, y=None, classes=classifier.classes)


def table_encoding(data: Dataset, classifier: Classifier, notes: list[str]) -> TableEncoding | None:
    if data.columns is None:
        return classifier.encoding
    if classifier.encoding is not None:
        if unknown := classifier.encoding.unknown_values(data):
            notes.append(f"Values that the model never met count as missing: {listed(unknown)}.")
        return classifier.encoding.matched(data)
    encoding = TableEncoding.unscaled(data, classifier.input_shape)
    if any(column.values for column in data.columns):
        form = "indices" if len(encoding.cells) == len(data.columns) else "one-hot cells"
        notes.append(f"Nominal columns reach the model as {form}, in the file's order.")
    return encoding


def choose_rows(
    data: Dataset, classifier: Classifier, rows: Any, notes: list[str], **conditions: Any
) -> NDArray[np.intp]:
    """The rows to score. Unless rows are named, those that the model was trained on are skipped."""
    chosen = select(data, rows)
    if data.y is not None and data.classes and classifier.classes:
        chosen = chosen[data.y[chosen] >= 0]
    if rows is None and classifier.split is not None:
        seen = np.isin(chosen, classifier.split.training_rows(data))
        if seen.all():
            raise InputError(
                f"The model was trained on every row of {data.source}; give other data, or name "
                "the rows to score with --rows."
            )
        if seen.any():
            notes.append(f"Rows skipped as the model was trained on them: {seen.sum():,}.")
        chosen = chosen[~seen]
    return select(data, chosen, **conditions)


def class_number(name: str | int | None, data: Dataset, count: int) -> int | None:
    if name is None:
        return None
    number = data.class_number(name)
    if not 0 <= number < count:
        raise InputError(f"Expected a class from 0 to {count - 1}, received {name}.")
    return number
