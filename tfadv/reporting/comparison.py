"""Several runs side by side, at one budget that they share. Each is set against the first."""

from pathlib import Path

from tfadv.errors import InputError, listed
from tfadv.reporting import differences, run_tables, words
from tfadv.reporting.page import Page, Summary
from tfadv.reporting.paths import shown, without_folders
from tfadv.reporting.run import accuracy, axis_label
from tfadv.reporting.tables import Table, share
from tfadv.storage.schema import Difference, Json, Run, Scores, read_run


def page(stored: dict[Path, Json], out: Path) -> Page:
    if studies := [folder for folder, run in stored.items() if "unit" not in run]:
        raise InputError(f"Only runs of tfadv evaluate can be compared, not {listed(studies)}.")
    folders = dict(zip(shown(list(stored)), stored, strict=True))
    runs = {name: without_folders(read_run(stored[f], f)) for name, f in folders.items()}
    budgets = _shared_budgets(list(runs.values()))
    found = {eps: _differences(runs, folders, eps) for eps in budgets}
    first = next(iter(runs.values()))
    cautions = [
        *_cautions(runs),
        *(f"{n}: {w}" for n, run in runs.items() for w in run["warnings"]),
    ]
    threat: list[str] = []
    if budgets:
        wanted = words.headline(first)["eps"]
        eps = min(budgets, key=lambda eps: abs(eps - wanted))
        lead = _lead(runs, eps, found[eps])
        if not any(differences.threat_differences(first, run) for run in runs.values()):
            threat = words.attacker(first, eps)
        said = [_said(name, run, _at(run, eps)) for name, run in runs.items()]
    else:
        lead = f"The {len(runs)} runs share no budget, so their figures do not compare."
        said = [_said(name, run, None) for name, run in runs.items()]
    said += dict.fromkeys(text for run in runs.values() for text in words.about_samples(run))
    return Page(
        " and ".join(runs),
        lead,
        {
            "Accuracy against budget": _figures(runs, out),
            "Differences": [_difference_table(runs, found), _run_table(runs)],
            "Transfer": [_matrix(list(runs.values()))],
        },
        {},
        Summary(threat=threat, certainty=said, warnings=cautions),
    )


def _said(name: str, run: Run, scores: Scores | None) -> str:
    return " ".join([f"{name}: {words.verdict(run, scores)}", *words.false_alarms(run)])


def _shared_budgets(runs: list[Run]) -> list[float]:
    if len(set(map(axis_label, runs))) > 1:
        return []
    own = [scores["eps"] for scores in runs[0]["worst_case"]]
    return [eps for eps in own if all(differences.scores_at(run, eps) for run in runs)]


def _at(run: Run, eps: float) -> Scores:
    scores = differences.scores_at(run, eps)
    assert scores is not None
    return scores


def _differences(
    runs: dict[str, Run], folders: dict[str, Path], eps: float
) -> dict[str, Difference]:
    (name, first), *others = runs.items()
    before = differences.saved_verdicts(first, folders[name], eps)
    found = {}
    for name, run in others:
        is_same = differences.have_same_samples(first, run)
        if is_same and before and (after := differences.saved_verdicts(run, folders[name], eps)):
            pair = differences.shares(before), differences.shares(after)
            found[name] = differences.paired(*pair, before[0].weight)
        else:
            found[name] = differences.unpaired(_at(first, eps), _at(run, eps))
    return found


def _lead(runs: dict[str, Run], eps: float, found: dict[str, Difference]) -> str:
    name, first = next(iter(runs.items()))
    parts = [
        f"{share(each['after'])} for {other} ({words.significance(each)}: {words.points(each)})"
        for other, each in found.items()
    ]
    return (
        f"At {words.budget(first, eps)}, the {words.measure(first)} under attack is "
        f"{share(_at(first, eps)['robust_accuracy'])} for {name}, and {', and '.join(parts)}."
    )


def _cautions(runs: dict[str, Run]) -> list[str]:
    (name, first), *others = runs.items()
    said = []
    for other, run in others:
        if unlike := differences.threat_differences(first, run):
            said.append(f"The threats of {name} and {other} differ in {', '.join(unlike)}.")
        if differences.attack_names(first) != differences.attack_names(run):
            said.append(f"{name} and {other} faced different attacks.")
        if differences.false_alarms_differ(first, run):
            said.append(
                f"{name} and {other} raise false alarms at different rates, which accounts for "
                "some of the difference in detection."
            )
        if not differences.have_same_samples(first, run):
            said.append(f"{name} and {other} are on different samples, so they are not paired.")
    return said


def _figures(runs: dict[str, Run], out: Path) -> list[Path]:
    figures = []
    units = dict.fromkeys(map(axis_label, runs.values()))
    for number, unit in enumerate(units, 1):  # Budgets in different units share no axis.
        alike = {name: run for name, run in runs.items() if axis_label(run) == unit}
        curves = [(name[-30:], run["worst_case"]) for name, run in alike.items()]
        figures.append(out / (f"accuracy-{number}.png" if number > 1 else "accuracy.png"))
        title = "In each run's worst case, with 95% intervals"
        accuracy(next(iter(alike.values())), curves, figures[-1], title, clean=False)
    return figures


def _difference_table(
    runs: dict[str, Run], found: dict[float, dict[str, Difference]]
) -> Table | None:
    name, first = next(iter(runs.items()))
    rows = [
        [other, words.level(first, eps), share(each["before"]), share(each["after"])]
        + [words.points(each), "yes" if each["paired"] else "no"]
        for eps, own in found.items()
        for other, each in own.items()
    ]
    headings = ["run", "budget", "first run", "this run", "difference", "paired"]
    caption = f"The {words.measure(first)} under attack, against that of {name}"
    return Table("differences", caption, headings, rows) if rows else None


def _run_table(runs: dict[str, Run]) -> Table:
    rows = [
        [name, f"{run['rows']:,}", share(run["clean_accuracy"]) if run["labelled"] else "-"]
        + [words.budget(run, entry["eps"]).removeprefix("a ").removeprefix("an "), entry["attack"]]
        + [share(entry["robust_accuracy"], entry["robust_accuracy_interval"])]
        for name, run in runs.items()
        for entry in run["worst_case"]
    ]
    headings = ["run", "samples", "clean", "budget", "attack", "robust accuracy"]
    return Table("runs", "Each run at each budget", headings, rows)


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
