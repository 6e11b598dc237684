"""A run's figures, drawn from its `results.json`."""

import itertools
from pathlib import Path
from typing import Any

from tfadv.reporting import examples, run_tables
from tfadv.reporting.page import Page
from tfadv.reporting.run_tables import NORMS, Run, by_attack
from tfadv.reporting.style import drawn, percent

_UNITS = {
    "data": "budget ({norm}, in the data's units)",
    "scale": "budget ({norm}, in standard deviations of each column)",
    "psr": "perturbation-to-signal ratio (dB)",
    "pnr": "perturbation-to-noise ratio (dB)",
}


def page(run: Run, source: Path, out: Path) -> Page:
    tables = {table.name: table for table in run_tables.tables(run)}
    curves = [(entries[0]["attack"], entries) for entries in by_attack(run)]
    accuracy(run, curves, out / "accuracy.png", f"{run['rows']:,} rows, with 95% intervals")
    by_snr = len(run["attacks"][0].get("by_snr", ())) > 1
    if by_snr:
        _by_snr(run, out / "accuracy-by-snr.png")
    changes = examples.show(run, source, out)
    drawing: list[Any] = (
        [examples.caption(run) + ".", out / "examples.png"] if run.get("shown") else []
    )
    return Page(
        f"{run['model']['source'] or 'A model'} on {run['data']['source']}",
        run_tables.verdict(run),
        {
            "Accuracy against budget": [out / "accuracy.png"],
            "Attacks": [tables.get(name) for name in ("attacks", "transfer", "channel", "columns")],
            "By class": [tables["by-class"]],
            "By SNR": [out / "accuracy-by-snr.png", tables["by-snr"]] if by_snr else [],
            "Warnings": run["warnings"],
            "Examples": [changes] if changes else drawing,
            "Notes": run["notes"],
        },
        run,
    )


def axis_label(run: Run) -> str:
    norm = run["attacks"][0]["norm"]
    return "values changed" if norm == "l0" else _UNITS[run["unit"]].format(norm=NORMS[norm])


def accuracy(
    run: Run, curves: list[tuple[str, Any]], path: Path, title: str, clean: bool = True
) -> None:
    """Named lists of entries against their budgets, in the units of `run`."""
    budgets = sorted({entry["eps"] for _, entries in curves for entry in entries})
    with drawn(path, 1, 1, (7, 3.6)) as ((axes,),):
        if clean:
            axes.axhline(run["clean_accuracy"], color="grey", linestyle="--", label="clean")
        if run["unit"] in ("data", "scale") and min(budgets) > 0:
            axes.set_xscale("log")
        wholes = []
        for (name, entries), marker in zip(curves, itertools.cycle("os^Dv"), strict=False):
            eps, robust = ([e[key] for e in entries] for key in ("eps", "robust_accuracy"))
            whole = entries[0].get("curve")
            (line,) = axes.plot(eps, robust, marker + "-" * (not whole), label=f" {name}")
            low, high = zip(*(e["robust_accuracy_interval"] for e in entries), strict=True)
            axes.vlines(eps, low, high, color=line.get_color(), alpha=0.5)
            wholes += [(whole, line.get_color())] * bool(whole)
        for whole, colour in wholes:
            axes.set_xlim(axes.get_xlim())  # The budgets set the range, not the nearest row.
            eps = whole["eps"]
            robust = whole["robust_accuracy"]
            ends = [max([*eps, *budgets])][: len(eps)]
            axes.step(eps + ends, robust + robust[-1:], where="post", color=colour)
        if len(budgets) <= 8:
            axes.set_xticks(budgets, [f"{eps:.3g}" for eps in budgets])
        else:
            axes.xaxis.set_major_formatter("{x:.3g}")
        axes.minorticks_off()
        axes.set(xlabel=axis_label(run), ylabel=_measure(run), ylim=(-0.02, 1.02), title=title)
        percent(axes.yaxis)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _measure(run: Run) -> str:
    return "accuracy" if run["labelled"] else "agreement with the clean prediction"


def _by_snr(run: Run, path: Path) -> None:
    curves = by_attack(run)
    size = (max(1.5 + 3.2 * len(curves), 7), 3.2)
    with drawn(path, 1, len(curves), size, sharey=True) as (panels,):
        for axes, entries in zip(panels, curves, strict=True):
            snr = list(map(float, entries[0]["by_snr"]))
            clean = [group["clean_accuracy"] for group in entries[0]["by_snr"].values()]
            axes.plot(snr, clean, "--", color="grey", label="clean")
            for entry in entries:
                robust = [group["robust_accuracy"] for group in entry["by_snr"].values()]
                axes.plot(snr, robust, marker=".", label=f"budget {entry['eps']:.3g}")
            axes.set(title=entries[0]["attack"], xlabel="SNR (dB)", ylim=(-0.02, 1.02))
        panels[0].set_ylabel(_measure(run))
        percent(panels[0].yaxis)
        panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
