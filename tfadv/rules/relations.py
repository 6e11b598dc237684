"""Read a relation such as "min <= mean <= max". Nothing in it is run as code."""

import ast
import dataclasses
import itertools
import operator
import re
from collections.abc import Callable, Sequence

import numpy as np

from tfadv.data.labels import positions
from tfadv.errors import InputError
from tfadv.utils.arrays import ArrayOrTensor

Columns = Sequence[ArrayOrTensor]

_OPERATIONS: dict[type, Callable[[ArrayOrTensor, ArrayOrTensor], ArrayOrTensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "×": "*"})
_LONGEST = 2000


@dataclasses.dataclass(frozen=True)
class Side:
    """One side of a comparison. `value` takes the table's columns, as arrays or as tensors."""

    value: Callable[[Columns], ArrayOrTensor]
    columns: frozenset[int] = frozenset()
    column: int | None = None  # Where the side is that column and nothing more.


@dataclasses.dataclass(frozen=True)
class Relation:
    """`left <= right`, or `left == right` to 1 part in a million."""

    text: str
    left: Side
    right: Side
    equal: bool

    @property
    def columns(self) -> list[int]:
        return sorted(self.left.columns | self.right.columns)

    @property
    def defines(self) -> int | None:
        """The column that is worked out from the others, as in "total == a + b"."""
        own = self.equal and self.left.column not in self.right.columns
        return self.left.column if own else None

    @property
    def is_order(self) -> bool:
        """Whether it only puts two columns in order."""
        return not self.equal and None not in (self.left.column, self.right.column)

    def holds(self, columns: Columns) -> ArrayOrTensor:
        left = self.left.value(columns)
        right = self.right.value(columns)
        if not self.equal:
            return left <= right
        gap = abs(left - right)
        return (gap <= 1e-6 * abs(left)) & (gap < np.inf)


def names_in(text: str, names: Sequence[str]) -> list[str]:
    """The columns that a relation speaks of, whether or not they are among `names`."""
    return _with_numbered_names(text[:_LONGEST], names)[1]


def _with_numbered_names(text: str, names: Sequence[str]) -> tuple[str, list[str]]:
    quoted = list[str]()

    def hide(match: re.Match[str]) -> str:
        quoted.append(match[0].strip("`"))
        return f" _{len(quoted) - 1} "

    # A name may hold spaces and signs, so the table's own are found first, the longest first.
    wordy = sorted((n for n in names if re.search(r"[^\d.]", n)), key=len, reverse=True)
    known = "|".join(map(re.escape, wordy)) or "(?!)"
    pattern = rf"`[^`]*`|(?<![\w.])(?:(?:{known})(?![\w.]| +\w)|[^\W\d](?:[\w.]| +(?=\w))*)"
    return re.sub(pattern, hide, text.translate(_SIGNS), flags=re.IGNORECASE), quoted


def parse(text: str, names: Sequence[str], source: str) -> list[Relation]:
    """The comparisons of one chain."""
    where = f"the relation {text!r} of {source}"
    if len(text) > _LONGEST:
        raise InputError(f"A relation in {source} is longer than {_LONGEST:,} characters.")
    formula, quoted = _with_numbered_names(text, names)
    columns = positions(quoted, names, where, "columns").tolist()

    def side(node: ast.expr) -> Side:
        match node:
            case ast.Name(name):
                i = columns[int(name[1:])]
                return Side(lambda table: table[i], frozenset([i]), i)
            case ast.Constant(int() | float() as number):
                return Side(lambda table: np.array(number, np.float64))
            case ast.UnaryOp(ast.USub(), operand):
                return side(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
                a = side(left)
                b = side(right)
                join = _OPERATIONS[type(sign)]
                return Side(lambda t: join(a.value(t), b.value(t)), a.columns | b.columns)
        raise SyntaxError

    try:
        tree = ast.parse(re.sub("(?<![<>=!])=(?!=)", "==", formula).strip(), mode="eval").body
        if not isinstance(tree, ast.Compare):
            raise SyntaxError
        sides = list(map(side, [tree.left, *tree.comparators]))
        relations = []
        for sign, (a, b) in zip(tree.ops, itertools.pairwise(sides), strict=True):
            equal = isinstance(sign, ast.Eq)
            if not isinstance(sign, ast.Eq | ast.LtE | ast.GtE) or not a.columns | b.columns:
                raise SyntaxError
            swap = isinstance(sign, ast.GtE) or (equal and a.column is None)
            relations.append(Relation(text, *((b, a) if swap else (a, b)), equal))
    except SyntaxError, ValueError, OverflowError, RecursionError:
        raise InputError(
            f"Cannot read {where}: expected columns, numbers with a decimal point and + - * /, "
            "compared by <=, >= or ==. A name that looks like a number goes in backticks."
        ) from None
    return relations
