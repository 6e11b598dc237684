"""One look for every figure: safe for colour-blind readers, and free of pyplot's global state."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

# Okabe and Ito's palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # A class named "$5 plan$" stays text.
    "axes.formatter.use_mathtext": False,
}


@contextlib.contextmanager
def drawn(
    path: str | Path, rows: int, columns: int, size: tuple[float, float], **grid: Any
) -> Iterator[np.ndarray]:
    """A 2-D array of axes, saved to `path` and as a PDF beside it when the block ends."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(size, dpi=130, layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False, **grid)
        if foreign := [text for text in figure.findobj(Text) if _missing(text.get_text(), _font())]:
            _save_for_other_fonts(figure, Path(path), foreign)
        figure.savefig(path)
        figure.set_layout_engine("none")  # It is laid out already.
        figure.savefig(Path(path).with_suffix(".pdf"), metadata={"CreationDate": None})


def _save_for_other_fonts(figure: Figure, path: Path, texts: list[Text]) -> None:
    """An SVG leaves the letters to the reader's fonts. Other files take ours, or code points."""
    with (
        warnings.catch_warnings(),
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
    ):
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(path.with_suffix(".svg"), metadata={"Date": None})
    needed = "".join(_missing(text.get_text(), _font()) for text in texts)
    fonts = [font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    other = min(fonts, key=lambda font: len(_missing(needed, font.fname)))
    numbers = {ord(sign): f"U+{ord(sign):04X} " for sign in _missing(needed, other.fname)}
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), other.name])
        text.set_text(text.get_text().translate(numbers))
    for axis in figure.findobj(Axis):  # It writes its labels anew for each drawing.
        if set(labels := axis.get_ticklabels()) & set(texts):
            spelled = [label.get_text().translate(numbers) for label in labels]
            axis.set_ticks(axis.get_ticklocs(), spelled)


def _font() -> str:
    return font_manager.findfont(font_manager.FontProperties())


def _missing(text: str, font: str) -> str:
    """The signs that a font file lacks."""
    if text.isascii():
        return ""
    known = font_manager.get_font(font)
    return "".join(sign for sign in text if sign > "~" and not known.get_char_index(ord(sign)))


def percent(axis: Axis) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:.0%}")
