"""Where hardening writes, and what it must not replace."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfadv.classifier.classifier import Classifier
from tfadv.errors import InputError, explained
from tfadv.hardening.options import HardenOptions
from tfadv.storage import folder


@dataclasses.dataclass(frozen=True)
class Destination:
    """The new model's file, and the folder of its report."""

    model: Path
    report: Path
    overwrite: bool

    @classmethod
    def of(cls, options: HardenOptions, original: Classifier) -> Destination:
        out = options.out
        if out is None or out.suffix != ".keras" or out.is_dir():
            raise InputError(f"Expected --out as a new file that ends in .keras, received {out}.")
        source = Path(original.source or "")
        if out.exists() and source.exists() and out.samefile(source):
            raise InputError(f"{out} is the original, which is never replaced; choose a new name.")
        report = Path(options.report or out.with_name(f"{out.stem}-report"))
        return cls(out, report, options.overwrite)

    @property
    def runs(self) -> tuple[Path, Path]:
        return self.report / "before", self.report / "after"

    @property
    def comparison(self) -> Path:
        return self.report / "comparison"

    def check_free(self) -> None:
        if self.model.exists() and not self.overwrite:
            raise InputError(f"{self.model} exists; choose a new name or --overwrite.")
        if self.report.exists() and not self.report.is_dir():
            raise InputError(f"{self.report} is a file; choose a new folder as --report.")
        for run in self.runs:
            folder.check_free(run, self.overwrite, "run")
        folder.check_free(self.comparison, self.overwrite, "report")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep a second process from training into the same file."""
        path = self.model.with_name(f".{self.model.name}.lock")
        lock = filelock.FileLock(path, blocking=False)
        with explained(f"Cannot write {self.model}"):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise folder.InUse(f"Another tfadv is writing {self.model}.") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink()
            lock.release()
