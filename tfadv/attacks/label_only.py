"""What the attacks that see only labels share."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from tfadv.attacks.base import Attack, Task
from tfadv.classifier.model import Access
from tfadv.ops.batch import flatten


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOnly(Attack):
    """It finds a misclassified point far away, and then ever nearer ones along the boundary."""

    needs: ClassVar[Access] = Access.LABELS
    minimises: ClassVar[bool] = True
    dynamic: ClassVar[tuple[str, ...]] = ("queries",)

    queries: int = 1000

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.queries

    def check(self) -> None:
        self.require_counts(queries=self.queries)


def reach(task: Task, turn: tf.Tensor) -> tf.Tensor:
    """How far each value moves in the `turn`-th try for a first example: at first a little."""
    span = tf.reduce_max(flatten(task.region.movable(task.region.span())), axis=1)
    return span * 2 ** tf.cast(turn % 8 - 3, tf.float32)
