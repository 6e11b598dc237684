"""What a file of bare numbers needs beside it to be a data set again, as JSON."""

import dataclasses
import json
from typing import NotRequired, TypedDict

from tfadv.data.dataset import Column, Dataset
from tfadv.data.kinds import with_kind
from tfadv.errors import explained
from tfadv.storage.schema import Kind, checked


class _Description(TypedDict):
    columns: tuple[Column, ...] | None
    classes: tuple[str, ...] | None
    label: str | None
    kind: NotRequired[Kind | None]


def describe(data: Dataset) -> str:
    columns = data.columns and [dataclasses.asdict(column) for column in data.columns]
    about = {"columns": columns, "classes": data.classes, "label": data.label, "kind": data.kind}
    return json.dumps(about, indent=1)


def described(data: Dataset, text: str | bytes, source: str) -> Dataset:
    """The data with the columns, classes and kind that `describe` wrote to `source`."""
    with explained(f"Cannot read {source}"):
        stored = json.loads(text)
    about = checked(stored, _Description, source)
    data = dataclasses.replace(
        data, columns=about["columns"], classes=about["classes"], label=about["label"]
    )
    return with_kind(data, about.get("kind"))
