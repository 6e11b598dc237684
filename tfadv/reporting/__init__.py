"""Tables, figures and pages, made from saved results alone."""

from pathlib import Path
from typing import Any

from tfadv.reporting import run
from tfadv.reporting.sheets import sheet
from tfadv.reporting.studies import deception, gc_bim, pe_rtom
from tfadv.reporting.style import COLOURS, drawn, percent
from tfadv.reporting.tables import markdown

__all__ = ["COLOURS", "drawn", "markdown", "percent", "redraw", "sheet"]

# Each kind of folder, by a key that only its results have.
_KINDS = {"unit": run, "models": gc_bim, "methods": pe_rtom, "fgsm_by_budget": deception}


def redraw(results: dict[str, Any], folder: Path, out: Path | None = None) -> str:
    """Write the page, tables and figures of the run or study in `folder`. Returns the Markdown."""
    (kind,) = (module for key, module in _KINDS.items() if key in results)
    return kind.page(results, folder, out or folder).write(out or folder)
