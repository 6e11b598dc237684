"""Figures, drawn with matplotlib from results alone."""

from tfadv.figures.run import draw_run
from tfadv.figures.style import COLOURS, drawn, percent

__all__ = ["COLOURS", "draw_run", "drawn", "percent"]
