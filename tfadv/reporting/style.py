"""One look for every figure: colour-zero_gradient-safe, and free of pyplot's global state."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axis import Axis
from matplotlib.figure import Figure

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
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # A name may be in any script.
            figure.savefig(path)
            figure.set_layout_engine("none")  # It is laid out already.
            figure.savefig(Path(path).with_suffix(".pdf"), metadata={"CreationDate": None})


def percent(axis: Axis) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:.0%}")
