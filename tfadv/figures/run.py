"""A run's figures, drawn from its `results.json`."""

import itertools
from pathlib import Path
from typing import Any

from tfadv.figures.style import drawn, percent

_UNITS = {
    "data": "budget ({norm}, in the data's units)",
    "scale": "budget ({norm}, in standard deviations of each column)",
    "psr": "perturbation-to-signal ratio (dB)",
    "pnr": "perturbation-to-noise ratio (dB)",
}


def draw_run(results: dict[str, Any], folder: Path) -> None:
    _accuracy(results, folder / "accuracy.png")
    if len(results["attacks"][0].get("by_snr", ())) > 1:
        _by_snr(results, folder / "accuracy-by-snr.png")


def _curves(results: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Each attack's entries, in order of budget."""
    groups = itertools.groupby(results["attacks"], lambda e: (e["attack"], e["settings"]))
    return [list(entries) for _, entries in groups]


def _measure(results: dict[str, Any]) -> str:
    return "accuracy" if results["labelled"] else "agreement with the clean prediction"


def _accuracy(results: dict[str, Any], path: Path) -> None:
    curves = _curves(results)
    budgets = [entry["eps"] for entry in curves[0]]
    with drawn(path, 1, 1, (6, 3.6)) as ((axes,),):
        axes.axhline(results["clean_accuracy"], color="grey", linestyle="--", label="clean")
        for entries, marker in zip(curves, itertools.cycle("os^Dv"), strict=False):
            eps, accuracy = ([e[key] for e in entries] for key in ("eps", "robust_accuracy"))
            (line,) = axes.plot(eps, accuracy, marker=marker, label=entries[0]["attack"])
            low, high = zip(*(e["robust_accuracy_interval"] for e in entries), strict=True)
            axes.vlines(eps, low, high, color=line.get_color(), alpha=0.5)
        if results["unit"] in ("data", "scale") and min(budgets) > 0:
            axes.set_xscale("log")
        axes.set_xticks(budgets, [f"{eps:.3g}" for eps in budgets])
        axes.minorticks_off()
        norm = {"linf": "L∞", "l2": "L2", "l0": "L0"}[curves[0][0]["norm"]]
        axes.set(xlabel=_UNITS[results["unit"]].format(norm=norm), ylabel=_measure(results))
        axes.set(ylim=(-0.02, 1.02), title=f"{results['rows']:,} rows, with 95% intervals")
        percent(axes.yaxis)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _by_snr(results: dict[str, Any], path: Path) -> None:
    curves = _curves(results)
    size = (1.5 + 3.2 * len(curves), 3.2)
    with drawn(path, 1, len(curves), size, sharey=True) as (panels,):
        for axes, entries in zip(panels, curves, strict=True):
            snr = list(map(float, entries[0]["by_snr"]))
            clean = [group["clean_accuracy"] for group in entries[0]["by_snr"].values()]
            axes.plot(snr, clean, "--", color="grey", label="clean")
            for entry in entries:
                robust = [group["robust_accuracy"] for group in entry["by_snr"].values()]
                axes.plot(snr, robust, marker=".", label=f"budget {entry['eps']:.3g}")
            axes.set(title=entries[0]["attack"], xlabel="SNR (dB)", ylim=(-0.02, 1.02))
        panels[0].set_ylabel(_measure(results))
        percent(panels[0].yaxis)
        panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
