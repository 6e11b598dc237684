"""Time PGD-20 under L∞ beside ART and Foolbox."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import subjects
from peers import Peer, judged, peers
from subjects import Subject
from timing import timed

# isort: split
import foolbox
import tensorflow as tf
from art.attacks.evasion import ProjectedGradientDescent

import tfadv
from tfadv.engine.prepare import prepare
from tfadv.graph import program

STEPS = 20
STEP = 1 / 4


def peer_pgd(peer: Peer, subject: Subject, eps: float, steps: int = STEPS) -> Any:
    if peer.name == "ART":
        settings = {"max_iter": steps, "num_random_init": 1, "batch_size": peer.batch_size}
        attack = ProjectedGradientDescent(
            peer.model, np.inf, eps, STEP * eps, verbose=False, **settings
        )
    else:
        attack = foolbox.attacks.LinfPGD(rel_stepsize=STEP, steps=steps)
    return peer.run(attack, subject, eps)


def peak() -> float:
    """The machine's float32 operations a second, in a large matrix product."""
    a = tf.random.normal((2048, 2048))
    return 2 * 2048**3 / min(timed(lambda: (a @ a).numpy())[0] for _ in range(20))


def operations(model: tfadv.Classifier, x: Any) -> float:
    """The multiplications and additions in one row's forward pass, after the rewrites."""
    copy = prepare(model, x).traced.tuned_copy(1)
    nodes = [n for n in program.nodes(copy.rewritten) if "kernel" in n.attrs] if copy else []
    return sum(2.0 * n.attrs["kernel"].size * np.prod(n.shape[:-1]) for n in nodes)


def compare(subject: Subject, sizes: tuple[int, ...], repeats: int) -> None:
    rows = len(subject.x)
    eps = subject.budgets[2]
    table = []

    def note(name: str, seconds: float, examples: list[Any], against: float | None = None) -> None:
        success = ", ".join(f"{judged(subject, each)[0]:.1%}" for each in examples)
        ratio = "" if against is None else f"{against / seconds:.1f}x"
        table.append([name, f"{1000 * seconds / rows:.3g}", success, ratio])

    def ours(model: tfadv.Classifier, eps: float, **options: Any) -> Any:
        threat = tfadv.Threat("linf", eps)
        return tfadv.run(model, subject.x, subject.y, threat=threat, **options).adversarial

    rivals = peers(subject, (-100, 100))
    pace = dict[str, float]()
    for peer in reversed(rivals):
        if pace and "channels_first" in str(subject.model.get_config()):
            # Called eagerly, Keras compiles each such convolution again at every step. A whole run
            # takes minutes, and several exhaust the process's memory maps.
            peer.batch_size = rows
            seconds, _ = timed(partial(peer_pgd, peer, subject, eps, steps=2))
            note(f"{peer.name}, batch {rows}, scaled from 2 steps", seconds * STEPS / 2, [])
            continue
        peer.tune(lambda peer, size: peer_pgd(peer, subject.first(size), eps, steps=3), sizes)
        pace[peer.name], examples = timed(partial(peer_pgd, peer, subject, eps))
        note(f"{peer.name}, batch {peer.batch_size}, at {eps}", pace[peer.name], [examples])
    best = min(rivals, key=lambda peer: pace.get(peer.name, np.inf))
    swept = [timed(partial(peer_pgd, best, subject, e)) for e in subject.budgets]
    once = float(np.median([seconds for seconds, _ in swept]))  # Its work is the same at each.
    note(f"{best.name}, five budgets", 5 * once, [examples for _, examples in swept])

    model = tfadv.Classifier(subject.model)
    equal = tfadv.PGD(steps=STEPS, step_size=STEP * eps)
    first, _ = timed(lambda: ours(model, eps))
    ours(model, eps, attack=equal, early_stop=False)
    working, examples = timed(lambda: ours(model, eps, attack=equal, early_stop=False), repeats)
    note(f"tfadv, equal work, at {eps}", working, [examples], once)
    for budget, (_, theirs) in zip(subject.budgets, swept, strict=True):
        if judged(subject, theirs)[0] > 0.5:
            seconds, examples = timed(partial(ours, model, budget), repeats)
            note(f"tfadv, same answer, at {budget}", seconds, [examples], once)
    sweep = partial(tfadv.sweep, threat=tfadv.Threat("linf"), budgets=subject.budgets)
    seconds, results = timed(partial(sweep, model, subject.x, subject.y), repeats)
    note("tfadv, five budgets", seconds, [result.adversarial for result in results], 5 * once)
    reduced = tfadv.Classifier(subject.model, bfloat16=True)
    ours(reduced, eps)
    seconds, examples = timed(lambda: ours(reduced, eps), repeats)
    note(f"tfadv, bfloat16, at {eps}", seconds, [examples], once)

    rate = operations(model, subject.x) * (2 * STEPS + 2) * rows / working
    print(f"\n{subject.name}, {rows:,} rows, budgets {subject.budgets}\n")
    print(tfadv.reporting.markdown(["", "ms a row", "success", "against the best peer"], table))
    print(
        f"\ntfadv's first call took {first:.1f} s. At equal work it does {rate / 1e9:.0f} GFLOP/s, "
        f"{rate / peak():.0%} of the matrix-multiply peak.",
        flush=True,
    )


def main(*models: Path, only: str = "", repeats: int = 3) -> None:
    """Compare on the radio CNN and a dense network.

    Args:
        models: Further radio models, which take (1024, 2) and end in softmax.
        only: Time only the models whose name holds this.
        repeats: tfadv's time is the median of this many runs.
    """
    np.random.seed(0)
    tf.random.set_seed(0)
    for name, path, rows in [("radio CNN", tfadv.models.RADIO_CNN, 256)] + [
        (m.stem, m, 128) for m in models
    ]:
        if only in name:
            compare(subjects.radio(name, path, rows), (16, 32, 64, 128), repeats)
    if only in "dense network":
        compare(subjects.dense(65_536), (2048, 8192, 32_768, 65_536), repeats)


if __name__ == "__main__":
    tfadv.cli.script(main)
