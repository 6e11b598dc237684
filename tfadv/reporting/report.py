"""`tfadv.report`: redraw saved runs, with no model and without TensorFlow."""

import os
from pathlib import Path

from tfadv.errors import InputError
from tfadv.reporting import comparison, page_of
from tfadv.reporting.page import Page
from tfadv.storage import folder, ownership


def report(*runs: str | Path, out: str | Path | None = None, overwrite: bool = False) -> Path:
    """Redraw one run or study, or compare several runs. Returns the path of the page.

    Args:
        runs: Run folders.
        out: A new folder to draw in. A single run is redrawn in its own by default.
        overwrite: Replace the earlier report that is in `out`.
    """
    return drawn(*runs, out=out, overwrite=overwrite)[0]


def drawn(
    *runs: str | Path, out: str | Path | None = None, overwrite: bool = False
) -> tuple[Path, Page]:
    """`report`, which also returns what the page says."""
    folders = list(dict.fromkeys(map(Path, runs)))
    if not folders or (len(folders) > 1 and out is None):
        raise InputError("Expected one run folder, or several and `out` for their comparison.")
    target = Path(out or folders[0])
    if out is not None and any(target.resolve() == each.resolve() for each in folders):
        raise InputError(f"{out} is one of the runs; choose another folder for the report.")
    results = {own: folder.read_results(own) for each in folders for own in _runs_in(each)}
    place = folder.amended(target) if out is None else folder.staged(target, overwrite, "report")
    with place as drawing:
        (first, stored), *others = results.items()
        page = comparison.page(results, drawing) if others else page_of(stored, first, drawing)
        page.write(drawing)
        if out is not None:
            paths = [Path(os.path.relpath(each, target)).as_posix() for each in results]
            folder.write_results(drawing, {"runs": paths})
    return target / "report.html", page


def _runs_in(path: Path) -> list[Path]:
    """A report's folder stands for its runs. Before 0.4.0 it named them as they were given."""
    if ownership.content_of(path) != "report":
        return [path]
    given = folder.read_results(path)["runs"]
    near = [Path(os.path.normpath(path / run)) for run in given]
    return near if all(map(Path.is_dir, near)) else list(map(Path, given))
