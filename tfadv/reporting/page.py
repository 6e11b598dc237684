"""`report.html`: one page that needs no network and runs no script."""

import base64
import dataclasses
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from tfadv.reporting.tables import Table, write_tables

Block = Table | Path | str


@dataclasses.dataclass(frozen=True)
class Page:
    """A lead sentence, then sections of paragraphs, tables and figures. Empty ones are left out.

    `results` gives the last section, on how to repeat the run.
    """

    title: str
    lead: str
    sections: Mapping[str, Sequence[Block | None]]
    results: Mapping[str, object]

    def write(self, out: Path) -> str:
        """Write the page, and its tables in other forms. Returns the text as Markdown."""
        sections = {
            k: kept for k, blocks in self.sections.items() if (kept := [*filter(None, blocks)])
        }
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("tfadv.reporting", ""), autoescape=True, trim_blocks=True
        )
        environment.tests["path"] = lambda block: isinstance(block, Path)
        environment.filters["embedded"] = lambda path: base64.b64encode(path.read_bytes()).decode()
        keys = ("model", "data", "seed", "settings", "device", "versions")
        facts = {key: self.results[key] for key in keys if key in self.results}
        command = self.results.get("command")
        html = environment.get_template("page.html").render(
            page=self,
            sections=sections,
            command=shlex.join(command) if isinstance(command, list) else "",
            facts={key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()},
        )
        (out / "report.html").write_text(html, encoding="utf-8", errors="replace")
        blocks = [b for each in sections.values() for b in each if not isinstance(b, Path)]
        return write_tables(out, [self.lead, *blocks])
