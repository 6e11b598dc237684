"""What a run keeps on disk: its folder, its results and its finished shards."""

from tfadv.storage.folder import staged, write_results
from tfadv.storage.schema import plain

__all__ = ["plain", "staged", "write_results"]
