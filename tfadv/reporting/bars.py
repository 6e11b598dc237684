"""Where a model is weakest, as bars: its classes, and a table's features."""

from collections.abc import Sequence
from pathlib import Path

from tfadv.reporting import words
from tfadv.reporting.style import COLOURS, drawn, percent
from tfadv.storage.schema import Run

LONG = 10  # A table of more rows is drawn too.

_MOST = 24


def classes(run: Run, path: Path) -> Path | None:
    scores = words.headline(run)
    groups = sorted(scores["by_class"].items(), key=lambda pair: pair[1]["robust_accuracy"])
    if len(groups) <= LONG:
        return None
    bars = [(name, g["robust_accuracy"], g["clean_accuracy"]) for name, g in groups]
    some = (
        f"The {_MOST} weakest of {len(groups):,} classes" if len(groups) > _MOST else "Each class"
    )
    level = words.level(run, scores["eps"]) + " dB" * (run["unit"] in ("psr", "pnr"))
    _draw(path, bars[:_MOST], words.measure(run), f"{some}, at a budget of {level}")
    return path


def features(run: Run, path: Path) -> Path | None:
    weak = run.get("weak_features")
    if not weak or not weak["alone"]:
        return None
    bars = [
        (" + ".join(map(_short, each["columns"])), each["robust_accuracy"], weak["clean_accuracy"])
        for each in (*weak["together"][::-1], *weak["alone"][:LONG])
    ]
    _draw(path, bars, words.measure(run), "When only these columns change")
    return path


def _draw(path: Path, bars: Sequence[tuple[str, float, float]], label: str, title: str) -> None:
    names, attacked, clean = zip(*bars, strict=True)
    places = range(len(bars))
    with drawn(path, 1, 1, (6, 1.3 + 0.24 * len(bars))) as ((axes,),):
        axes.barh(places, clean, color="#d9d9d9", label="no attack")
        under = axes.barh(places, attacked, color=COLOURS[0], label="under attack")
        axes.bar_label(under, fmt="{:.0%}", padding=3, fontsize=8)
        axes.set_yticks(places, [name if " + " in name else _short(name) for name in names])
        axes.set(xlim=(0, 1.1), ylim=(len(bars) - 0.4, -0.6), xlabel=label, title=title)
        percent(axes.xaxis)
        axes.figure.legend(loc="outside lower center", ncols=2)


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"
