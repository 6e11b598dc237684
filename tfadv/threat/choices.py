"""The categories that an attacker may choose: a nominal column's values, or a one-hot group's."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from tfadv.rules import Rulebook
from tfadv.utils.arrays import ArrayOrTensor, Floats, module_of

MOST_COMBINATIONS = 2**13  # Of more, only those one change away from the worst are tried.

# From (samples, versions, columns) of rows to (samples, versions) of margins.
Margins = Callable[[ArrayOrTensor], ArrayOrTensor]


@dataclasses.dataclass(frozen=True)
class Choice:
    """Each of the `options` gives the cells of the `columns`. A change costs no budget."""

    name: str
    columns: tuple[int, ...]
    options: tuple[tuple[float, ...], ...]

    def versions(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        """Each row with each option, along a new axis before the last."""
        width = rows.shape[-1]
        cells = np.zeros((len(self.options), width))
        cells[:, self.columns] = self.options
        is_own = np.isin(np.arange(width), self.columns)
        return module_of(rows).where(is_own, cells, rows[..., None, :])


def combination_count(choices: Sequence[Choice]) -> int:
    return math.prod(len(choice.options) for choice in choices)


def every_version(choices: Sequence[Choice], rows: Floats) -> Floats:
    """(samples, combinations, columns)."""
    versions = rows[:, None]
    for choice in choices:
        versions = choice.versions(versions).reshape(len(rows), -1, rows.shape[1])
    return versions


def are_feasible(
    choices: Sequence[Choice], book: Rulebook, versions: ArrayOrTensor, rows: ArrayOrTensor
) -> ArrayOrTensor:
    """Whether each version keeps to just those relations that its row keeps to."""
    xp = module_of(rows)
    chosen = {i for choice in choices for i in choice.columns}
    feasible = xp.ones_like(versions[..., 0], bool)
    for relation in book.relations:
        if chosen.intersection(relation.columns):
            with np.errstate(all="ignore"):
                now, before = (
                    relation.holds([each[..., i] for i in range(rows.shape[1])])
                    for each in (versions, rows[:, None])
                )
            feasible &= now == before
    return feasible


def greedily_worst(
    choices: Sequence[Choice], book: Rulebook, margins: Margins, rows: ArrayOrTensor
) -> ArrayOrTensor:
    """The rows after each choice in turn has taken the option of the highest margin."""
    xp = module_of(rows)
    best = rows
    for choice in choices:
        versions = xp.concatenate([best[:, None], choice.versions(best)], axis=1)
        found = margins(versions)
        found = xp.where(
            are_feasible(choices, book, versions, rows) & (found == found), found, -1e30
        )
        best = xp.take_along_axis(versions, xp.argmax(found, axis=1)[:, None, None], axis=1)[:, 0]
    return best
