"""A run's figures, drawn from its `results.json`."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from tfadv.reporting import bars, examples, run_tables, words
from tfadv.reporting.page import Page, Summary
from tfadv.reporting.run_tables import by_attack
from tfadv.reporting.style import drawn, percent
from tfadv.reporting.words import NORMS, level, measure
from tfadv.result import UNITS
from tfadv.storage.schema import Json, Run, Scores, read_run

_DECIBELS = {"psr": "perturbation-to-signal ratio (dB)", "pnr": "perturbation-to-noise ratio (dB)"}


def page(stored: Json, source: Path, out: Path) -> Page:
    run = read_run(stored, source)
    tables = {table.name: table for table in run_tables.tables(run)}
    curves = [(entries[0]["attack"], entries) for entries in by_attack(run)]
    accuracy(run, curves, out / "accuracy.png", f"{run['rows']:,} samples, with 95% intervals")
    by_snr = len(run["attacks"][0].get("by_snr", ())) > 1
    if by_snr:
        _by_snr(run, out / "accuracy-by-snr.png")
    shown = run.get("shown")
    return Page(
        subject(run),
        words.verdict(run),
        {
            "Accuracy against budget": [out / "accuracy.png"],
            "What was tried": [
                words.tried(run),
                tables["attacks"],
                words.found_by(run),
                *map(tables.get, ("transfer", "radio", "distortions", "columns")),
            ],
            "Where the model is weakest": [
                bars.features(run, out / "weak-features.png"),
                tables.get("weak-features"),
                bars.classes(run, out / "accuracy-by-class.png"),
                tables["by-class"],
                *([out / "accuracy-by-snr.png", tables["by-snr"]] if by_snr else []),
            ],
            "Examples": examples.show(run, shown, source, out) if shown else [],
            "Notes": [*run["notes"], *run.get("fallbacks", ())],
        },
        run,
        summary(run),
    )


def notebook_html(run: Run) -> str:
    """The page's first screen, and the table of attacks."""
    return summary(run).html(words.verdict(run), subject(run), run_tables.attacks(run))


def subject(run: Run) -> str:
    return f"{run['model']['source'] or 'A model'} on {run['data']['source']}"


def summary(run: Run) -> Summary:
    counts = words.counts(run) or {}
    return Summary(
        gate=words.gate(run) if "gate" in run else None,
        passed="gate" in run and run["gate"]["passed"],
        warnings=run["warnings"],
        threat=words.threat(run),
        counts=[(name, count, words.STATUSES[name]) for name, count in counts.items()],
        certainty=words.certainty(run),
    )


def axis_label(run: Run) -> str:
    norm = run["attacks"][0]["norm"]
    if norm == "l0":
        return "values changed"
    return _DECIBELS.get(run["unit"], f"budget ({NORMS[norm]}, in {UNITS[run['unit']]})")


def accuracy(
    run: Run,
    curves: Sequence[tuple[str, Sequence[Scores]]],
    path: Path,
    title: str,
    clean: bool = True,
) -> None:
    """Named lists of entries against their budgets, in the units of `run`."""
    budgets = sorted({entry["eps"] for _, entries in curves for entry in entries})
    with drawn(path, 1, 1, (6, 3.8)) as ((axes,),):
        if clean:
            axes.axhline(run["clean_accuracy"], color="grey", linestyle="--", label="clean")
        if run["unit"] not in _DECIBELS and min(budgets) > 0:
            axes.set_xscale("log")
            axes.set_xlim(budgets[0] / 1.5, budgets[-1] * 1.5)
        wholes = []
        for (name, entries), marker in zip(curves, itertools.cycle("os^Dv"), strict=False):
            eps = [entry["eps"] for entry in entries]
            robust = [entry["robust_accuracy"] for entry in entries]
            whole = entries[0].get("curve")
            (line,) = axes.plot(eps, robust, marker + "-" * (not whole), label=f" {name}")
            low, high = zip(*(e["robust_accuracy_interval"] for e in entries), strict=True)
            axes.vlines(eps, low, high, color=line.get_color(), alpha=0.5)
            if all(entry.get("certified_accuracy") is not None for entry in entries):
                _proved(axes, name, entries, line.get_color())
            if whole:
                wholes.append((whole, line.get_color()))
        for whole, colour in wholes:
            axes.set_xlim(axes.get_xlim())  # The budgets set the range, not the nearest sample.
            eps = whole["eps"]
            robust = whole["robust_accuracy"]
            ends = [max([*eps, *budgets])][: len(eps)]
            axes.step(eps + ends, robust + robust[-1:], where="post", color=colour)
        if len(budgets) <= 8:
            axes.set_xticks(budgets, [level(run, eps).replace(" = ", "\n= ") for eps in budgets])
        else:
            axes.xaxis.set_major_formatter("{x:.3g}")
        axes.minorticks_off()
        axes.set(xlabel=axis_label(run), ylabel=measure(run), ylim=(-0.02, 1.02), title=title)
        percent(axes.yaxis)
        axes.figure.legend(loc="outside lower center", ncols=3)


def _proved(axes: Axes, name: str, entries: Sequence[Scores], colour: ColorType) -> None:
    """The band from proved to unbroken. A proof holds below its budget only, so it is in steps."""
    entries = sorted(entries, key=lambda entry: entry["eps"])
    eps = np.array([entry["eps"] for entry in entries])
    proved = np.array([entry["certified_accuracy"] for entry in entries])
    label = f" {name}: proved"
    axes.step(eps, proved, ":", marker="_", markersize=12, color=colour, label=label)
    known = {entry["eps"]: entry["robust_accuracy"] for entry in entries}
    if whole := entries[0].get("curve"):
        known |= zip(whole["eps"], whole["robust_accuracy"], strict=True)
    corners = sorted(budget for budget in known if eps[0] <= budget <= eps[-1])
    after = proved[np.searchsorted(eps, corners, side="right").clip(max=len(eps) - 1)]
    unbroken = [known[budget] for budget in corners]
    axes.fill_between(corners, after, unbroken, step="post", color=colour, alpha=0.15, linewidth=0)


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
                axes.plot(snr, robust, marker=".", label=f"at {level(run, entry['eps'])}")
            axes.set(title=entries[0]["attack"], xlabel="SNR (dB)", ylim=(-0.02, 1.02))
        panels[0].set_ylabel(measure(run))
        percent(panels[0].yaxis)
        panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
