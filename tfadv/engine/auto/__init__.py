"""`Auto`: which searches each sample gets. Every decision is about one sample alone."""

from tfadv.engine.auto.nearest import nearest_examples
from tfadv.engine.auto.over_channel import over_the_channel

__all__ = ["nearest_examples", "over_the_channel"]
