"""Samples that are in memory together."""

import dataclasses
from typing import Any, Self

import numpy as np

from tfadv.result import Index, Labels, Which
from tfadv.threat.threat import Threat
from tfadv.utils.arrays import Floats

_SHARD_VALUES = 2**21  # A shard's working arrays take about 100 bytes for each value.


@dataclasses.dataclass(frozen=True)
class Shard:
    """The unit of memory, of resuming and of a worker's work. Each array has an entry a sample.

    Attributes:
        index: The samples' numbers in the data, which key their randomness.
        x: The samples.
        y: Their labels. Without any, the model's predictions take their place.
        target: The class to reach, in a targeted run.
        budgets: A column for each of the run's rising budgets; infinite for none.
        threat: The limits on these samples.
        weight: How much each counts in a rate, where the data says so.
        sent: What each generated radio frame carries.
        clean_prediction: The model's classes, once they are known.
    """

    index: Index
    x: np.ndarray
    y: Labels | None
    target: Labels | None
    budgets: Floats
    threat: Threat
    weight: Floats | None = None
    sent: np.ndarray | None = None
    clean_prediction: Labels | None = None

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Which) -> Self:
        arrays: dict[str, Any] = {
            name: value[which]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        threat = self.threat.select(which, self.x.shape)
        return dataclasses.replace(self, threat=threat, **arrays)

    @property
    def label(self) -> Labels:
        """The class that the goal is about."""
        label = self.y if self.target is None else self.target
        assert label is not None
        return label


def split_into_shards(index: Index, width: int, most: int | None) -> list[Index]:
    """Split sample numbers into groups that fit in memory, and that fill whole batches.

    `width` is a sample's values or its classes, whichever is more.
    """
    fitting = _SHARD_VALUES // width
    most = most or max(1 << fitting.bit_length() >> 1, 16)
    return np.split(index, range(most, len(index), most))
