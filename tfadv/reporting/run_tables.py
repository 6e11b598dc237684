"""A run's tables, which the terminal, the page and the files all show."""

import itertools
from typing import Literal

from tfadv.reporting.tables import Table, share
from tfadv.reporting.words import budget, evades, headline, level, measure
from tfadv.storage.schema import Entry, Group, Run, Scores

_BUDGET = {
    "data": "eps",
    "pixel": "eps (pixels)",
    "scale": "eps (sd)",
    "model": "eps (scaled)",
    "given": "eps (scales)",
    "amount": "× amounts",
    "psr": "PSR dB",
    "pnr": "PNR dB",
}
_RADIO = {
    "psr_db": ("median PSR", ".1f"),
    "changed_share": ("changed", ".1%"),
    "ssim": ("SSIM", ".3f"),
    "out_of_band": ("out of band", ".1%"),
    "evm": ("EVM", ".1%"),
    "ser": ("SER", ".1%"),
    # Run folders of 0.3.0 hold these.
    "survives_noise": ("survives noise", ".0%"),
    "survives_phase": ("survives phase", ".0%"),
    "survives_unsynchronised": ("survives unsynchronised", ".0%"),
}


def by_attack(run: Run) -> list[list[Entry]]:
    """Each attack's entries, in order of budget."""
    groups = itertools.groupby(run["attacks"], lambda e: (e["attack"], e["settings"]))
    return [list(entries) for _, entries in groups]


def tables(run: Run) -> list[Table]:
    made = attacks(run), transfer(run), groups(run, "class"), groups(run, "snr")
    return [
        table
        for table in (*made, radio(run), distortions(run), weak_features(run), columns(run))
        if table and table.rows
    ]


def attacks(run: Run) -> Table:
    has_proofs = any(entry.get("certified_accuracy") is not None for entry in run["attacks"])

    def cells(entry: Entry) -> list[str]:
        robust = share(entry["robust_accuracy"], entry["robust_accuracy_interval"])
        row = [
            entry["attack"],
            entry["norm"],
            level(run, entry["eps"]),
            f"{robust}, {entry['masked_rows']:,} untested" if entry["masked_rows"] else robust,
            share(entry["success_rate"]),
            _seconds(entry["seconds"]),
        ]
        if has_proofs:
            row.insert(4, share(entry.get("certified_accuracy")))
        if missed := entry.get("taken_for_benign"):
            row.append(f"{share(missed['clean'])} → {share(missed['attacked'])}")
        return row

    name = "robust accuracy" if run["labelled"] else "prediction unchanged"
    headings = [
        "attack",
        "norm",
        _unit(run),
        measure(run) if evades(run) else name,
        *["proved"] * has_proofs,
        "success",
        "seconds",
    ]
    headings += ["seen as benign"] * ("taken_for_benign" in run["attacks"][0])
    caption = "Each attack at each budget, with 95% intervals"
    if run["labelled"]:
        clean = share(run["clean_accuracy"], run["clean_accuracy_interval"])
        caption += f". Clean {measure(run)}: {clean}"
    if (draws := run.get("channel")) and run["labelled"]:
        without = share(draws["accuracy_without"])
        caption += f", through the channel with no attack; {without} without the channel"
    if draws:
        caption += f". Each sample counts by its share of {draws['draws']} fresh draws"
    return Table("attacks", caption, headings, list(map(cells, run["attacks"])))


def transfer(run: Run) -> Table | None:
    if "transfer" not in run["attacks"][0]:
        return None
    source = run["model"]["source"] or "the model"
    targets = [source, *(each["target"] for each in run["attacks"][0]["transfer"])]
    rows = [
        [source, entry["attack"], level(run, entry["eps"])]
        + [share(entry["success_rate"])]
        + [share(each["success_rate"]) for each in entry["transfer"]]
        for entry in run["attacks"]
    ]
    caption = "Success by source and target, among the samples that the target gets right"
    return Table("transfer", caption, ["source", "attack", _unit(run), *targets], rows)


