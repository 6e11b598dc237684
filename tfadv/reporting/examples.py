"""A run's saved examples, each drawn in the way of its kind."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv import radio
from tfadv.reporting.run_tables import Run, budget, class_name
from tfadv.reporting.style import COLOURS, drawn
from tfadv.reporting.tables import Table

_CELLS_SHOWN = 8


def caption(run: Run) -> str:
    return f"Examples from {run['shown']['attack']} at {budget(run, run['shown']['eps'])}"


def show(run: Run, source: Path, out: Path) -> Table | None:
    """Draw signals and images to `examples.png`. A table's changes are returned as a table."""
    if not (shown := run.get("shown")):
        return None
    with np.load(source / "shown.npz") as saved:
        was = saved["original"]
        now = saved["adversarial"]
    titles = [
        f"{name}: {class_name(run, y)} → {class_name(run, prediction)}"
        for name, y, prediction in zip(
            shown["files"] or [f"row {row}" for row in shown["rows"]],
            shown["y"],
            shown["prediction"],
            strict=True,
        )
    ]
    if shown["columns"]:
        return Table("examples", caption(run), *_changes(shown["columns"], titles, was, now))
    sides = [size for size in was.shape[1:] if size > 4]
    pictures = len(sides) == 2 and was.dtype.kind != "c"
    panels = _frame if radio.is_frames(was) else _image if pictures else _values
    size = (9, (3.1 if pictures else 2.3) * len(was))
    with drawn(out / "examples.png", len(was), 1 if panels is _values else 3, size) as grid:
        for row, a, b, title, credit in zip(grid, was, now, titles, shown["credits"], strict=True):
            panels(row, a, b)
            row[0].set_title(_short(title), loc="left", fontsize=9).set_in_layout(False)
            row[-1].set_title(" ", fontsize=9, loc="right")  # Keeps room for a long title.
            if credit:
                row[0].set_xlabel(f"clean\n{_short(credit)}", fontsize=7, loc="left")
    return None


def _short(text: str) -> str:
    return text if len(text) <= 90 else f"…{text[-89:]}"


def _changes(names: list[str], titles: list[str], was: Any, now: Any) -> tuple[Any, Any]:
    """The cells that changed most, as a share of their size."""
    rows = []
    for title, a, b in zip(titles, was, now, strict=True):
        changed = np.flatnonzero((a != b) & ~np.isnan(a))
        share = abs(b - a)[changed] / (abs(a) + abs(b))[changed]
        first = changed[np.argsort(-share, kind="stable")][:_CELLS_SHOWN]
        cells = [[names[i], f"{a[i]:.7g}", f"{b[i]:.7g}"] for i in first]
        cells += [[f"{len(changed) - len(first)} more", "", ""]] * (len(changed) > len(first))
        rows += [[title * (not k), *each] for k, each in enumerate(cells)]
    return ["example", "column", "clean", "adversarial"], rows


def _frame(row: Any, clean: NDArray[Any], example: NDArray[Any]) -> None:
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


def _image(row: Any, clean: NDArray[Any], example: NDArray[Any]) -> None:
    def picture(x: NDArray[Any]) -> NDArray[Any]:
        order = sorted(range(x.ndim), key=lambda axis: x.shape[axis] <= 4)
        x = x.transpose(order).reshape(*(size for size in x.shape if size > 4), -1).astype(float)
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
        axes.spines[:].set_visible(False)


def _values(row: Any, clean: NDArray[Any], example: NDArray[Any]) -> None:
    pair = np.stack([clean.ravel().real[:512], example.ravel().real[:512]], axis=1)
    row[0].plot(pair, ".-", linewidth=0.7, markersize=3, label=["clean", "adversarial"])
    row[0].set_xlabel("position in the row")
    row[0].legend(loc="upper left", bbox_to_anchor=(1, 1))
