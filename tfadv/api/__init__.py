"""The Python entry points that work in memory."""

from tfadv.api import training

__all__ = ["training"]
