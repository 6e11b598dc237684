"""Read ARFF as Weka does. liac-arff decodes it, once each line is in the form that it accepts."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import arff
import numpy as np

from tfadv.data.dataset import Column
from tfadv.data.tables.fields import WEIGHT, Field, unique_names
from tfadv.data.tables.roles import Role, Roles
from tfadv.data.text import open_text
from tfadv.errors import InputError

# Weka splits at commas and white space alike, and a % outside quotes starts a comment.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}%]+""")
_NEEDS_TOKENS = re.compile(r"""['"{%\s]""")
_TYPES = {"numeric": "NUMERIC", "real": "NUMERIC", "integer": "NUMERIC"}
_TYPES |= {"string": "STRING", "date": "STRING"}
_BLOCK = 2048


def read_arff(path: Path, roles: Roles, encoding: str, _notes: list[str]) -> list[Field]:
    with open_text(path, encoding) as file:
        lines = _Lines(file, roles)
        try:
            decoded = arff.load(lines, encode_nominal=True, return_type=arff.DENSE_GEN)
            types = [kind for _, kind in decoded["attributes"]]
            dtype = object if "STRING" in types else np.float64
            blocks = [np.empty((0, len(types)), dtype)]
            while rows := list(itertools.islice(decoded["data"], _BLOCK)):
                blocks.append(np.array(rows, dtype))
        except UnicodeError:
            raise
        except (arff.ArffException, ValueError) as error:
            raise InputError(f"{path}, line {lines.number}: {lines.explain(error)}.") from None

    fields = []
    for i, name in enumerate(unique_names(lines.names)):
        cells = np.concatenate([block[:, i] for block in blocks])
        if types[i] == "STRING":
            fields.append(Field(Column(name), np.array([c or "" for c in cells], object)))
            continue
        cells = cells.astype(np.float64, copy=False)
        values = tuple(types[i]) if isinstance(types[i], list) else None
        integer = i in lines.integers and not np.any(cells % 1 > 0)
        fields.append(Field(Column(name, values, integer), cells))
    if any(weight != 1 for weight in lines.weights.values()):
        weights = np.ones(len(fields[0].cells))
        weights[list(lines.weights)] = list(lines.weights.values())
        fields.append(Field(Column(WEIGHT), weights))
    return fields


class _Lines:
    """A file's lines, tidied. It keeps the names, since liac-arff misreads some quoted ones."""

    def __init__(self, file: Iterable[str], roles: Roles):
        self.file = file
        self.roles = roles
        self.row_count = 0
        self.weights: dict[int, float] = {}
        self.number = 0
        self.line = ""
        self.in_data = False
        self.names: list[str] = []
        self.integers: set[int] = set()

    def __iter__(self) -> Iterator[str]:
        yield "@RELATION table"
        for self.number, line in enumerate(self.file, 1):  # noqa: B020
            if self.in_data:
                self.line = self._row(line.strip())
                self.row_count += bool(self.line)
            else:
                self.line = self._declaration(line)
            yield self.line
        if not self.in_data:
            raise ValueError("the file ends before @DATA, so it is cut short or not ARFF")

    def _declaration(self, line: str) -> str:
        keyword, *rest = _tokens(line) or ["@relation"]
        if keyword.lower() == "@relation":
            return ""
        if keyword.lower() == "@data" and self.names:
            self.in_data = True
            return "@DATA"
        if keyword.lower() != "@attribute" or len(rest) < 2:
            raise ValueError(f"expected @ATTRIBUTE with a name and a type, found {line[:60]!r}")
        name, kind, *values = rest
        self.names.append(_unquoted(name))
        kind = kind.lower().partition("[")[0]
        if kind == "integer":
            self.integers.add(len(self.names) - 1)
        if kind == "{" and "}" in values[1:]:
            kind = "{" + ",".join(values[: values.index("}")]) + "}"
        elif (kind := _TYPES.get(kind, "")) == "":
            raise ValueError(f"the type of {self.names[-1]!r} is not one that tfadv can use")
        elif self.roles.of(self.names[-1]) is Role.ASIDE:
            kind = "STRING"
        return f"@ATTRIBUTE a{len(self.names)} {kind}"

    def _row(self, line: str) -> str:
        if not _NEEDS_TOKENS.search(line):
            return line.rstrip(",")
        tokens = _tokens(line)
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            self.weights[self.row_count] = float(tokens[-2])
            if not 0 <= self.weights[self.row_count] < math.inf:
                raise ValueError(f"expected a row's weight of at least 0, found {tokens[-2]}")
            del tokens[-3:]
        if tokens[:1] != ["{"]:
            return ",".join(tokens)
        pairs = zip(tokens[1:-1:2], tokens[2:-1:2], strict=True)
        return "{" + ",".join(f"{index} {value}" for index, value in pairs) + "}"

    def explain(self, error: Exception) -> str:
        if isinstance(error, arff.BadDataFormat):
            found = len(_tokens(self.line))
            spreadsheet = ";" in self.line or found > len(self.names)
            hint = "; ARFF needs commas between values, and decimal points" * spreadsheet
            return f"expected {len(self.names)} values, found {found}{hint}"
        if isinstance(error, arff.BadNumericalValue):
            return f"a numeric column holds text, in {self.line[:80]!r}"
        if isinstance(error, arff.BadNominalValue):
            value = error.message.removeprefix("Data value ").partition(" not found in")[0]
            return f"{value!r} is not among the values that its column declares"
        if isinstance(error, arff.ArffException):
            return f"cannot read {self.line[:80]!r}"
        return str(error)


def _tokens(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if token[0] != "%"]


def _unquoted(name: str) -> str:
    if name[0] not in "'\"":
        return name
    controls = {"n": "\n", "r": "\r", "t": "\t"}
    return re.sub(r"\\(.)", lambda escape: controls.get(escape[1], escape[1]), name[1:-1])
