"""Draft a rules file from what holds on every row of a table."""

import itertools
import json
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tfadv.data.dataset import Dataset
from tfadv.errors import InputError
from tfadv.result import Flags
from tfadv.utils.arrays import Floats

_EVIDENCE = 20  # The fewest rows that would have broken a rule, if it held by chance.
_AT_A_LIMIT = 0.01  # The share of rows at a column's highest value that marks it as a limit.
_ROWS = 4000  # Rules are looked for on these, and checked on all.


def draft(data: Dataset) -> str:
    """The text of a TOML file. It holds only what the rows give good evidence for."""
    if data.columns is None:
        raise InputError(f"Rules are for a table with named columns, and {data.source} is none.")
    numeric = [i for i, column in enumerate(data.columns) if column.values is None]
    names = [data.columns[i].name for i in numeric]
    x = np.array(data.x[:][:, numeric], float)
    has_absent = _marks_absent(x)
    x[has_absent & (x == -1)] = np.nan
    groups = list(_one_hot_groups(names, x))
    is_grouped = np.isin(np.arange(len(names)), [i for group in groups for i in group])
    is_plain = ~is_grouped & ~np.isnan(x).all(axis=0)
    is_integer = is_plain & np.all(np.isnan(x) | (x == np.rint(x)), axis=0)
    varies = is_plain & (np.fmax.reduce(x) > np.fmin.reduce(x))
    related = np.flatnonzero(varies & np.array(["`" not in name for name in names], bool))
    relations, doubtful = _relations([names[i] for i in related], x[:, related])
    lines = [
        f"# Drafted from {len(x):,} rows. Each rule holds on all of them, but may do so by chance.",
        "# Delete any that an attacker could break: a wrong rule makes a model look too robust.",
        "",
        "# List what an attacker controls. Without it, every column of numbers may change.",
        '# allow = ["a nominal column", "a column=100", "another=10%"]',
        *["absent = -1"] * has_absent,
        _array("integer", [_text(names[i]) for i in np.flatnonzero(is_integer & varies)]),
        _array("one_hot", [f"[{', '.join(_text(names[i]) for i in group)}]" for group in groups]),
        _array("relations", list(map(_text, relations))),
        *["# These hold too, but the columns' sizes explain that. Move any real one up."]
        * bool(doubtful),
        *(f"#     {_text(relation)}," for relation in doubtful),
        "",
        "[ranges]",
        *(_range(names[i], x[:, i], is_integer[i]) for i in np.flatnonzero(is_plain)),
    ]
    return "\n".join(lines) + "\n"


def _marks_absent(x: Floats) -> bool:
    """Whether -1 is nearly the only value below 0, and no column has it as a sign."""
    has_it = np.any(x == -1, axis=0)
    is_usual = has_it.any() and np.mean(x[x < 0] == -1) > 0.95
    return bool(is_usual and np.fmax.reduce(x)[has_it].min() > 10)


def _range(name: str, cells: Floats, is_integer: bool) -> str:
    """What was seen is no limit to an attacker, unless the values crowd against it."""
    cells = cells[~np.isnan(cells)]
    least = cells.min()
    most = cells.max()
    at_the_top = np.sum(cells == most)
    is_capped = at_the_top >= max(_AT_A_LIMIT * len(cells), _EVIDENCE) and least < most
    high = "inf"
    if least >= 0 and 0 < most <= 1 and (is_capped or not is_integer):
        high = "1"
    elif is_capped and len(np.unique(cells)) > 10:
        high = repr(float(most)).removesuffix(".0")
    return (
        f"{_text(name)} = [{'0' if least >= 0 else '-inf'}, {high}]  # Seen: {least:g} to {most:g}."
    )


def _one_hot_groups(names: Sequence[str], x: Floats) -> Iterator[list[int]]:
    """Columns of 0 and 1 with one 1 a row, that share the start of their names or lie together."""
    is_binary = np.all((x == 0) | (x == 1), axis=0)
    left = np.flatnonzero(is_binary).tolist()
    while left:
        first = left[0]
        stems = [names[first][:end] for end, sign in enumerate(names[first], 1) if sign in "_=."]
        named = [[i for i in left if names[i].startswith(stem)] for stem in stems]
        run = list(itertools.takewhile(lambda i: i - first == left.index(i), left))  # noqa: B023
        totals = np.cumsum(x[:, run].sum(axis=0))
        together = run[: np.searchsorted(totals, len(x)) + 1]
        fitting = (g for g in (*named, together) if len(g) > 1 and np.all(x[:, g].sum(axis=1) == 1))
        if group := next(fitting, []):
            yield group
        left = [i for i in left[1:] if i not in group]


