"""Which samples are searched again, and which of a search's points is judged.

The runner follows this on NumPy arrays, and an exported or training attack inside its graph.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfadv.attacks.base import Attack
from tfadv.ops.batch import choose
from tfadv.utils.arrays import ArrayOrTensor, is_tensor, module_of


class Outcome(NamedTuple):
    """A search's two perturbations for each sample."""

    last: ArrayOrTensor
    best: ArrayOrTensor
    found: ArrayOrTensor  # Whether `best` fools the searched model.
    promising: ArrayOrTensor | None  # Whether it is worth judging if `last` fails.


# Given the restart's number and which samples to search for.
Search = Callable[[int, ArrayOrTensor], Outcome]
# Given which samples to judge, all perturbations, and whether to keep a failed example. Returns
# which samples have a success by now.
Judge = Callable[[ArrayOrTensor, ArrayOrTensor, bool], ArrayOrTensor]


def search_with_restarts(
    attack: Attack,
    early_stop: bool,
    success: ArrayOrTensor,
    searches: Sequence[Search],
    judge: Judge,
) -> None:
    """Start each sample until it is a `success`, which some may be when clean.

    A sample that fools one of the `searches` but not the judge goes on to the next.
    """
    xp = module_of(success)
    keeps_best = early_stop or attack.minimises
    pending = ~success if keeps_best else xp.ones_like(success)
    for restart in range(attack.restarts):
        which = pending
        for search in searches:
            if not (is_tensor(which) or which.any()):
                break
            outcome = search(restart, which)
            best_first = outcome.found & keeps_best
            success = judge(which, choose(best_first, outcome.best, outcome.last), True)
            if outcome.promising is not None:
                second = which & ~success & ~best_first & outcome.promising
                success = judge(second, outcome.best, False)
            which = which & outcome.found & ~success
        pending = pending & ~success
