"""`tfadv.report`: redraw saved runs, with no model and without TensorFlow."""

from pathlib import Path

from tfadv.errors import InputError
from tfadv.reporting import comparison, redraw
from tfadv.storage import folder


def report(*runs: str | Path, out: str | Path | None = None, overwrite: bool = False) -> Path:
    """Redraw one run or study, or compare several runs. Returns the path of the page.

    Args:
        runs: Run folders.
        out: A new folder to draw in. A single run is redrawn in its own by default.
        overwrite: Replace the earlier report that is in `out`.
    """
    results = {str(run): folder.read_results(Path(run)) for run in runs}
    if not results or (len(results) > 1 and out is None):
        raise InputError("Expected one run folder, or several and `out` for their comparison.")
    target = Path(out or runs[0])
    if out is not None and any(target.resolve() == Path(run).resolve() for run in runs):
        raise InputError(f"{out} is one of the runs; choose another folder for the report.")
    place = folder.amended(target) if out is None else folder.staged(target, overwrite, "report")
    with place as drawing:
        if len(results) > 1:
            comparison.page(results, drawing).write(drawing)
        else:
            redraw(results[str(runs[0])], Path(runs[0]), drawing)
        if out is not None:
            folder.write_results(drawing, {"runs": list(results)})
    return target / "report.html"
