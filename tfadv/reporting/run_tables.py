"""A run's verdict and tables, which the terminal, the page and the files all show."""

import itertools
from typing import Literal

from tfadv.data.labels import distinct
from tfadv.reporting.tables import Table, share
from tfadv.result import UNITS
from tfadv.storage.schema import Entry, Group, Json, Run, Scores

NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}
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
    "psr_db": ("PSR dB", ".1f"),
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
_CHANNEL = {
    "delay": "a delay of up to {:g} samples",
    "phase": "a phase of up to {:g} radians",
    "frequency": "an offset of up to {:g} cycles a sample",
    "fading": "Rayleigh fading on {:d} paths",
    "noise": "noise at an SNR of {:g} dB",
    "band": "a band from {0[0]:.3g} to {0[1]:.3g} cycles a sample",
    "rotation": "a rotation of up to {:g}°",
    "shift": "a shift of up to {:g} pixels",
}


def by_attack(run: Run) -> list[list[Entry]]:
    """Each attack's entries, in order of budget."""
    groups = itertools.groupby(run["attacks"], lambda e: (e["attack"], e["settings"]))
    return [list(entries) for _, entries in groups]


def budget(run: Run, eps: float) -> str:
    norm = run["attacks"][0]["norm"]
    unit = run["unit"]
    if unit in ("psr", "pnr"):
        return f"a {unit.upper()} of {eps:.4g} dB"
    if unit == "amount":
        return "the allowed amounts" if eps == 1 else f"{level(run, eps)} times the allowed amounts"
    if norm == "l0":
        return f"{eps:g} changed value" + "s" * (eps != 1)
    size = f"an {NORMS[norm]} budget of {level(run, eps)}"
    return f"{size} in {UNITS[unit]}"


def level(run: Run, eps: float) -> str:
    """A budget as it was typed, and as a number where that reads otherwise."""
    typed = next((e.get("typed") for e in run["attacks"] if e["eps"] == eps), None)
    return f"{typed} = {eps:.4g}" if typed and "/" in typed else typed or f"{eps:.4g}"


def verdict(run: Run) -> str:
    """One sentence, about the smallest budget that halves the accuracy, or else the largest."""
    entries = run["worst_case"]
    clean = run["clean_accuracy"]
    entry = next((e for e in entries if e["robust_accuracy"] <= clean / 2), entries[-1])
    left = f"{entry['robust_accuracy']:.1%}"
    attack = f"{entry['attack']} at {budget(run, entry['eps'])}"
    if run["settings"]["target"] is not None:
        attack += f", aimed at {class_name(run, run['settings']['target'])}"
    if through := channel(run):
        attack += f", through a channel with {through}"
    if evades(run):
        text = f"The model detects {clean:.1%} of {run['rows']:,} malicious samples, and {left}"
    elif run["labelled"]:
        text = f"The model is right on {clean:.1%} of {run['rows']:,} samples, and on {left}"
    else:
        text = f"The model keeps its prediction on {left} of {run['rows']:,} samples"
    if (certified := entry.get("certified_accuracy")) is not None:
        attack += f"; {certified:.1%} are proved to withstand any attack within it"
    end = "; this may mislead, so read the warnings." if run["warnings"] else "."
    return f"{text} under {attack}{end}"


def evades(run: Run) -> bool:
    return run["settings"].get("goal") == "evade"


def measure(run: Run) -> str:
    """What the run's rates are."""
    if evades(run):
        return "detection rate"
    return "accuracy" if run["labelled"] else "agreement with the clean prediction"


