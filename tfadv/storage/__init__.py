"""What a run keeps on disk."""

from tfadv.storage import folder

__all__ = ["folder"]
