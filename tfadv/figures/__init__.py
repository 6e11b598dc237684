"""Tables and figures, made from results alone."""

import importlib
from pathlib import Path
from typing import Any

from tfadv.figures.run import draw_run
from tfadv.figures.sheets import sheet
from tfadv.figures.style import COLOURS, drawn, percent
from tfadv.figures.tables import markdown, write_tables

__all__ = ["COLOURS", "draw_run", "drawn", "markdown", "percent", "redraw", "sheet"]


def redraw(results: dict[str, Any], folder: Path) -> str:
    """Write a study's tables and figures. Returns the tables as Markdown."""
    kind = importlib.import_module(f"tfadv.figures.{results['study'].replace('-', '_')}")
    kind.draw(results, folder)
    return write_tables(folder, kind.tables(results))
