"""Make changed values feasible. The search and the saved examples take the same steps."""

from collections.abc import Callable

from tfadv.rules import Rulebook
from tfadv.rules.repair import repaired
from tfadv.utils.arrays import ArrayOrTensor, module_of


def feasible(
    values: ArrayOrTensor,
    start: ArrayOrTensor,
    integer: ArrayOrTensor | None,
    book: Rulebook | None,
    settle: Callable[[ArrayOrTensor], ArrayOrTensor] = lambda values: values,
) -> ArrayOrTensor:
    """`values` with the `integer` ones a whole step from `start`, and the rules mended.

    `settle` comes between the two, since the rules must hold for the values as it leaves them.
    """
    xp = module_of(values)
    if integer is not None:
        values = xp.where(integer, start + xp.around(values - start), values)
    values = settle(values)
    if book is None:
        return values
    return xp.asarray(repaired(book, values, start, False if integer is None else integer))