def _relations(names: Sequence[str], x: Floats) -> tuple[list[str], list[str]]:
    """Those that the rows give good evidence for, and those that chance explains."""
    some = x[np.random.default_rng(0).permutation(len(x))[:_ROWS]]
    quoted = [name if name.isidentifier() else f"`{name}`" for name in names]
    sums = dict(_sums(x, some))
    found = [f"{quoted[i]} == {' + '.join(quoted[j] for j in parts)}" for i, parts in sums.items()]
    below = _orders(x, some)
    for total, parts in sums.items():
        if len(parts) == 1:  # A copy has the orders of its original.
            below[total] = below[:, total] = False
    below &= ~below.T
    is_close = np.zeros_like(below)
    for i, j in np.argwhere(below):
        is_close[i, j] = _overlap(some[:, i], some[:, j])

    def said(orders: Flags, given: Flags) -> list[str]:
        is_implied = given.astype(int) @ given > 0
        for total, parts in sums.items():
            is_implied[parts, total] = True
        return [f"{quoted[i]} <= {quoted[j]}" for i, j in np.argwhere(orders & ~is_implied)]

    return found + said(is_close, is_close), said(below & ~is_close, below)


def _overlap(small: Floats, large: Floats) -> bool:
    """Whether pairing other rows would often break the order, where `small` is above its least.

    If not, the order says only that the two are in use together, and differ in size.
    """
    in_use = small > np.fmin.reduce(small)
    by_chance = np.sum(small[in_use] > np.roll(large[in_use], 1))
    return bool(_is_often(by_chance, int(in_use.sum())))


def _is_often(count: ArrayLike, total: int) -> Flags:
    return np.greater_equal(count, max(_EVIDENCE, _AT_A_LIMIT * total))


def _orders(x: Floats, some: Floats) -> Flags:
    """Where a column (down) is never above another (across), though it often is in other rows."""
    below = np.zeros((x.shape[1],) * 2, bool)
    others = np.roll(some, 1, axis=0)
    for i in range(x.shape[1]):
        by_chance = np.sum(some[:, [i]] > others, axis=0)
        is_likely = ~np.any(some[:, [i]] > some, axis=0)
        is_likely &= _is_often(by_chance, len(some))
        for j in np.flatnonzero(is_likely):
            below[i, j] = not np.any(x[:, i] > x[:, j])
    return below


def _sums(x: Floats, some: Floats) -> Iterator[tuple[int, list[int]]]:
    """Each column that is the sum of others, by non-negative least squares. The last come first."""
    from scipy.optimize import nnls  # Slow to import.

    rows: Floats = some[~np.isnan(some).any(axis=1)]
    if len(rows) < _EVIDENCE or not x.shape[1]:
        return
    rows = rows / np.maximum(abs(rows).max(axis=1, keepdims=True), 1e-300)
    lengths = np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    reduced: Floats = np.linalg.qr(rows / lengths).R
    free = list(
        range(x.shape[1])
    )  # A defined column is no part of another, so none forms a circle.
    for total in reversed(range(x.shape[1])):
        if not (others := [i for i in free if i != total]):
            return
        weights = nnls(reduced[:, others], reduced[:, total], maxiter=100 * len(others))[0]
        parts = np.array(others)[weights * lengths[total] / lengths[others] > 0.5].tolist()
        gap = abs(x[:, total] - x[:, parts].sum(axis=1))
        has_evidence = all(np.count_nonzero(rows[:, i]) >= _EVIDENCE for i in parts)
        if parts and has_evidence and not np.any(gap > 1e-7 * abs(x[:, total])):
            free.remove(total)
            yield total, parts


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _array(key: str, items: Sequence[str]) -> str:
    lines = "".join(f"\n    {item}," for item in items)
    return f"{key} = [{lines}\n]" if items else f"{key} = []"
