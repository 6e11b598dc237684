"""Figures, drawn with matplotlib from results alone."""

from tfadv.figures.run import draw_run
from tfadv.figures.sheets import sheet
from tfadv.figures.style import COLOURS, drawn, percent
from tfadv.figures.tables import markdown

__all__ = ["COLOURS", "draw_run", "drawn", "markdown", "percent", "sheet"]
