"""The columns that an attacker controls, by their numbers."""

from collections.abc import Sequence

import numpy as np

from tfadv.data.labels import positions
from tfadv.rules.amounts import Amount
from tfadv.utils.arrays import ArrayOrTensor, module_of


class Allowance:
    """Each array has an entry for every column.

    Attributes:
        amounts: For each allowed column, its amount if it has one.
        columns: Which are allowed.
        has_amount: Which have an amount.
        way: 1 where a column may only rise, and -1 where it may only fall.
    """

    def __init__(
        self, names: Sequence[str], allowed: Sequence[tuple[str, Amount | None]], source: str
    ):
        numbers = positions([name for name, _ in allowed], names, f"allow of {source}", "columns")
        self.amounts = {int(i): amount for i, (_, amount) in zip(numbers, allowed, strict=True)}
        each = [self.amounts.get(i) or Amount(0.0) for i in range(len(names))]
        self.columns = np.isin(np.arange(len(names)), numbers)
        self.has_amount = np.array([amount.size > 0 for amount in each])
        self.way = np.array([amount.way for amount in each])
        self._sizes = np.array([amount.size for amount in each])
        self._is_share = np.array([amount.is_share for amount in each])

    def reach(self, values: ArrayOrTensor) -> ArrayOrTensor:
        """How far each cell may move at its amount, in its own units; 0 where it has none."""
        return self._sizes * module_of(values).where(self._is_share, abs(values), np.float64(1))
