"""Find a CSV's separator, its quoting and its header, which a title may stand above."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfadv.data.labels import LABEL_COLUMNS
from tfadv.data.tables.spelling import is_missing, looks_numeric, unescaped
from tfadv.data.text import open_text
from tfadv.errors import InputError

_SAMPLE = 60
_SEPARATORS = "\t;|,"  # A comma is the likeliest to stand inside a cell, so it loses a tie.

Row = tuple[int, list[str]]  # The lines up to its end, and its cells.


@dataclasses.dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool = True

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """The rows that hold anything."""
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        return ((reader.line_num, row) for row in reader if "".join(row).strip("\x1a \t"))


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a CSV's cells are.

    Attributes:
        dialect: How a line is split.
        skipped: The lines above the first row.
        header: The columns' names, as they are written; None if it has none.
        width: The cells in a usual row.
        longest: The length of the longest of the first lines.
    """

    dialect: Dialect
    skipped: int
    header: list[str] | None
    width: int
    longest: int


def find_layout(path: Path, encoding: str, notes: list[str]) -> Layout:
    with open_text(path, encoding) as file:
        head = list(itertools.islice(file, _SAMPLE))
    try:
        if head and (hint := re.fullmatch(r"sep=(.)\W*", head[0])):  # Excel's own first line.
            separator = hint[1]
            head[0] = ""
        else:
            separator = _separator(head, ".txt" in path.suffixes)
        dialect = Dialect(separator, _has_quoted_cells(path, encoding, separator))
        with open_text(path, encoding) as file:
            lines = itertools.chain(head, itertools.islice(file, len(head), None))
            sample = list(itertools.islice(dialect.rows(lines), _SAMPLE))
        if not sample:
            raise InputError(f"{path} has no rows.")
        above, sample = _below_title(sample)
        (end, first), *rest = sample
        if first[0].strip() == "#" and separator == " ":  # As `numpy.savetxt` writes a header.
            first = first[1:]
        first[0] = first[0].removeprefix("# ")
        numeric = _numeric_columns([row for _, row in rest])
        has_header = _is_header(first, numeric, [row for _, row in rest])
        header = first if has_header else _stray_header(path, encoding, dialect, numeric, above)
    except csv.Error as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    if titles := sum(bool(line.strip(f"{separator}\r\n ")) for line in head[:above]):
        notes.append(f"Lines skipped above the header of {path.name}: {titles}.")
    if header is None:
        notes.append(f"{path.name} has no header, so its columns are numbered from 1.")
    width = _commonest([len(row) for _, row in rest] or [len(first)])
    return Layout(
        dialect=dialect,
        skipped=end if has_header else above,
        header=header,
        width=width if filled(first) <= width and header else max(width, len(first)),
        longest=max(map(len, head)),
    )


def filled(row: Sequence[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def _commonest(counts: Sequence[int]) -> int:
    return collections.Counter(reversed(counts)).most_common(1)[0][0]


def _separator(lines: Sequence[str], may_be_space: bool) -> str:
    """The one that splits the most lines alike, and then into the most numbers."""
    quoted = rf'(?<![^{_SEPARATORS} \r\n])"(?:[^"]|"")*+"(?![^{_SEPARATORS} \r\n])'
    lines = re.sub(quoted, "text", "".join(lines)).splitlines()

    def fit(separator: str) -> tuple[int, int]:
        rows = [row for _, row in Dialect(separator).rows(line[:4000] for line in lines)]
        widths = [min(len(row), 50) for row in rows]
        if not rows or (usual := _commonest(widths)) < 2:
            return 0, 0
        return widths.count(usual), sum(looks_numeric(c) for row in rows[-4:] for c in row[:50])

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][0] else " " if may_be_space and fit(" ")[0] else ","


def _has_quoted_cells(path: Path, encoding: str, separator: str) -> bool:
    """Whether " encloses cells. Where it is plain text, a stray one would swallow rows."""
    with open_text(path, encoding) as file:
        if not any('"' in text for text in iter(lambda: file.read(2**16), "")):
            return False
    cell = rf' *"(?:[^"]|"")*+" *|(?! *")[^{re.escape(separator)}]*+'
    sound = re.compile(rf"(?:{cell})(?:{re.escape(separator)}(?:{cell}))*")
    with open_text(path, encoding) as file:
        lines = (line.rstrip("\r\n") for line in file)
        if all('"' not in line or sound.fullmatch(line) for line in lines):
            return True
    with open_text(path, encoding) as file:
        widths = [line.count(separator) for line in file if line.strip()]
    lines_are_rows = len(set(itertools.dropwhile(lambda n: n < widths[-1], widths))) == 1
    if lines_are_rows and separator == "\t":
        return False
    with open_text(path, encoding) as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        start = 1
        try:
            for _ in reader:
                start = reader.line_num + 1
        except csv.Error:
            if lines_are_rows:
                return False
            raise InputError(f'{path}, line {start}: a " opens a cell and is not closed.') from None
    return True


def _below_title(sample: list[Row]) -> tuple[int, list[Row]]:
    """The lines of any title, and the rows after it."""
    counts = [sum(bool(cell.strip()) for cell in row) for _, row in sample]
    usual = _commonest(counts)
    start = next(i for i, count in enumerate(counts) if 2 * count > usual)
    if start and _counts_columns(sample[0][1]):
        start = 0
    end, first = sample[start]
    return end - 1 - sum(cell.count("\n") for cell in first), sample[start:]


def _numeric_columns(rows: Sequence[Sequence[str]]) -> list[bool]:
    columns = itertools.zip_longest(*rows, fillvalue="")
    return [any(map(looks_numeric, cells)) for cells in columns]


def _is_header(row: Sequence[str], numeric: Sequence[bool], below: list[list[str]]) -> bool:
    if not any(numeric) or _counts_columns(row):
        return True
    for i, (cell, is_numeric) in enumerate(zip(row, numeric, strict=False)):
        is_word = not (looks_numeric(cell) or is_missing(cell) or cell.startswith("0x"))
        may_name = (is_word and is_numeric) or unescaped(cell).casefold() in LABEL_COLUMNS
        if may_name and [cell] not in (other[i : i + 1] for other in below):
            return True
    return not any(map(looks_numeric, row)) and not all(
        map(is_missing, itertools.compress(row, numeric))
    )


def _counts_columns(row: Sequence[str]) -> bool:
    """Whether it is the header that pandas gives an array, perhaps with an index or a class."""
    names = [cell.strip() for cell in row[: filled(row)]]
    has_index = names[:1] == [""]
    names = names[has_index:]
    numbers = names if names[-1].isdigit() else names[:-1]
    return numbers == list(map(str, range(len(numbers)))) and len(numbers) > (0 if has_index else 2)


def _stray_header(
    path: Path, encoding: str, dialect: Dialect, numeric: Sequence[bool], start: int
) -> list[str] | None:
    """A header that was shuffled in among the rows: words in every column of numbers."""
    if sum(numeric) < 2:
        return None
    before = rf"(?:[^{re.escape(dialect.separator)}]*.){{{numeric.index(True)}}}+"
    starts_with_word = re.compile(before + r'[\s"]*[^\W\d]').match
    with open_text(path, encoding) as file:
        for _, row in dialect.rows(filter(starts_with_word, itertools.islice(file, start, None))):
            cells = list(itertools.compress(row, numeric))
            is_words = not any(looks_numeric(cell) or is_missing(cell) for cell in cells)
            if is_words and len(set(cells)) > 1 and len(row) == len(numeric):
                return row
    return None
