"""A run's saved examples, each drawn in the way of its kind."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from tfadv import radio
from tfadv.data.dataset import Dataset
from tfadv.data.kinds import has_image_layout, with_kind
from tfadv.errors import explained
from tfadv.reporting.page import Block
from tfadv.reporting.style import COLOURS, drawn
from tfadv.reporting.tables import Table
from tfadv.reporting.words import budget, class_name
from tfadv.storage.schema import Run, Shown
from tfadv.utils.arrays import LONG_AXIS

_CELLS_SHOWN = 8


def caption(run: Run, shown: Shown) -> str:
    return f"Examples from {shown['attack']} at {budget(run, shown['eps'])}"


def show(run: Run, shown: Shown, source: Path, out: Path) -> list[Block]:
    """Draw signals and images to `examples.png`. A table's changes become a table."""
    with explained(f"Cannot read {source / 'shown.npz'}"), np.load(source / "shown.npz") as saved:
        was = saved["original"]
        now = saved["adversarial"]
    titles = [
        f"{name}: {class_name(run, y)} → {class_name(run, prediction)}"
        for name, y, prediction in zip(
            shown["files"] or [f"sample {row}" for row in shown["rows"]],
            shown["y"],
            shown["prediction"],
            strict=True,
        )
    ]
    if shown["columns"]:
        return [Table("examples", caption(run, shown), *_changes(shown, titles, was, now))]
    kind = run.get("kind") or with_kind(Dataset(x=was)).kind  # Not recorded before 0.4.0.
    pictures = kind == "image" and has_image_layout(was.shape, was.dtype)
    panels = _frame if kind == "radio" else _image if pictures else _values
    size = (9, (3.1 if pictures else 2.3) * len(was))
    with drawn(out / "examples.png", len(was), 1 if panels is _values else 3, size) as grid:
        for row, a, b, title, credit in zip(grid, was, now, titles, shown["credits"], strict=True):
            panels(row, a, b)
            row[0].set_title(_short(title), loc="left", fontsize=9).set_in_layout(False)
            row[-1].set_title(" ", fontsize=9, loc="right")  # Keeps room for a long title.
            if credit:
                row[0].set_xlabel(f"clean\n{_short(credit)}", fontsize=7, loc="left")
    return [caption(run, shown) + ".", out / "examples.png"]


def _short(text: str) -> str:
    return text if len(text) <= 90 else f"…{text[-89:]}"


def _changes(
    shown: Shown, titles: list[str], was: np.ndarray, now: np.ndarray
) -> tuple[list[str], list[list[str]]]:
    """The cells that changed most, as a share of their size."""
    names = shown["columns"] or []
    values = shown.get("values") or [None] * len(names)

    def text(i: int, cell: float) -> str:
        known = values[i]
        return "" if np.isnan(cell) else known[int(cell)] if known else f"{cell:.7g}"

    rows = []
    for title, a, b in zip(titles, was, now, strict=True):
        changed = np.flatnonzero((a != b) & ~np.isnan(b))
        share = abs(b - a)[changed] / (abs(a) + abs(b))[changed]
        first = changed[np.argsort(-share, kind="stable")][:_CELLS_SHOWN]
        cells = [[names[i], text(i, a[i]), text(i, b[i])] for i in first]
        cells += [[f"{len(changed) - len(first)} more", "", ""]] * (len(changed) > len(first))
        rows += [[title * (not k), *each] for k, each in enumerate(cells)]
    return ["example", "column", "before", "after"], rows


def _frame(row: Sequence[Axes], clean: np.ndarray, example: np.ndarray) -> None:
    (wave, points, spectrum) = row
    (was, now) = radio.to_complex(np.stack([clean, example]))
    window = np.hanning(len(was))
    bins = np.fft.fftshift(np.fft.fftfreq(len(was)))
    smooth = np.ones(max(len(was) // 128, 1))
    for frame, name, colour in zip(
        (was, now, now - was), ("clean", "adversarial", "change"), COLOURS, strict=False
    ):
        wave.plot(frame.real[:256], color=colour, linewidth=0.7)
        points.plot(frame.real[:4096], frame.imag[:4096], ".", color=colour, markersize=1.5)
        power = np.convolve(abs(np.fft.fftshift(np.fft.fft(frame * window))) ** 2, smooth, "same")
        level = 10 * np.log10(power / len(smooth) / np.sum(window**2) + 1e-20)
        spectrum.plot(bins, level, color=colour, linewidth=0.7, label=name)
    wave.set(xlabel="sample", ylabel="I")
    points.set(xlabel="I", ylabel="Q", aspect="equal", adjustable="datalim")
    spectrum.set(xlabel="cycles a sample", ylabel="dB")
    spectrum.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _image(row: Sequence[Axes], clean: np.ndarray, example: np.ndarray) -> None:
    def picture(x: np.ndarray) -> np.ndarray:
        order = sorted(range(x.ndim), key=lambda axis: x.shape[axis] < LONG_AXIS)
        x = (
            x.transpose(order)
            .reshape(*(size for size in x.shape if size >= LONG_AXIS), -1)
            .astype(float)
        )
        return x[..., :3] if x.shape[2] >= 3 else x[..., :1].repeat(3, axis=2)

    was = picture(clean)
    now = picture(example)
    low = was.min()
    span = np.ptp(was) or 1
    peak = abs(now - was).max() or 1
    images = (was - low) / span, (now - low) / span, (now - was) / peak / 2 + 0.5
    labels = "clean", "adversarial", f"change, up to {peak:.3g}"
    for axes, image, label in zip(row, images, labels, strict=True):
        axes.imshow(image.clip(0, 1))
        axes.set(xticks=[], yticks=[], xlabel=label)
        axes.set_frame_on(False)


def _values(row: Sequence[Axes], clean: np.ndarray, example: np.ndarray) -> None:
    pair = np.stack([clean.ravel().real[:512], example.ravel().real[:512]], axis=1)
    row[0].plot(pair, ".-", linewidth=0.7, markersize=3, label=["clean", "adversarial"])
    row[0].set_xlabel("position in the sample")
    row[0].legend(loc="upper left", bbox_to_anchor=(1, 1))
