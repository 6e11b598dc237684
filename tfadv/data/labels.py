"""Labels in every form that users keep them."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tfadv.errors import InputError, explained, listed
from tfadv.result import Labels

LABEL_COLUMNS = ("label", "labels", "class", "target")


def read_labels(
    labels: ArrayLike, classes: Sequence[str] | None, source: str
) -> tuple[Labels, tuple[str, ...] | None]:
    """Integer labels from indices, floats, a column, one-hot rows or names; and the class names.

    Names are numbered by `classes`, or in sorted order without it. Rows of 0 and 1 that are not
    all one-hot are sets of labels, and stay as they are.
    """
    with explained(f"Cannot read the labels of {source}"):
        y = np.asarray(labels)
        y = np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y
    names = None if classes is None else tuple(classes)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 1 and y.dtype.kind in "UO":
        found, codes = np.unique(y.astype(str), return_inverse=True)
        names = names or tuple(found.tolist())
        return positions(found.tolist(), names, source)[codes], names
    if y.ndim == 2 and y.dtype.kind in "fiub":
        weights = y.astype(np.float32, copy=False)
        if weights.min(initial=0) < 0 or not np.allclose(weights.sum(axis=1), 1, atol=1e-3):
            if np.isin(y, (0, 1)).all():
                return y.astype(np.int64), names
            raise InputError(
                f"The labels of {source} have {y.shape[1]} columns but are not one-hot or sets."
            )
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "fiub":
        raise InputError(f"Expected one label a sample in {source}, received the shape {y.shape}.")
    if y.dtype.kind == "f" and (bad := ~np.isfinite(y) | (y != np.rint(y))).any():
        raise InputError(f"The label {y[bad][0]} of sample {bad.argmax()} in {source} is no class.")
    return y.astype(np.int64), names


def find_label_column(
    names: Sequence[str], label: str | None, source: object, usual: Collection[str] = LABEL_COLUMNS
) -> str | None:
    """The column that `label` names, or else the last with a `usual` name. "" asks for none."""
    if label == "":
        return None
    wanted = usual if label is None else (label.casefold(),)
    if named := [name for name in names if name.casefold() in wanted]:
        return named[-1]
    if label is not None:
        raise InputError(f"{source} has no column {label!r}; its columns are {listed(names)}.")
    return None


def folded(name: str) -> str:
    """A name without its letter case, its Unicode form or a last full stop, as KDD'99 has."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def _squeezed(name: str) -> str:
    """`folded`, and without the spaces and dashes between its words: PortScan for Port Scan."""
    gap = r"[\s_\-–]+"
    return re.sub(rf"(?<=[^\W\d_]){gap}(?=[^\W_])|(?<=\d){gap}(?=[^\W\d_])", "", folded(name))


def find(names: Sequence[str], classes: Sequence[str]) -> Labels:
    """Where each name stands in `classes`, or -1. Spelling counts only where it tells two apart.

    Classes that share a name are matched in their order, if `names` has it as often.
    """
    places = collections.defaultdict(list)
    for i, name in enumerate(classes):
        places[name].append(i)
    counts = collections.Counter(names)
    for name in counts:
        if 1 < len(places.get(name, ())) != counts[name]:
            raise InputError(
                f"The classes {places[name]} are all named {name!r}, so that name does not tell "
                "which is meant; name them apart, or use numbers."
            )
    turns = {name: itertools.cycle(numbers) for name, numbers in places.items()}
    found = np.array([next(turns[name]) if name in turns else -1 for name in names], np.int64)
    for form in (folded, _squeezed):
        if not len(open_ := np.flatnonzero(found < 0)):
            break
        loose: dict[str, int] = {}
        for i, key in enumerate(map(form, classes)):
            loose[key] = -1 if key in loose else i
        found[open_] = [loose.get(form(names[i]), -1) for i in open_.tolist()]
    return found


def distinct(classes: Sequence[str]) -> list[str]:
    """Names to show, where each that several classes share is followed by the class's number."""
    counts = collections.Counter(classes)
    return [f"{name} ({i})" if counts[name] > 1 else name for i, name in enumerate(classes)]


def positions(
    names: Sequence[str], classes: Sequence[str], source: str, kind: str = "classes"
) -> Labels:
    """Where each name stands in `classes`, which must hold them all."""
    found = find(names, classes)
    if unknown := [name for name, i in zip(names, found, strict=True) if i < 0]:
        raise InputError(
            f"{listed(unknown)} in {source} is not among the {kind} {listed(classes)}."
        )
    return found


def class_numbers(wanted: Sequence[str | int], classes: Sequence[str] | None) -> Labels:
    """The classes that a user means by these names or numbers."""

    def number(name: str | int) -> int:
        if not isinstance(name, str) or (name.isdigit() and name not in (classes or ())):
            return int(name)
        if classes is None:
            raise InputError(f"The classes have no names, so give a number in place of {name!r}.")
        return int(positions([name], classes, "the options")[0])

    return np.array([number(name) for name in wanted], np.int64)


def check_range(y: Labels, count: int, what: str) -> None:
    """Refuse labels that a model of `count` classes cannot give."""
    low = y.min()
    high = y.max()
    if low < 0 or high >= count:
        hint = " They seem to count from 1; subtract 1." if low >= 1 and high == count else ""
        raise InputError(
            f"The {what} run from {low} to {high}, but the classes are 0 to {count - 1}." + hint
        )


def are_numbers(names: Sequence[str]) -> bool:
    return bool(names) and all(name.removeprefix("-").isdecimal() for name in names)


def are_positions(names: Sequence[str]) -> bool:
    """Whether they are 0, 1, 2, … in order, and so say no more than the classes' numbers."""
    return all(name == str(i) for i, name in enumerate(names))
