"""Rules that every row of a table must keep to."""

from tfadv.rules.book import Rulebook
from tfadv.rules.rules import Rules

__all__ = ["Rulebook", "Rules"]
