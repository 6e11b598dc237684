"""Tell the examples that no real row resembles, where no rules keep them out."""

import dataclasses

import numpy as np

from tfadv.engine.problem import Problem
from tfadv.result import Flags


@dataclasses.dataclass(frozen=True)
class UsualValues:
    """The columns that are never below 0 in the data, and those that hold only integers."""

    not_negative: Flags
    integer: Flags

    @classmethod
    def of(cls, problem: Problem) -> UsualValues | None:
        if problem.data.columns is None:
            return None
        table = problem.data.table_sample()
        return cls(~np.any(table < 0, axis=0), ~np.any(table % 1 > 0, axis=0))

    def are_unlike(self, examples: np.ndarray, rows: np.ndarray) -> Flags:
        is_odd = (self.not_negative & (examples < 0)) | (self.integer & (examples % 1 > 0))
        return np.asarray(np.any(is_odd & (examples != rows), axis=1))
