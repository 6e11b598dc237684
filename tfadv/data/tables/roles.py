"""What a table's column is for, as far as its name, the user and the model tell."""

import dataclasses
import enum
import functools
import re

from tfadv.data.labels import LABEL_COLUMNS, folded
from tfadv.result import Column

_IDENTIFIER = re.compile(
    r"unnamed.*|index|((flow|row|record) ?)?id|uu?id|time ?stamp|(src|source|dst|destination) ?ip"
)
_PORT = re.compile(r"(s|src|source|d|dst|destination) ?port")


class Role(enum.Enum):
    ASIDE = enum.auto()  # No feature. Its cells are kept as they are written.
    CATEGORIES = enum.auto()  # Nominal to the model.
    USED = enum.auto()  # The class, or a number to the model.
    OPEN = enum.auto()  # Its cells must tell.


@dataclasses.dataclass(frozen=True)
class Roles:
    """What is known of a table's columns before it is read.

    Attributes:
        label: The class column; "" for none, and None to find it.
        drop: Columns that are no features.
        known: The columns that the model names. They are features, whatever they look like.
    """

    label: str | None = None
    drop: tuple[str, ...] = ()
    known: tuple[Column, ...] = ()

    def of(self, name: str) -> Role:
        if self.is_dropped(name):
            return Role.ASIDE
        if (column := self._known.get(folded(name))) is not None:
            return Role.CATEGORIES if column.values else Role.USED
        if name.casefold() in (*LABEL_COLUMNS, (self.label or "").casefold()):
            return Role.USED
        return Role.ASIDE if _IDENTIFIER.fullmatch(_words(name)) else Role.OPEN

    def is_dropped(self, name: str) -> bool:
        return folded(name) in map(folded, self.drop)

    def is_known(self, name: str) -> bool:
        return folded(name) in self._known

    @functools.cached_property
    def _known(self) -> dict[str, Column]:
        return {folded(column.name): column for column in self.known}


def is_port(name: str) -> bool:
    return bool(_PORT.fullmatch(_words(name)))


def _words(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).casefold()
