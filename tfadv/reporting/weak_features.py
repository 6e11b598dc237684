"""A table's weak features, as a figure and a table."""

from pathlib import Path

from tfadv.reporting.page import Block
from tfadv.reporting.run_tables import measure, weak_features
from tfadv.reporting.style import COLOURS, drawn, percent
from tfadv.storage.schema import Run

_DRAWN = 12


def blocks(run: Run, path: Path) -> list[Block | None]:
    weak = run.get("weak_features")
    if not weak or not weak["alone"]:
        return []
    bars = [*weak["together"][::-1], *weak["alone"][:_DRAWN]]
    with drawn(path, 1, 1, (7, 1.1 + 0.3 * len(bars))) as ((axes,),):
        names = [" + ".join(name[:28] for name in bar["columns"]) for bar in bars]
        colours = [COLOURS[len(bar["columns"]) > 1] for bar in bars]
        left = [bar["robust_accuracy"] for bar in bars]
        axes.bar_label(axes.barh(range(len(bars)), left, color=colours), fmt="{:.0%}", padding=3)
        axes.axvline(weak["clean_accuracy"], color="grey", linestyle="--", label="no attack")
        axes.set_yticks(range(len(bars)), names)
        axes.set(xlim=(0, 1.08), xlabel=f"{measure(run)} when only these columns change")
        axes.invert_yaxis()
        percent(axes.xaxis)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1))
    return [path, weak_features(run)]
