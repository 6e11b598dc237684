"""Time every attack against the bare passes that it needs, in plain Keras under tf.function."""

from functools import partial
from typing import Any

import numpy as np
from networks import KINDS
from subjects import Subject
from timing import timed

# isort: split
import tensorflow as tf

import tfadv
from tfadv.attacks import ATTACKS, with_any_of

SHORT = {"steps": 10, "copies": 2, "rounds": 2, "candidates": 3, "queries": 20, "rivals": 1}


def paces(subject: Subject) -> tuple[float, float]:
    """The seconds a row of a forward pass, and of one with its gradient, at the best batch."""
    model = subject.without_softmax()

    def both(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            logit = model(x)[:, 0]
        return tape.gradient(logit, x)

    def pace(function: Any, size: int) -> float:
        function(x := tf.constant(subject.x[:size]))
        return timed(lambda: function(x).numpy(), 3)[0] / size

    sizes = [len(subject.x) // parts for parts in (1, 4)]
    forward, whole = (min(pace(tf.function(f), n) for n in sizes) for f in (model, both))
    return forward, whole


def cell(name: str, model: tfadv.Classifier, rows: Subject, pace: Any, again: bool) -> str:
    attack = with_any_of(name, **SHORT)
    size = rows.x[0].size
    eps = {"linf": 0.01, "l2": 0.01 * np.sqrt(size), "l0": max(size // 100, 1)}[attack.norms[0]]
    threat = tfadv.Threat(attack.norms[0], eps)
    run = partial(tfadv.run, model, rows.x, rows.y, attack=attack, threat=threat, early_stop=False)
    try:
        first, result = timed(run)
    except tfadv.InputError:  # GC-BIM needs a convolution.
        return "-"
    second = timed(run)[0] if again else first
    (forward, whole) = pace
    step = {"noise": forward, "square": forward, "deepfool": 2 * whole}.get(name, whole)
    bare = result.steps.sum() * step + 2 * len(result) * forward
    return f"{first:.1f} s" if len(result) == 1 else f"{bare / second:.1f}x"


def main(*factors: float, models: tuple[str, ...] = tuple(KINDS)[:4], only: str = "") -> None:
    """On one row, the first call's seconds. On more, the bare passes' seconds over tfadv's.

    Args:
        factors: Sizes as multiples of the usual one; 0 is one row. The default is 0, 1 and 10.
            Up to the usual size the second call is timed, and beyond it the first.
        models: The kinds of model.
        only: Time only the attacks whose name holds this.
    """
    table = {name: [name] for name in ATTACKS if only in name and name != "universal"}
    for kind in map(KINDS.__getitem__, models):
        pace = paces(kind.subject(1))
        cells = {name: list[str]() for name in table}
        for factor in factors or (0, 1, 10):
            rows = kind.subject(factor)
            for name in table:
                model = tfadv.Classifier(rows.model)
                cells[name].append(cell(name, model, rows, pace, again=factor == 1))
        for name, row in table.items():
            row.append(", ".join(cells[name]))
    print(tfadv.reporting.markdown(["", *models], list(table.values())))


if __name__ == "__main__":
    tfadv.cli.script(main)
