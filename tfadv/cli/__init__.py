"""The `tfadv` command."""

from tfadv.cli.commands import main, script

__all__ = ["main", "script"]
