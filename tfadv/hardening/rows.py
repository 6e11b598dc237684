"""Which samples are trained on, which choose the checkpoint, and which are reported on."""

import math
from typing import NamedTuple

import numpy as np

from tfadv.classifier.split import first_copies
from tfadv.data import Dataset, select
from tfadv.errors import InputError
from tfadv.result import Index

_TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.1
_FEWEST = 10


class Rows(NamedTuple):
    """Three sets of sample numbers that have none in common."""

    training: Index
    validation: Index
    test: Index

    @property
    def used(self) -> Index:
        """Those that the new model depends on."""
        return np.union1d(self.training, self.validation)


def held_out(data: Dataset, index: Index, seen: Index, seed: int, tests: bool) -> Rows:
    """Share out the samples `index`, with each class in its share.

    Those that the model has not `seen` go to the test first, and then to validation. The copies of
    a sample stay together, or the test would hold what the training saw.
    """
    everything = index
    firsts = first_copies(data, everything)
    seen = firsts[np.isin(everything, seen)]
    index = np.unique(firsts)
    if len(np.unique(np.asarray(data.y)[index], axis=0)) < 2:
        raise InputError(f"Expected at least two classes to train on, and {data.source} has one.")
    if len(index) < _FEWEST:
        raise InputError(
            f"Expected at least {_FEWEST} distinct samples to train on and to hold out, received "
            f"{len(index)} of {data.source}."
        )

    def drawn(rows: Index, share: float) -> Index:
        return select(data, rows, limit=math.ceil(share * len(index)), seed=seed)

    unseen = np.setdiff1d(index, seen)
    test = drawn(unseen if len(unseen) else index, _TEST_SHARE) if tests else index[:0]
    rest = np.setdiff1d(index, test)
    unseen = np.setdiff1d(unseen, test)
    are_enough = len(unseen) >= _VALIDATION_SHARE / 2 * len(index)
    validation = drawn(unseen if are_enough else rest, _VALIDATION_SHARE)
    parts = np.setdiff1d(rest, validation), validation, test
    return Rows(*(everything[np.isin(firsts, part)] for part in parts))
