"""Bring a changed row back within its rules, and measure how far outside them it is."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfadv.ops.batch import Function
from tfadv.rules.book import Rulebook


def repaired(book: Rulebook, values: tf.Tensor, start: tf.Tensor, integer: tf.Tensor) -> tf.Tensor:
    """`values` with the relations mended, given that `start` keeps to them.

    Columns are put in order by moving them back towards `start`, which stays within any budget.
    One-hot groups and defined columns are worked out, which may not: the caller checks.
    """
    if not (book.groups or book.relations):
        return values
    now = tf.unstack(values, axis=1)
    was = tf.unstack(start, axis=1)
    is_integer = tf.unstack(tf.broadcast_to(integer, values.shape), axis=1)

    def on_grid(i: int, value: tf.Tensor, rounding: Function) -> tf.Tensor:
        return tf.where(is_integer[i], was[i] + rounding(value - was[i]), value)

    for group in book.groups:
        new, old = (tf.stack([table[i] for i in group], axis=1) for table in (now, was))
        chosen = tf.one_hot(tf.argmax(new - old, axis=1), len(group), dtype=values.dtype)
        cells = tf.where(tf.reduce_any(new > old, axis=1, keepdims=True), chosen, old)
        for member, cell in zip(group, tf.unstack(cells, axis=1), strict=True):
            now[member] = cell
    orders = [relation for relation in book.relations if not relation.equal]
    for relation in reversed(orders):
        if (i := relation.left.column) is not None:
            ceiling = on_grid(i, relation.right.value(now), tf.floor)
            now[i] = tf.where(now[i] > ceiling, tf.clip_by_value(was[i], ceiling, now[i]), now[i])
    for relation in orders:
        if (i := relation.right.column) is not None:
            floor = on_grid(i, relation.left.value(now), tf.math.ceil)
            now[i] = tf.where(now[i] < floor, tf.clip_by_value(was[i], now[i], floor), now[i])
    for relation in book.relations:
        if (i := relation.defines) is not None:
            moved = tf.reduce_any([now[j] != was[j] for j in relation.right.columns], axis=0)
            # A frozen total stays where its parts have traded places, to within rounding.
            moved &= is_integer[i] | (now[i] != was[i]) | ~relation.holds(now)
            now[i] = tf.where(moved, on_grid(i, relation.right.value(now), tf.round), was[i])
    return tf.stack(now, axis=1)


def tangled(book: Rulebook) -> NDArray[np.bool_]:
    """The columns of the rules that `repaired` may fail to mend within a budget."""
    groups = [*book.groups, *(r.columns for r in book.relations if not r.is_order)]
    return np.isin(np.arange(len(book.names)), [i for group in groups for i in group])


def penalty(book: Rulebook, values: tf.Tensor) -> tf.Tensor:
    """The sum of each relation's breach, as a share of the size of its two sides."""
    table = tf.unstack(values, axis=1)
    total = tf.zeros_like(values[:, 0])
    for relation in book.relations:
        left = relation.left.value(table)
        right = relation.right.value(table)
        gap = abs(left - right) if relation.equal else tf.nn.relu(left - right)
        total += tf.math.divide_no_nan(gap, tf.stop_gradient(abs(left) + abs(right)))
    return total