def gate(run: Run) -> str:
    outcome = run["gate"]
    has_warnings = bool(run["warnings"])
    both = (
        ("robust", outcome["robust_accuracy"], outcome["min_robust_accuracy"]),
        (
            "certified",
            outcome.get("certified_accuracy") or 0,
            outcome.get("min_certified_accuracy"),
        ),
    )
    levels = [(kind, found, least) for kind, found, least in both if least is not None]

    def said(verb: str, which: list[tuple[str, float, float]]) -> str:
        return " and ".join(
            f"{kind} {measure(run)} {_percent(found)} {verb} the required {_percent(least)}"
            for kind, found, least in which
        )

    counts = {"untested": outcome.get("untested"), "dropped": outcome.get("dropped")}
    unproven = " and ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    end = f" It counts {unproven} samples as broken." if unproven else ""
    if missed := [level for level in levels if level[1] < level[2]]:
        return f"FAILED: {said('is below', missed)}.{end}"
    if needed := outcome.get("samples_needed"):
        highest = _percent(max(least for *_, least in levels))
        return f"FAILED: too few samples to tell; showing {highest} takes at least {needed:,}."
    if has_warnings:
        return f"FAILED: {said('meets', levels)}, but the warnings show that it may mislead."
    return f"PASSED: {said('meets', levels)}.{end}"


def _percent(rate: float) -> str:
    """With two decimals where one would round."""
    return f"{rate:.2%}".replace("0%", "%")


def class_name(run: Run, number: int | list[int]) -> str:
    if isinstance(number, list):
        return "{" + ", ".join(class_name(run, k) for k, has in enumerate(number) if has) + "}"
    return distinct(run["classes"])[number] if run["classes"] else f"class {number}"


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
            f"{entry['seconds']:.2f}",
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
    if alarms := run.get("false_positives"):
        rate = share(alarms["rate"], alarms["interval"])
        caption += f". False positives: {rate} of {alarms['rows']:,} benign samples"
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
    rows = [
        [group, f"{first['rows']:,}", share(first["clean_accuracy"])]
        + [share(grouped(scores)[group]["robust_accuracy"]) for scores in worst]
        for group, first in grouped(worst[0]).items()
    ]
    headings = [
        name,
        "samples",
        "clean",
        *(f"{s['attack']} at {level(run, s['eps'])}" for s in worst),
    ]
    return Table(f"by-{kind}", f"Accuracy by {name}, in each budget's worst case", headings, rows)


def radio(run: Run) -> Table:
    entries = [entry for entry in run["attacks"] if "radio" in entry]
    keys = [key for key in _RADIO if any(e["radio"].get(key) is not None for e in entries)]

    def cell(measures: dict[str, float | None], key: str) -> str:
        values = [measures[name] for name in (f"clean_{key}", key) if name in measures]
        return " → ".join("-" if v is None else format(v, _RADIO[key][1]) for v in values) or "-"

    rows = [
        [entry["attack"], level(run, entry["eps"]), format(entry["radio"]["frames"], ".0f")]
        + [cell(entry["radio"], key) for key in keys]
        for entry in entries
    ]
    headings = ["attack", _unit(run), "frames", *(_RADIO[key][0] for key in keys)]
    caption = "The perturbations of some frames"
    if band := run.get("band"):
        caption += f". The band is {band[0]:.3g} to {band[1]:.3g} cycles a sample"
    if "evm" in keys:
        caption += ". EVM and SER are the intended receiver's, without and with them"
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


def channel(run: Run) -> str | None:
    """The channel in words."""
    settings = run["settings"].get("channel") or {}
    said = [
        text.format(settings[name]) for name, text in _CHANNEL.items() if _is_set(settings, name)
    ]
    if settings.get("phase") is True:
        said[said.index(_CHANNEL["phase"].format(True))] = "any phase"
    return ", ".join(said) or None


def _is_set(settings: Json, name: str) -> bool:
    return settings.get(name) is not None and (name == "noise" or bool(settings[name]))


def columns(run: Run) -> Table:
    rows = [
        [column["name"], *(f"{n or 0:.3g}" for n in (column["median"], *column["change"]))]
        for column in run["columns"] or ()
    ]
    headings = ["column", "median", *(f"{entry['eps']:.3g}" for entry in run["worst_case"])]
    caption = "The change that each budget allows from a column's median, in its own units"
    return Table("columns", caption, headings, rows)


def _unit(run: Run) -> str:
    return "values" if run["attacks"][0]["norm"] == "l0" else _BUDGET[run["unit"]]
