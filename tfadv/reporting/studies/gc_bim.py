"""The tables and figures of the GC-BIM study."""

from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from tfadv.reporting.page import Block, Page
from tfadv.reporting.studies import by_power
from tfadv.reporting.style import drawn, percent
from tfadv.reporting.tables import Table, share
from tfadv.storage.schema import Interval, Json, Rate, Scores, checked

SHARES = (0.01, 0.03, 0.114, 0.25, 0.5, 1.0)
PAPER_SHARE = 0.114  # Of a frame's points.
_PAPER = {"CNN": (0.946, 0.357), "ResNet": (0.957, 0.369)}  # SSIM and accuracy, from its table.


class Measured(TypedDict):
    """One attack at one budget."""

    eps: float
    clean_accuracy: float
    accuracy: float
    interval: Interval
    success_rate: Rate
    seconds_per_row: float
    ssim: float
    changed_share: float
    psr_db: float | None


class Example(TypedDict):
    """One frame, with the Grad-CAM map of the class that was aimed at."""

    true: str | int
    read: str | int
    aim: str | int
    eps: float
    threshold: float
    clean: list[list[float]]
    adversarial: list[list[float]]
    map: list[float]


class Found(TypedDict):
    """One model's part of the study."""

    table: dict[str, Measured]
    by_share: dict[str, list[Measured]]
    by_budget: dict[str, list[Measured]]
    example: NotRequired[Example]
    by_power: NotRequired[dict[str, list[Scores]]]


class Study(TypedDict):
    data: str
    models: dict[str, Found]


def page(stored: Json, source: Path, out: Path) -> Page:
    study = checked(stored, Study, source)
    _trade_off(study["models"], out / "trade-off.png")
    sections: dict[str, list[Block]] = {"The mask against its controls": [out / "trade-off.png"]}
    for given, found in study["models"].items():
        name = Path(given).name  # It names files, which must stay in the folder.
        sections[name] = [*_tables(name, found)]
        if "by_power" in found:
            sections[name] += by_power.blocks(found["by_power"], out, name)
        if "example" in found:
            sections[name] += _example(found["example"], out, name)
    lead = f"The GC-BIM study of {' and '.join(study['models'])}, on {study['data']}."
    return Page("GC-BIM", lead, sections, stored)


def _tables(name: str, found: Found) -> list[Table]:
    rows = [
        [method, m["eps"], share(m["accuracy"], m["interval"]), f"{m['ssim']:.3f}"]
        + [share(m["changed_share"]), _decibels(m["psr_db"]), f"{1000 * m['seconds_per_row']:.1f}"]
        for method, m in found["table"].items()
    ]
    first = found["by_share"]["Grad-CAM"][0]
    rising = found["by_budget"]["Grad-CAM"]
    return [
        Table(
            name,
            f"{name}: clean accuracy {first['clean_accuracy']:.1%}. Intervals are at 95%",
            ["Attack", "Budget", "Accuracy", "SSIM", "L0", "PSR (dB)", "ms a frame"],
            rows,
        ),
        Table(
            f"{name}-by-share",
            f"Success by the mask's share of the points, at a budget of {first['eps']:g}",
            ["Mask", *map(share, SHARES)],
            [[k, *(share(m["success_rate"]) for m in c)] for k, c in found["by_share"].items()],
        ),
        Table(
            f"{name}-by-budget",
            f"Accuracy and SSIM by budget, with a mask of {PAPER_SHARE:.1%}",
            ["Mask", *(m["eps"] for m in rising)],
            [
                [mask, *(f"{m['accuracy']:.1%}, {m['ssim']:.3f}" for m in curve)]
                for mask, curve in found["by_budget"].items()
            ],
        ),
    ]


def _decibels(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1f}"


def _trade_off(studies: dict[str, Found], path: Path) -> None:
    with drawn(path, len(studies), 2, (9, 3.2 * len(studies))) as grid:
        for (left, right), (name, found) in zip(grid, studies.items(), strict=True):
            for mask, shares in found["by_share"].items():
                budgets = found["by_budget"][mask]
                left.semilogx(SHARES, [m["success_rate"] for m in shares], "o-", label=mask)
                right.plot([m["ssim"] for m in budgets], [m["accuracy"] for m in budgets], "o-")
            for (network, point), marker in zip(_PAPER.items(), "*P", strict=True):
                right.plot(*point, f"k{marker}", markersize=9, label=f"the paper's {network}")
            right.legend()
            left.legend()
            left.set_xticks(SHARES, [f"{100 * each:g}%" for each in SHARES])
            left.set(xlabel="share of points in the mask", ylabel="success")
            left.set_title(f"{name}, budget {shares[0]['eps']:g}")
            right.set(xlabel="SSIM", ylabel="accuracy", title="11.4% of points, rising budgets")
            for axes in (left, right):
                axes.set_ylim(-0.02, 1.02)
                percent(axes.yaxis)


def _example(example: Example, out: Path, name: str) -> list[Path]:
    """The paper's two figures of one frame."""
    was = np.array(example["clean"])
    now = np.array(example["adversarial"])
    heat = np.array(example["map"])
    paths = [out / f"{name}-example.png", out / f"{name}-waveform.png"]
    with drawn(paths[0], 1, 3, (12, 2.8)) as ((clean, cam, attacked),):
        for axes, frame in ((clean, was), (attacked, now)):
            axes.plot(frame, linewidth=0.6, label=["I", "Q"])
            axes.set_xlabel("sample")
        clean.set_title(f"clean {example['true']}")
        cam.plot(heat, color="black")
        cam.fill_between(range(len(heat)), heat, where=heat >= example["threshold"], alpha=0.4)
        cam.set(title=f"Grad-CAM for {example['aim']}, and the mask", xlabel="sample")
        attacked.set_title(f"read as {example['read']}, at a budget of {example['eps']:g}")
        attacked.legend(loc="upper left", bbox_to_anchor=(1, 1))
    with drawn(paths[1], 2, 1, (9, 3.6), sharex=True) as panels:
        for i, (axes,) in enumerate(panels):
            axes.plot(np.c_[now[:, i], was[:, i]], linewidth=0.7, label=["adversarial", "clean"])
            axes.set_ylabel("IQ"[i])
        axes.set_xlabel("sample")
        panels[0, 0].legend(loc="upper left", bbox_to_anchor=(1, 1))
    return paths
