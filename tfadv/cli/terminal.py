"""Show a run's progress and results in the terminal."""

import contextlib
import dataclasses
import datetime
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from rich import box
from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from tfadv.reporting import run, run_tables, words
from tfadv.reporting.page import Summary
from tfadv.storage.schema import Run

_TABLES = ("radio", "distortions", "weak-features", "transfer", "attacks")
_FEATURES_SHOWN = 7


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar with the time left on a terminal; in a log, a line for each quarter of the work."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = *Progress.get_default_columns(), TextColumn("left, after"), TimeElapsedColumn()
        # A shard may take minutes, and rich forgets a speed after 30 seconds by default.
        with Progress(*columns, console=console, transient=True, speed_estimate_period=1e9) as bar:
            task = bar.add_task("Attacking", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    began = time.monotonic()
    shown = {0}

    def report(done: int, total: int) -> None:
        if (quarter := 4 * done // total) not in shown and done < total:
            shown.add(quarter)
            left = datetime.timedelta(
                seconds=round((time.monotonic() - began) * (total / done - 1))
            )
            console.print(f"Attacking: {done / total:.0%}, about {left} left", highlight=False)

    yield report


def show(results: Run, folder: object) -> None:
    """What was decided, then the tables, and last the verdict."""
    _say(f"{results['rows']:,} samples of {results['data']['source']}")
    _say(f"Kind: {results['kind']} (see --kind). Device: {results['device']}.")
    for note in (*results["notes"], *results["fallbacks"]):
        _say(note)
    tables = {table.name: table for table in run_tables.tables(results)}
    for table in filter(None, map(tables.get, _TABLES)):
        _say(f"\n{table.caption}:")
        more = len(table.rows) - _FEATURES_SHOWN if table.name == "weak-features" else 0
        rows = table.rows if more <= 0 else [*table.rows[:-more], [f"{more} more in the report"]]
        _console().print(_table(table.headings, rows))
    _say("")
    show_summary(words.verdict(results), run.summary(results))
    _say(f"The report, figures and examples are in {folder}")


def show_summary(lead: str, summary: Summary) -> None:
    plain = dataclasses.replace(summary, warnings=(), gate=None)
    for sentence in plain.sentences():
        _say(sentence)
    _say("\n" * bool(plain.sentences()) + lead, "bold")
    for warning in summary.warnings:
        _say(f"Warning: {warning}", "bold yellow")
    if summary.gate:
        _say(summary.gate, "bold")


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _say(text: str, style: str = "") -> None:
    _console().print(text, style=style, soft_wrap=True)


def _table(headings: Sequence[object], rows: Sequence[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, heading in enumerate(headings):
        cells = " ".join(str(row[i]) for row in rows if i < len(row))
        longest = max(map(len, cells.split()), default=0) if i else None  # No number is split.
        side: Literal["left", "right"] = "right" if i else "left"
        table.add_column(str(heading), justify=side, overflow="fold", min_width=longest)
    for row in rows:
        table.add_row(*map(str, row))
    return table
