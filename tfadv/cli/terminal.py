"""Show a run's progress and results in the terminal."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from tfadv.reporting import run_tables
from tfadv.storage.schema import Run

_COLUMNS_SHOWN = 30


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


def show(results: Run, folder: object) -> None:
    console = Console(markup=False, highlight=False, emoji=False)

    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, soft_wrap=True)

    say(f"{results['rows']:,} samples of {results['data']['source']}")
    say(f"Kind: {results['kind']} (see --kind). Device: {results['device']}.")
    for note in (*results["notes"], *results["fallbacks"]):
        say(note)
    tables = {table.name: table for table in run_tables.tables(results)}
    for table in filter(
        None,
        map(
            tables.get, ("columns", "radio", "distortions", "weak-features", "transfer", "attacks")
        ),
    ):
        say(f"\n{table.caption}:")
        more = len(table.rows) - _COLUMNS_SHOWN if table.name == "columns" else 0
        rows = table.rows if more <= 0 else [*table.rows[:-more], [f"{more} more in the report"]]
        console.print(_table(table.headings, rows))
    say(f"\n{run_tables.verdict(results)}", "bold")
    for warning in results["warnings"]:
        say(f"Warning: {warning}", "bold yellow")
    if "gate" in results:
        say(run_tables.gate(results), "bold")
    say(f"The report, figures and examples are in {folder}")


def _table(headings: Sequence[object], rows: Sequence[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, heading in enumerate(headings):
        table.add_column(str(heading), justify="right" if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    return table
