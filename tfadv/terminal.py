"""Show a run's progress and results in the terminal."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

_BUDGET = {"data": "eps", "scale": "eps (sd)", "psr": "PSR dB", "pnr": "PNR dB"}
_COLUMNS_SHOWN = 30
_RADIO = {
    "psr_db": ("PSR dB", ".1f"),
    "changed_share": ("changed", ".1%"),
    "ssim": ("SSIM", ".3f"),
    "survives_noise": ("noise", ".0%"),
    "survives_phase": ("phase", ".0%"),
    "survives_unsynchronised": ("unsynchronised", ".0%"),
}


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; in a log, a line for each quarter of the work."""
    console = Console(stderr=True)
    if console.is_terminal:
        with Progress(console=console, transient=True) as bar:
            task = bar.add_task("Attacking", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    shown = {0}

    def report(done: int, total: int) -> None:
        if (quarter := 4 * done // total) not in shown:
            shown.add(quarter)
            console.print(f"Attacking: {done / total:.0%}")

    yield report


def show(results: dict[str, Any], folder: object) -> None:
    console = Console(markup=False, highlight=False, emoji=False)

    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, soft_wrap=True)

    say(f"{results['rows']:,} rows of {results['data']['source']}")
    for note in results["notes"]:
        say(note)
    if results["columns"]:
        say("\nThe change that each budget allows from a column's median, in its own units:")
        console.print(_columns(results))
    if any("radio" in entry for entry in results["attacks"]):
        say("\nA sample of the successes, and the share that survives a simulated channel:")
        console.print(_radio(results))
    if results["labelled"]:
        clean = _share(results["clean_accuracy"], results["clean_accuracy_interval"])
        say(f"\nClean accuracy, with its 95% interval: {clean}", "bold")
    console.print(_attacks(results))
    for warning in results["warnings"]:
        say(f"Warning: {warning}", "bold yellow")
    say(f"The examples, figures and results by class are in {folder}")


def _share(value: float, interval: Sequence[float]) -> str:
    return f"{value:.1%} ({100 * interval[0]:.1f}–{100 * interval[1]:.1f})"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, heading in enumerate(headings):
        table.add_column(heading, justify="right" if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _attacks(results: dict[str, Any]) -> Table:
    def cells(entry: dict[str, Any]) -> list[str]:
        robust = _share(entry["robust_accuracy"], entry["robust_accuracy_interval"])
        success, missed = entry["success_rate"], entry.get("taken_for_benign", {})
        shares = [missed[key] for key in ("clean", "attacked") if missed.get("rows")]
        return [
            *(entry["attack"], entry["norm"], f"{entry['eps']:.4g}"),
            robust + " masked" * bool(entry["masked_rows"]),
            "-" if success is None else f"{success:.1%}",
            f"{entry['seconds']:.2f}",
            *([" → ".join(f"{share:.1%}" for share in shares)] if missed else []),
        ]

    measure = "robust accuracy" if results["labelled"] else "prediction unchanged"
    headings = ["attack", "norm", _BUDGET[results["unit"]], measure, "success", "seconds"]
    headings += ["seen as benign"] * ("taken_for_benign" in results["attacks"][0])
    return _table(headings, list(map(cells, results["attacks"])))


def _columns(results: dict[str, Any]) -> Table:
    columns = results["columns"]
    budgets = [f"{e['eps']:.3g}" for e in results["attacks"][: len(columns[0]["change"])]]
    rows = [
        [column["name"], *(f"{n or 0:.3g}" for n in (column["median"], *column["change"]))]
        for column in columns[:_COLUMNS_SHOWN]
    ]
    if len(columns) > _COLUMNS_SHOWN:
        rows.append([f"{len(columns) - _COLUMNS_SHOWN} more in results.json"])
    return _table(["column", "median", *budgets], rows)


def _radio(results: dict[str, Any]) -> Table:
    rows = [
        [
            *(entry["attack"], f"{entry['eps']:.4g}", str(entry["radio"]["frames"])),
            *(format(entry["radio"][key] or 0, form) for key, (_, form) in _RADIO.items()),
        ]
        for entry in results["attacks"]
        if "radio" in entry
    ]
    return _table(["attack", "budget", "frames", *(name for name, _ in _RADIO.values())], rows)
