"""A run's verdict and tables, which the terminal, the page and the files all show."""

import itertools
from typing import Any

from tfadv.reporting.tables import Table, share

NORMS = {"linf": "L∞", "l2": "L2", "l0": "L0"}
_BUDGET = {"data": "eps", "scale": "eps (sd)", "psr": "PSR dB", "pnr": "PNR dB"}
_RADIO = {
    "psr_db": ("PSR dB", ".1f"),
    "changed_share": ("changed", ".1%"),
    "ssim": ("SSIM", ".3f"),
    "survives_noise": ("noise", ".0%"),
    "survives_phase": ("phase", ".0%"),
    "survives_unsynchronised": ("unsynchronised", ".0%"),
}

Run = dict[str, Any]


def by_attack(run: Run) -> list[list[dict[str, Any]]]:
    """Each attack's entries, in order of budget."""
    groups = itertools.groupby(run["attacks"], lambda e: (e["attack"], e["settings"]))
    return [list(entries) for _, entries in groups]


def strongest(run: Run) -> list[dict[str, Any]]:
    """For each budget, the entry that leaves the lowest accuracy."""
    budgets = sorted({entry["eps"] for entry in run["attacks"]})
    at = ([entry for entry in run["attacks"] if entry["eps"] == eps] for eps in budgets)
    return [min(entries, key=lambda entry: entry["robust_accuracy"]) for entries in at]


def budget(run: Run, eps: float) -> str:
    norm = run["attacks"][0]["norm"]
    unit = run["unit"]
    if unit in ("psr", "pnr"):
        return f"a {unit.upper()} of {eps:.4g} dB"
    if norm == "l0":
        return f"{eps:g} changed value" + "s" * (eps != 1)
    return f"an {NORMS[norm]} budget of {eps:.4g}" + " standard deviations" * (unit == "scale")


def verdict(run: Run) -> str:
    """One sentence, about the smallest budget that halves the accuracy, or else the largest."""
    entries = strongest(run)
    clean = run["clean_accuracy"]
    entry = next((e for e in entries if e["robust_accuracy"] <= clean / 2), entries[-1])
    left = f"{entry['robust_accuracy']:.1%}"
    attack = f"{entry['attack']} at {budget(run, entry['eps'])}"
    if run["settings"]["target"] is not None:
        attack += f", aimed at {class_name(run, run['settings']['target'])}"
    if run["labelled"]:
        text = f"The model is right on {clean:.1%} of {run['rows']:,} rows, and on {left}"
    else:
        text = f"The model keeps its prediction on {left} of {run['rows']:,} rows"
    end = "; this may mislead, so read the warnings." if run["warnings"] else "."
    return f"{text} under {attack}{end}"


def class_name(run: Run, number: int) -> str:
    return run["classes"][number] if run["classes"] else f"class {number}"


def tables(run: Run) -> list[Table]:
    made = attacks(run), transfer(run), groups(run, "class"), groups(run, "snr")
    return [table for table in (*made, radio(run), columns(run)) if table and table.rows]


def attacks(run: Run) -> Table:
    def cells(entry: dict[str, Any]) -> list[str]:
        robust = share(entry["robust_accuracy"], entry["robust_accuracy_interval"])
        missed = entry.get("taken_for_benign", {})
        shares = [missed[key] for key in ("clean", "attacked") if missed.get("rows")]
        return [
            *(entry["attack"], entry["norm"], f"{entry['eps']:.4g}"),
            robust + " masked" * bool(entry["masked_rows"]),
            *(share(entry["success_rate"]), f"{entry['seconds']:.2f}"),
            *([" → ".join(map(share, shares))] if missed else []),
        ]

    measure = "robust accuracy" if run["labelled"] else "prediction unchanged"
    headings = ["attack", "norm", _unit(run), measure, "success", "seconds"]
    headings += ["seen as benign"] * ("taken_for_benign" in run["attacks"][0])
    caption = "Each attack at each budget, with 95% intervals"
    if run["labelled"]:
        caption += (
            f". Clean accuracy: {share(run['clean_accuracy'], run['clean_accuracy_interval'])}"
        )
    return Table("attacks", caption, headings, list(map(cells, run["attacks"])))


def transfer(run: Run) -> Table | None:
    if "transfer" not in run["attacks"][0]:
        return None
    source = run["model"]["source"] or "the model"
    targets = [source, *(each["target"] for each in run["attacks"][0]["transfer"])]
    rows = [
        [source, entry["attack"], f"{entry['eps']:.4g}"]
        + [share(each["success_rate"]) for each in (entry, *entry["transfer"])]
        for entry in run["attacks"]
    ]
    caption = "Success by source and target, among the rows that the target gets right"
    return Table("transfer", caption, ["source", "attack", _unit(run), *targets], rows)


def groups(run: Run, kind: str) -> Table:
    entries = strongest(run)
    key = f"by_{kind}"
    name = {"snr": "SNR (dB)"}.get(kind, kind)
    rows = [
        [group, f"{first['rows']:,}", share(first["clean_accuracy"])]
        + [share(entry[key][group]["robust_accuracy"]) for entry in entries]
        for group, first in entries[0].get(key, {}).items()
    ]
    headings = [name, "rows", "clean", *(f"{e['attack']} at {e['eps']:.4g}" for e in entries)]
    return Table(
        f"by-{kind}", f"Accuracy by {name}, under each budget's strongest attack", headings, rows
    )


def radio(run: Run) -> Table:
    rows = [
        [entry["attack"], f"{entry['eps']:.4g}", str(entry["radio"]["frames"])]
        + [format(entry["radio"][key] or 0, form) for key, (_, form) in _RADIO.items()]
        for entry in run["attacks"]
        if "radio" in entry
    ]
    headings = ["attack", "budget", "frames", *(name for name, _ in _RADIO.values())]
    caption = "A sample of the successes, and the share that survives a simulated channel"
    return Table("channel", caption, headings, rows)


def columns(run: Run) -> Table:
    rows = [
        [column["name"], *(f"{n or 0:.3g}" for n in (column["median"], *column["change"]))]
        for column in run["columns"] or ()
    ]
    headings = ["column", "median", *(f"{entry['eps']:.3g}" for entry in strongest(run))]
    caption = "The change that each budget allows from a column's median, in its own units"
    return Table("columns", caption, headings, rows)


def _unit(run: Run) -> str:
    return "values" if run["attacks"][0]["norm"] == "l0" else _BUDGET[run["unit"]]
