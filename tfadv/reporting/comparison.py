"""Several runs side by side."""

from pathlib import Path

from tfadv.errors import InputError, listed
from tfadv.reporting import run_tables
from tfadv.reporting.page import Page
from tfadv.reporting.run import accuracy, axis_label
from tfadv.reporting.tables import Table, share
from tfadv.storage.schema import Json, Run, read_run


def page(stored: dict[str, Json], out: Path) -> Page:
    if studies := [name for name, run in stored.items() if "unit" not in run]:
        raise InputError(f"Only runs of tfadv evaluate can be compared, not {listed(studies)}.")
    runs = {name: read_run(run, name) for name, run in stored.items()}
    figures = []
    units = dict.fromkeys(map(axis_label, runs.values()))
    for number, unit in enumerate(units, 1):  # Budgets in different units share no axis.
        alike = {name: run for name, run in runs.items() if axis_label(run) == unit}
        curves = [(name[-30:], run["worst_case"]) for name, run in alike.items()]
        figures.append(out / (f"accuracy-{number}.png" if number > 1 else "accuracy.png"))
        title = "In each run's worst case, with 95% intervals"
        accuracy(next(iter(alike.values())), curves, figures[-1], title, clean=False)
    rows = [
        [name, f"{run['rows']:,}", share(run["clean_accuracy"]) if run["labelled"] else "-"]
        + [run_tables.budget(run, entry["eps"]).split(" ", 1)[-1], entry["attack"]]
        + [share(entry["robust_accuracy"], entry["robust_accuracy_interval"])]
        for name, run in runs.items()
        for entry in run["worst_case"]
    ]
    headings = ["run", "samples", "clean", "budget", "attack", "robust accuracy"]
    same = len({run["data"]["sha256"] for run in runs.values()}) == 1
    return Page(
        ", ".join(runs),
        f"{len(runs)} runs, on {'the same' if same else 'different'} samples.",
        {
            "Verdicts": [f"{name}: {run_tables.verdict(run)}" for name, run in runs.items()],
            "Accuracy against budget": [
                *figures,
                Table("runs", "Each run at each budget", headings, rows),
            ],
            "Transfer": [_matrix(list(runs.values()))],
            "Warnings": [f"{name}: {w}" for name, run in runs.items() for w in run["warnings"]],
        },
        {},
    )


def _matrix(runs: list[Run]) -> Table | None:
    """The runs' sources against all of their targets."""
    if not (tables := list(filter(None, map(run_tables.transfer, runs)))):
        return None
    targets = dict.fromkeys(target for table in tables for target in table.headings[3:])
    rows = [
        [
            *row[:3],
            *(dict(zip(table.headings[3:], row[3:], strict=True)).get(t, "-") for t in targets),
        ]
        for table in tables
        for row in table.rows
    ]
    return Table("transfer", tables[0].caption, ["source", "attack", "budget", *targets], rows)
