"""Tables as Markdown, CSV and LaTeX. In each, users' names stay text."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfadv.data.tables.writer import write_csv

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"–": "--", "±": r"$\pm$", "→": r"$\rightarrow$", "∞": r"$\infty$", "×": r"$\times$"},
}


@dataclasses.dataclass(frozen=True)
class Table:
    """`name` is the stem of its files."""

    name: str
    caption: str
    headings: Sequence[object]
    rows: Sequence[Sequence[object]]


def write_tables(folder: Path, parts: Sequence[Table | str]) -> str:
    """Write paragraphs and tables to `tables.md`, and each table to `tables/`. Returns the text."""
    blocks = []
    for part in parts:
        if isinstance(part, str):
            blocks.append(_as_markdown(part))
            continue
        blocks += [_as_markdown(part.caption) + ":", markdown(part.headings, part.rows)]
        (folder / "tables").mkdir(exist_ok=True)
        write_csv(folder / "tables" / f"{part.name}.csv", part.headings, part.rows)
        (folder / "tables" / f"{part.name}.tex").write_text(latex(part), encoding="utf-8")
    text = "\n\n".join(blocks)
    (folder / "tables.md").write_text(text + "\n", encoding="utf-8")
    return text


def markdown(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table.

    >>> print(markdown(["class", "rows"], [["<b>|", 2]]))
    | class | rows |
    | --- | --- |
    | \\<b\\>\\| | 2 |
    """
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(_as_markdown, cells)) + " |" for cells in lines)


def latex(table: Table) -> str:
    """A `tabular` that needs no package."""

    def line(cells: Iterable[object]) -> str:
        texts = (" ".join(str(cell).split()).translate(str.maketrans(_LATEX)) for cell in cells)
        return " & ".join(texts) + r" \\"

    begin = r"\begin{tabular}{l" + "r" * (len(table.headings) - 1) + "}"
    lines = [begin, line(table.headings), r"\hline", *map(line, table.rows), r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def share(value: float | None, interval: Sequence[float] | None = None) -> str:
    """A rate for a table.

    >>> share(0.25, (0.2, 0.31))
    '25.0% (20.0–31.0)'
    """
    if value is None:
        return "-"
    return f"{value:.1%}" + (
        " ({:.1f}–{:.1f})".format(*(100 * n for n in interval)) if interval else ""
    )


def _as_markdown(text: object) -> str:
    return re.sub(
        r"[\\|<>\[\]*`$~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#>]",
        r"\\\g<0>",
        " ".join(str(text).split()),
    )
