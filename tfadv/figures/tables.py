"""Tables as Markdown."""

import re
from collections.abc import Iterable, Sequence


def markdown(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table in which users' names stay text.

    >>> print(markdown(["class", "rows"], [["<b>|", 2]]))
    | class | rows |
    | --- | --- |
    | \\<b\\>\\| | 2 |
    """

    def line(cells: Iterable[object]) -> str:
        texts = (" ".join(str(cell).split()) for cell in cells)
        return (
            "| "
            + " | ".join(re.sub(r"[\\|<>\[\]*`]|&(?=#?\w+;)", r"\\\g<0>", t) for t in texts)
            + " |"
        )

    return "\n".join([line(headings), line(["---"] * len(headings)), *map(line, rows)])
