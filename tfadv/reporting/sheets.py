"""Sheets of small grey images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfadv.reporting.style import drawn


def sheet(path: Path, rows: Sequence[Sequence[tuple[str, np.ndarray]]]) -> None:
    """Rows of (title, image). Each image is stretched from its own lowest to its highest value.

    One that is not signed shows its fourth root, since heavy tails leave most cells near 0.
    """
    width = max(map(len, rows))
    with drawn(path, len(rows), width, (1.8 * width, 1.9 * len(rows))) as grid:
        for axes in grid.flat:
            axes.set_axis_off()
        for panels, row in zip(grid, rows, strict=True):
            for axes, (title, image) in zip(panels, row, strict=False):
                signed = image.min() < -0.05 * image.max()
                axes.imshow(image if signed else image.clip(0) ** 0.25, cmap="gray")
                axes.set_axis_on()
                axes.set(xticks=[], yticks=[])
                axes.spines[:].set_visible(True)
                axes.set_title(title, fontsize=8)
