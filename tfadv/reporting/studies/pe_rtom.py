"""The tables and figures of the PE&RTOM study."""

import textwrap
from pathlib import Path
from typing import TypedDict

import numpy as np

from tfadv.reporting.page import Block, Page
from tfadv.reporting.style import drawn
from tfadv.reporting.tables import Table, share
from tfadv.storage.schema import Interval, Json, checked

MODELS = ("vgg19", "resnet152", "inception_v4", "inception_resnet_v2")  # The paper's.


Estimate = tuple[float, float | None]  # A mean, and half the width of its interval.


class Pair(TypedDict):
    """One method, from one model to another."""

    source: str
    method: str
    target: str
    success_rate: float
    interval: Interval


class Quality(TypedDict):
    psnr: float | None
    ssim: float
    largest_linf: float
    black_box: Estimate


class Study(TypedDict):
    data: str
    rows: int
    settings: Json
    transfer: list[Pair]
    methods: dict[str, Quality]
    gains: dict[str, Estimate]
    sheet: dict[str, list[str]]


def page(stored: Json, source: Path, out: Path) -> Page:
    study = checked(stored, Study, source)
    _draw(study, source, out)
    lead, blocks = _tables(study)
    figures = [out / "examples.png", out / "perlin.png"]
    return Page("PE&RTOM", lead, {"Results": blocks, "Examples": figures}, stored)


def _tables(study: Study) -> tuple[str, list[Block]]:
    def points(mean: float, margin: float | None, sign: str = "") -> str:
        return f"{100 * mean:{sign}.1f}" + ("" if margin is None else f" ± {100 * margin:.1f}")

    cells: dict[tuple[str, str], list[str]] = {}
    for entry in study["transfer"]:
        cell = share(entry["success_rate"], entry["interval"])
        cells.setdefault((entry["source"], entry["method"]), []).append(cell)
    targets = dict.fromkeys(entry["target"] for entry in study["transfer"])
    quality = [
        [name, "∞" if m["psnr"] is None else f"{m['psnr']:.2f}", f"{m['ssim']:.3f}"]
        + [f"{m['largest_linf']:.0f}", points(*m["black_box"])]
        for name, m in study["methods"].items()
    ]
    gains = (
        f"{points(gain[0], gain[1], '+')} points over {name}"
        for name, gain in study["gains"].items()
    )
    settings = study["settings"]
    lead = (
        f"{study['rows']:,} images of {study['data']} that every model gets right, with a budget "
        f"of {settings['eps']:g} and {settings['steps']} steps. Intervals are at 95%."
    )
    return lead, [
        Table(
            "quality",
            "Likeness to the clean image, and the mean success on models other than the source",
            ["Method", "PSNR (dB)", "SSIM", "Largest change", "Black-box (%)"],
            quality,
        ),
        Table(
            "transfer",
            "Success by source and target",
            ["Source", "Method", *targets],
            [[*key, *row] for key, row in cells.items()],
        ),
        f"On the same images, PE&RTOM's black-box rate is {' and '.join(gains)}.",
    ]


def _draw(study: Study, source: Path, out: Path) -> None:
    with np.load(source / "pictures.npz") as saved:
        noise = saved["noise"]
        pictures = saved["pictures"]
    with drawn(out / "perlin.png", 1, 1, (3.4, 3.6)) as ((axes,),):
        axes.imshow(noise, cmap="gray")
        axes.set_title("Perlin noise: 4 octaves, texture size 10")
        axes.set_axis_off()
    rows, columns = pictures.shape[:2]
    with drawn(out / "examples.png", rows, columns, (2 * columns, 2.3 * rows + 0.4)) as grid:
        for axes, picture in zip(grid.flat, pictures.reshape(-1, *pictures.shape[2:]), strict=True):
            axes.imshow(picture)
            axes.set_axis_off()
        for axes, title in zip(grid[0], study["sheet"]["titles"], strict=True):
            axes.set_title(textwrap.fill(title, 24), fontsize=8)
        for axes, credit in zip(grid[:, 0], study["sheet"]["credits"], strict=True):
            axes.text(
                0, -0.03, credit, fontsize=7, va="top", transform=axes.transAxes
            ).set_in_layout(False)
