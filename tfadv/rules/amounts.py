"""How far an attacker may move a column, as users write it."""

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping

from tfadv.errors import InputError

_AMOUNT = re.compile(r"([+\-−±]?)\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(%?)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Amount:
    """A change of `size` in a column's own units, or as a share of its value.

    `way` is 1 where the value may only rise, -1 where it may only fall, and 0 for both.
    """

    size: float
    is_share: bool = False
    way: int = 0

    def __str__(self) -> str:
        size = f"{100 * self.size:g}%" if self.is_share else f"{self.size:g}"
        return "±+-"[self.way] + size


def read_allowed(given: object, source: str) -> tuple[tuple[str, Amount | None], ...]:
    """From a mapping of columns to amounts, or from texts such as "bytes=10%" and "service"."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, Iterable):
        pairs = [_split(item, source) for item in ([given] if isinstance(given, str) else given)]
    else:
        raise InputError(f"Expected allow in {source} to list columns, received {given!r}.")
    names = [str(name).strip() for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The column {twice[0]!r} is allowed twice in {source}.")
    return tuple((str(name).strip(), _amount(name, amount)) for name, amount in pairs)


def _split(item: object, source: str) -> tuple[str, object]:
    if not (type(item) is int or isinstance(item, str)):
        raise InputError(f"Expected each allowed column in {source} as text, received {item!r}.")
    name, sign, amount = str(item).rpartition("=")
    return (name, amount) if sign else (amount, True)


def _amount(name: object, given: object) -> Amount | None:
    if given is True:
        return None
    if isinstance(given, Amount | None):
        return given
    match = None if given is False else _AMOUNT.fullmatch(str(given).strip())
    if match is None or not 0 < float(match[2]) < math.inf:
        raise InputError(
            f"Expected the amount of {name!r} above 0, such as 100 or 10%; received {given!r}."
        )
    sign, size, percent = match.groups()
    way = {"+": 1, "-": -1, "−": -1}.get(sign, 0)
    return Amount(float(size) / (100 if percent else 1), bool(percent), way)
