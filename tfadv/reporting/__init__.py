"""Tables, figures and pages, made from saved results alone."""

from collections.abc import Mapping
from pathlib import Path

from tfadv.errors import InputError
from tfadv.reporting import run
from tfadv.reporting.page import Page
from tfadv.reporting.paths import without_folders
from tfadv.reporting.studies import deception, gc_bim, pe_rtom
from tfadv.reporting.tables import markdown
from tfadv.storage.schema import plain

__all__ = ["markdown", "redraw"]

# Each kind of folder, by a key that only its results have.
_KINDS = {"unit": run, "models": gc_bim, "methods": pe_rtom, "fgsm_by_budget": deception}


def redraw(results: Mapping[str, object], folder: Path, out: Path | None = None) -> str:
    """Write the page, tables and figures of the run or study in `folder`. Returns the Markdown."""
    return page_of(results, folder, out or folder).write(out or folder)


def page_of(results: Mapping[str, object], folder: Path, out: Path) -> Page:
    """Its figures are drawn in `out`."""
    kind = next((module for key, module in _KINDS.items() if key in results), None)
    if kind is None:
        raise InputError(f"{folder} holds no run or study to draw.")
    return kind.page(without_folders(plain(results)), folder, out)
