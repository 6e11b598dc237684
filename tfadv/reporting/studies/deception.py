"""The tables and figures of the deception-traffic study."""

from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from tfadv.reporting.page import Block, Page
from tfadv.reporting.sheets import sheet
from tfadv.reporting.style import COLOURS, drawn, percent
from tfadv.reporting.tables import Table, share
from tfadv.storage.schema import Evasion, Json, Rate, checked


class Attacked(TypedDict):
    """One attack on the test rows."""

    gfr: float
    balanced_accuracy: float
    success_rate: Rate
    median_l2: float | None
    dfsct: float
    confusion: list[list[int]]
    taken_for_benign: Evasion | None


class FutureWork(TypedDict):
    rows: int
    budgets: list[float]
    deep_accuracy: float
    success: dict[str, list[Rate]]
    impossible: dict[str, list[Rate]]
    rules: str | None


class Study(TypedDict):
    data: str
    scaling: str
    eps: float
    rows: int
    training_accuracy: float
    test_accuracy: float
    balanced_accuracy: float
    classes: list[str]
    class_rows: list[int]
    largest: list[int]
    attacks: dict[str, Attacked]
    fgsm_by_budget: dict[str, Rate]
    future: NotRequired[FutureWork]
    sheets: NotRequired[dict[str, list[list[tuple[str, list[list[float]]]]]]]
    notes: NotRequired[list[str]]


def page(stored: Json, source: Path, out: Path) -> Page:
    study = checked(stored, Study, source)
    _rates(study, out)
    sheets = {
        out / Path(f"{name}.png").name: rows for name, rows in study.get("sheets", {}).items()
    }
    for path, rows in sheets.items():
        sheet(
            path,
            [[(title, np.array(image)) for title, image in row] for row in rows],
        )
    lead = (
        f"LeNet-5 on {study['data']}, with {study['scaling']} scaling: training accuracy "
        f"{study['training_accuracy']:.2%}, test accuracy {study['test_accuracy']:.2%} (balanced "
        f"{study['balanced_accuracy']:.2%}) on {study['rows']:,} rows."
    )
    benign = [
        f"{name}: {missed['attacked']:.1%} of the {missed['rows']:,} other rows are taken for "
        f"benign; {missed['clean']:.1%} were before."
        for name, attack in study["attacks"].items()
        if (missed := attack["taken_for_benign"]) and missed["rows"]
    ]
    sections: dict[str, Sequence[Block | None]] = {
        "Attacks": [*_tables(study), *benign, out / "rates.png", out / "destinations.png"],
        "Beyond the paper": _future_work(study["future"]) if "future" in study else [],
        "Flows as images": list(sheets),
        "Notes": study.get("notes", ()),
    }
    return Page("Deception traffic", lead, sections, stored)


def _tables(study: Study) -> list[Table]:
    attacks = study["attacks"]
    names = study["classes"]
    counts = study["class_rows"]

    def went_to(attack: Attacked, label: int) -> str:
        shares = np.array(attack["confusion"][label]) / counts[label]
        order = [k for k in np.argsort(-shares, kind="stable") if k != label and shares[k]]
        return ", ".join(f"{names[k]} {shares[k]:.0%}" for k in order[:3])

    rates = [
        [name, share(a["gfr"]), share(a["balanced_accuracy"]), share(a["success_rate"])]
        + [f"{a['median_l2'] or 0:.3g}", f"{a['dfsct']:.2f}"]
        for name, a in attacks.items()
    ]
    by_class = [
        [names[k], counts[k], name, share(1 - a["confusion"][k][k] / counts[k]), went_to(a, k)]
        for k in study["largest"]
        for name, a in attacks.items()
    ]
    curve = study["fgsm_by_budget"]
    return [
        Table(
            "attacks",
            f"FGSM's budget is {study['eps']:g}. DFSCT includes compiling the attack",
            ["Attack", "GFR", "Balanced accuracy", "Correct rows fooled", "Median L2", "DFSCT (s)"],
            rates,
        ),
        Table(
            "by-class",
            "The largest classes",
            ["Class", "Rows", "Attack", "SCFR", "Went to"],
            by_class,
        ),
        Table(
            "fgsm", "FGSM by budget", ["Budget", *curve], [["Fooled", *map(share, curve.values())]]
        ),
    ]


def _future_work(future: FutureWork) -> list[Table | None]:
    budgets = [f"{eps:g}" for eps in future["budgets"]]
    rows = [[name, *map(share, rates)] for name, rates in future["success"].items()]
    impossible = [[name, *map(share, rates)] for name, rates in future["impossible"].items()]
    caption = (
        f"Correct rows fooled, by L∞ budget in scaled units, on {future['rows']:,} rows. The "
        f"deeper model's test accuracy is {future['deep_accuracy']:.1%}"
    )
    return [
        Table("future-work", caption, ["", *budgets], rows),
        Table(
            "impossible",
            f"Successes found without rules that break the rules of {future['rules']}",
            ["Attack", "Impossible flows", "Even with fractions allowed"],
            impossible,
        )
        if impossible
        else None,
    ]


def _rates(study: Study, out: Path) -> None:
    attacks = study["attacks"]
    largest = study["largest"]
    names = study["classes"]
    with drawn(out / "rates.png", 1, 2, (9, 3.2)) as ((bars, curve),):
        heights = {
            "training\naccuracy": study["training_accuracy"],
            "test\naccuracy": study["test_accuracy"],
        }
        heights |= {f"GFR\n{name}": attack["gfr"] for name, attack in attacks.items()}
        colours = [COLOURS[i > 1] for i in range(len(heights))]
        bars.bar_label(bars.bar(list(heights), heights.values(), color=colours), fmt="{:.1%}")
        budgets = list(map(float, study["fgsm_by_budget"]))
        curve.semilogx(budgets, list(study["fgsm_by_budget"].values()), marker="o")
        curve.set_xticks(budgets, map("{:g}".format, budgets))
        curve.set(xlabel="FGSM's budget, in scaled units", ylabel="correct rows fooled")
        for axes in (bars, curve):
            axes.set_ylim(0, 1.08)
            percent(axes.yaxis)
    with drawn(out / "destinations.png", 1, 3, (12, 3.4), sharey=True) as (panels,):
        for axes, (name, attack) in zip(panels, attacks.items(), strict=True):
            rows = np.array(attack["confusion"])[largest]
            shares = rows / rows.sum(axis=1, keepdims=True)
            image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
            axes.set_xticks(range(len(names)), names, rotation=60, ha="right")
            axes.set_yticks(range(len(largest)), [names[k] for k in largest])
            axes.set_title(name)
        axes.figure.colorbar(image, label="share of the class's flows")
