"""The `tfadv` command."""

from tfadv.cli.commands import app
from tfadv.cli.harden import harden
from tfadv.cli.running import run_app, script

__all__ = ["main", "script"]

app.command(harden)


def main(arguments: list[str] | None = None) -> int:
    """Run `tfadv ...`, and return its exit code."""
    return run_app(app, arguments)