def groups(run: Run, kind: Literal["class", "snr"]) -> Table:
    def grouped(scores: Scores) -> dict[str, Group]:
        return scores["by_class"] if kind == "class" else scores.get("by_snr", {})

    worst = run["worst_case"]
    name = "class" if kind == "class" else "SNR (dB)"
    own = grouped(headline(run))
    order = sorted(own, key=lambda group: own[group]["robust_accuracy"]) if kind == "class" else own
    rows = [
        [group, f"{own[group]['rows']:,}", share(own[group]["clean_accuracy"])]
        + [share(grouped(scores)[group]["robust_accuracy"]) for scores in worst]
        for group in order
    ]
    headings = [
        name,
        "samples",
        "clean",
        *(f"at {level(run, scores['eps'])}" for scores in worst),
    ]
    caption = f"The {measure(run)} by {name}, with no attack and in each budget's worst case"
    return Table(f"by-{kind}", caption + ", weakest first" * (kind == "class"), headings, rows)


def radio(run: Run) -> Table:
    entries = [entry for entry in run["attacks"] if "radio" in entry]
    keys = [key for key in _RADIO if any(e["radio"].get(key) is not None for e in entries)]

    def cell(measures: dict[str, float | None], key: str) -> str:
        values = [measures[name] for name in (f"clean_{key}", key) if name in measures]
        return "→".join("-" if v is None else format(v, _RADIO[key][1]) for v in values) or "-"

    rows = [
        [entry["attack"], level(run, entry["eps"]), format(entry["radio"]["frames"], ".0f")]
        + [cell(entry["radio"], key) for key in keys]
        for entry in entries
    ]
    headings = ["attack", _unit(run), "frames", *(_RADIO[key][0] for key in keys)]
    caption = "The perturbations of some frames"
    if band := run.get("band"):
        caption += f". The band is {band[0]:.3g} to {band[1]:.3g} cycles a sample"
    return Table("radio", caption, headings, rows)


def distortions(run: Run) -> Table:
    rows = [
        [each["name"], share(each["accuracy"], each["accuracy_interval"])]
        for each in run.get("distortions", ())
    ]
    caption = "Accuracy on distorted images, with no perturbation"
    return Table("distortions", caption, ["distortion", "accuracy"], rows)


def weak_features(run: Run) -> Table | None:
    if not (weak := run.get("weak_features")):
        return None
    allowed = run["settings"].get("allow") or {}
    rows = [
        [
            " + ".join(each["columns"]),
            allowed.get(each["columns"][0], "the budget") if len(each["columns"]) == 1 else "",
            share(each["robust_accuracy"], each["robust_accuracy_interval"]),
        ]
        for each in (*weak["together"][::-1], *weak["alone"])
    ]
    caption = (
        f"Weak features: the {measure(run)} when only these columns change, at "
        f"{budget(run, weak['eps'])}. With no attack it is {share(weak['clean_accuracy'])}, on "
        f"these {weak['rows']:,} samples"
    )
    return Table("weak-features", caption, ["columns", "change", measure(run)], rows)


def columns(run: Run) -> Table:
    rows = [
        [column["name"], *(f"{n or 0:.3g}" for n in (column["median"], *column["change"]))]
        for column in run["columns"] or ()
    ]
    headings = ["column", "median", *(level(run, entry["eps"]) for entry in run["worst_case"])]
    caption = "The change that each budget allows from a column's median, in its own units"
    return Table("columns", caption, headings, rows)


def _seconds(seconds: float) -> str:
    return "" if not seconds else f"{seconds:.2g}" if seconds < 10 else f"{seconds:,.0f}"


def _unit(run: Run) -> str:
    return "values" if run["attacks"][0]["norm"] == "l0" else _BUDGET[run["unit"]]
