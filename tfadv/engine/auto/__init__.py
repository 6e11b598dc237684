"""`Auto`: which searches each sample gets. Every decision is about one sample alone."""

from tfadv.engine.auto.nearest import nearest_examples

__all__ = ["nearest_examples"]
