"""`report.html`: one page that needs no network and runs no script."""

import base64
import dataclasses
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from tfadv.reporting.glossary import meanings
from tfadv.reporting.tables import Table, write_tables

Block = Table | Path | str

_NOTEBOOK = '<div class="tfadv" style="overflow: auto">{}</div>'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Summary:
    """What a page's first screen has, under its lead sentence.

    Attributes:
        gate: The gate's outcome in words, if there was one.
        passed: Whether it passed.
        warnings: Why the result may mislead.
        threat: What the attacker may do.
        counts: Each status, with its number of samples and its meaning.
        certainty: How far the lead can be trusted.
    """

    gate: str | None = None
    passed: bool = False
    warnings: Sequence[str] = ()
    threat: Sequence[str] = ()
    counts: Sequence[tuple[str, int, str]] = ()
    certainty: Sequence[str] = ()

    def sentences(self) -> list[str]:
        counted = ", ".join(f"{count:,} {name}" for name, count, _ in self.counts)
        said = [" ".join(self.threat), counted and f"Samples: {counted}.", *self.certainty]
        return [text for text in (*said, *self.warnings, self.gate) if text]

    def html(self, lead: str, title: str, table: Table) -> str:
        top = _template("summary.html").render(lead=lead, title=title, summary=self)
        return top + _NOTEBOOK.format(_template("table.html").render(block=table))


@dataclasses.dataclass(frozen=True)
class Page:
    """A lead sentence, then sections of paragraphs, tables and figures. Empty ones are left out.

    `results` gives the last section, on how to repeat the run.
    """

    title: str
    lead: str
    sections: Mapping[str, Sequence[Block | None]]
    results: Mapping[str, object]
    summary: Summary = Summary()

    def write(self, out: Path) -> str:
        """Write the page, and its tables in other forms. Returns the text as Markdown."""
        sections = {
            k: kept for k, blocks in self.sections.items() if (kept := [*filter(None, blocks)])
        }
        keys = ("model", "data", "seed", "settings", "device", "versions")
        facts = {key: self.results[key] for key in keys if key in self.results}
        command = self.results.get("command")
        html = _template("page.html").render(
            lead=self.lead,
            title=self.title,
            summary=self.summary,
            sections=sections,
            command=shlex.join(command) if isinstance(command, list) else "",
            facts={key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()},
        )
        (out / "report.html").write_text(html, encoding="utf-8", errors="replace")
        blocks = [b for each in sections.values() for b in each if not isinstance(b, Path)]
        return write_tables(out, [self.lead, *self.summary.sentences(), *blocks])


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfadv.reporting", ""), autoescape=True, trim_blocks=True
    )
    environment.tests["path"] = lambda block: isinstance(block, Path)
    environment.filters["embedded"] = _embedded
    environment.filters["meanings"] = meanings
    return environment.get_template(name)


def _embedded(path: Path) -> str:
    """A figure has an SVG where its text needs the reader's own fonts."""
    kind, file = ("svg+xml", svg) if (svg := path.with_suffix(".svg")).exists() else ("png", path)
    return f"data:image/{kind};base64,{base64.b64encode(file.read_bytes()).decode()}"
