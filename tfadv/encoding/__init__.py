"""How a user's rows become tensors, and come back."""

from tfadv.encoding.arrays import ArrayEncoding
from tfadv.encoding.base import Encoding
from tfadv.encoding.table import TableEncoding

__all__ = ["ArrayEncoding", "Encoding", "TableEncoding"]
