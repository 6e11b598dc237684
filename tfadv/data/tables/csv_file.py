"""Read CSV as spreadsheets and flow meters write it. Arrow splits it into cells of text."""

import concurrent.futures
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfadv.data.tables.arrow import as_flags, as_floats
from tfadv.data.tables.cells import Cells, decimal_comma
from tfadv.data.tables.fields import Field, unique_names
from tfadv.data.tables.layout import Layout, filled, find_layout
from tfadv.data.tables.roles import Roles
from tfadv.data.tables.spelling import unescaped
from tfadv.errors import InputError, explained
from tfadv.result import Flags, Index

_BLOCK_BYTES = 2**20
_BLOCK_LINES = 512  # At least, so that a wide table pays for few blocks.
_PADDING = " \t\x1a\ufeff\"'"


def read_csv(path: Path, roles: Roles, encoding: str, notes: list[str]) -> list[Field]:
    layout = find_layout(path, encoding, notes)
    header = [unescaped(cell) for cell in layout.header or ()]
    header = (header + [""] * layout.width)[: layout.width]
    names = unique_names(header) if layout.header else [str(i + 1) for i in range(layout.width)]
    if renamed := [new for old, new in zip(header, names, strict=True) if old and old != new]:
        notes.append(f"Column names used twice in {path.name} became {', '.join(renamed)}.")

    def read(as_text: Collection[str]) -> tuple[list[Cells], Index, int]:
        columns = [Cells(name, roles.of(name), name in as_text) for name in names]
        body = _Body(path, encoding, layout)
        numbers = [np.zeros(0, np.intp)]
        for lines, block in body:
            numbers.append(lines)
            for column, cells in zip(columns, block.columns, strict=True):
                column.add(cells)
        return columns, np.concatenate(numbers), body.headers

    columns, lines, headers = read(())
    if not len(lines):
        raise InputError(f"{path} has a header but no rows.")
    if again := [column.name for column in columns if column.lost_its_text]:
        columns.clear()
        columns, lines, headers = read(again)
    if headers:
        notes.append(f"Repeated header lines skipped in {path.name}: {headers:,}.")
    comma = decimal_comma(columns, path)
    fields = [column.field(comma, path, lines) for column in columns]
    if np.any(np.diff(lines) < 0):
        order = np.argsort(lines)
        fields = [dataclasses.replace(field, cells=field.cells[order]) for field in fields]
    # A separator at the end of each line makes no column.
    while len(fields) > 1 and not header[len(fields) - 1] and fields[-1].is_empty:
        fields.pop()
    return fields


class _Body:
    """A file's rows in blocks, with their line numbers. Blank rows and headers are left out.

    Arrow sets aside a row of another width. Those that differ only in empty cells come last.
    """

    def __init__(self, path: Path, encoding: str, layout: Layout):
        self.path = path
        self.encoding = encoding
        self.layout = layout
        self.names = [str(i) for i in range(layout.width)]
        self.headers = 0
        self._set_aside: dict[int, str] = {}

    def __iter__(self) -> Iterator[tuple[Index, pa.RecordBatch]]:
        last = self.layout.skipped
        for block in _one_ahead(self._blocks()):
            later = [line for line in list(self._set_aside) if line > last]
            lines = np.arange(len(block) + len(later)) + last + 1
            lines = np.setdiff1d(lines, later, assume_unique=True)[: len(block)]
            last = lines[-1] if len(lines) else last
            yield self._only_rows(lines, block)
        if mended := {n: row for n in self._set_aside if (row := self._mended(n))}:
            cells = [pa.array(column, pa.string()) for column in zip(*mended.values(), strict=True)]
            yield self._only_rows(np.array(list(mended)), pa.record_batch(cells, self.names))

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        layout = self.layout
        reading = pa.csv.ReadOptions(
            use_threads=False,  # With them, Arrow does not number the rows that it sets aside.
            block_size=min(max(_BLOCK_BYTES, _BLOCK_LINES * layout.longest), 2**26),
            skip_rows=layout.skipped,
            column_names=self.names,
            encoding=self.encoding,
        )
        parsing = pa.csv.ParseOptions(
            delimiter=layout.dialect.separator,
            quote_char=layout.dialect.quotes and '"',
            newlines_in_values=layout.dialect.quotes,
            ignore_empty_lines=False,
            invalid_row_handler=self._on_other_width,
        )
        converting = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(self.names, pa.string()),
            null_values=["", "?"],
            strings_can_be_null=True,
            check_utf8=False,  # `find_layout` has decoded it all.
        )
        gzipped = "gzip" if self.path.suffix.lower() == ".gz" else None
        with explained(f"Cannot read {self.path}"), pa.input_stream(self.path, gzipped) as file:
            yield from pa.csv.open_csv(file, reading, parsing, converting)

    def _on_other_width(self, row: pa.csv.InvalidRow) -> str:
        self._set_aside[row.number] = row.text
        return "skip"

    def _mended(self, line: int) -> list[str] | None:
        layout = self.layout
        rows = [row for _, row in layout.dialect.rows(self._set_aside[line].splitlines(True))]
        if not rows:
            return None
        row = rows[0]
        named = layout.width if layout.header is None else filled(layout.header)
        if len(row) < named or filled(row) > layout.width:
            raise InputError(f"{self.path}, line {line}: expected {named} cells, found {len(row)}.")
        return (row + [""] * layout.width)[: layout.width]

    def _only_rows(self, lines: Index, block: pa.RecordBatch) -> tuple[Index, pa.RecordBatch]:
        is_blank = _equal(block, [""] * self.layout.width)
        is_header = _equal(block, self.layout.header) if self.layout.header else False
        self.headers += int(np.sum(is_header))
        keep = ~(is_blank | is_header)
        return (lines, block) if keep.all() else (lines[keep], block.filter(keep))


def _one_ahead(blocks: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Split the next block in another thread, while this one is converted."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def _equal(block: pa.RecordBatch, row: list[str]) -> Flags:
    """Which of a block's rows are this one."""
    same = np.ones(len(block), bool)
    for i, cell in enumerate(row[: block.num_columns]):
        cells = pc.utf8_trim(block.column(i), _PADDING)
        wanted = cell.strip(_PADDING)
        starts = pc.and_kleene(cells.is_valid(), pc.starts_with(cells, wanted))
        lengths = np.nan_to_num(np.asarray(as_floats(pc.utf8_length(cells))))
        same &= (lengths == len(wanted)) & (as_flags(starts) | (not wanted))
        if not same.any():
            break
    return same
