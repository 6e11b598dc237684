"""PGD-20 on many kinds of model, each first call in a process of its own."""

import concurrent.futures
import dataclasses
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from networks import KINDS
from peers import Peer, judged, peers
from pgd import STEP, STEPS, peer_pgd
from subjects import Subject
from timing import fresh, scaled, timed

# isort: split
import tensorflow as tf
from foolbox.attacks import FGSM

import tfadv
from tfadv.engine.prepare import prepare
from tfadv.engine.runner import Runner
from tfadv.graph.tuning import with_gradient
from tfadv.utils.hardware import thread_count

BOUNDS = (-100, 100)


def settings(name: str) -> tuple[float, int, bool]:
    """A budget at which most rows fall, the peer's best batch, and if it needs tf.function."""
    subject = KINDS[name].subject(1)
    few = subject.first(200)
    budgets = [1e-5 * 2**n for n in range(18)]
    results = tfadv.sweep(few.model, few.x, few.y, threat=tfadv.Threat("linf"), budgets=budgets)
    eps = next(e for e, result in zip(budgets, results, strict=True) if result.success_rate > 0.5)
    _, eager, graph = peers(subject, BOUNDS)

    def trial(peer: Any, size: int) -> Any:
        return peer_pgd(peer, subject.first(size), eps, steps=3)

    graph.tune(trial, [len(subject.x) // parts for parts in (1, 2, 4, 8)])
    eager.batch_size = size = graph.batch_size
    slow, fast = (timed(partial(trial, peer, size), 2)[0] for peer in (eager, graph))
    return float(eps), size, slow > 2 * fast


def rival(subject: Subject, size: int, traced: bool) -> Peer:
    _, eager, graph = peers(subject, BOUNDS)
    return dataclasses.replace(graph if traced else eager, batch_size=size)


def foolbox(name: str, factor: float, eps: float, size: int, traced: bool) -> list[float]:
    """The seconds of a first and a second call, and the success rate."""
    subject = KINDS[name].subject(factor)
    peer = rival(subject, size, traced)
    (first, _), (second, examples) = (timed(partial(peer_pgd, peer, subject, eps)) for _ in "12")
    return [first, second, judged(subject, examples)[0]]


def ours(name: str, factor: float, eps: float, equal: bool) -> list[float]:
    """The same; if `equal`, the seconds of the bare passes take the success rate's place."""
    subject = KINDS[name].subject(factor)
    model = tfadv.Classifier(subject.model)
    threat = tfadv.Threat("linf", eps)
    run = partial(tfadv.run, model, subject.x, subject.y, threat=threat)
    if equal:
        run = partial(run, attack=tfadv.PGD(step_size=STEP * eps), early_stop=False)
    first = timed(run)[0]
    (second, result) = timed(run, 3 if factor <= 1 else 1)
    return [first, second, bare(model, subject) if equal else result.success_rate]


def bare(model: tfadv.Classifier, subject: Subject) -> float:
    """The tuned copy's passes and the two verdicts, in the engine's batches, with no engine."""
    problem = prepare(model, subject.x)
    batch_size = Runner(problem).batch_size
    search = problem.model.tuned(batch_size)
    step = tf.function(with_gradient(search.logits), experimental_attributes={"_noinline": True})

    @tf.function(jit_compile=search.xla, autograph=False)
    def passes(x: tf.Tensor) -> Any:
        gradient = with_gradient(search.logits) if search.xla else step
        return tf.while_loop(
            lambda x: True,
            lambda x: [x + tf.multiply(1e-9, gradient(x)[1])],
            [x],
            maximum_iterations=STEPS,
        )

    def one_thread(x: Any) -> None:
        for start in range(0, len(x), batch_size):
            passes(np.resize(x[start : start + batch_size], (batch_size, *x.shape[1:])))
        for _ in ("clean", "attacked"):
            problem.model.labels(x, batch_size)

    shares = np.array_split(subject.x, min(thread_count(), -(-len(subject.x) // batch_size)))
    one_thread(subject.x[:1])
    with concurrent.futures.ThreadPoolExecutor(len(shares)) as pool:
        return timed(lambda: list(pool.map(one_thread, shares)), 3 if len(subject.x) < 640 else 1)[
            0
        ]


def one_step(name: str, eps: float, size: int, library: str) -> float:
    """The seconds of a first call of FGSM on the usual rows."""
    subject = KINDS[name].subject(1)
    if library == "tfadv":
        threat = tfadv.Threat("linf", eps)
        run = tfadv.run
        return timed(
            lambda: run(subject.model, subject.x, subject.y, attack="fgsm", threat=threat)
        )[0]
    peer = rival(subject, size, library == "traced")
    return timed(partial(peer.run, FGSM(), subject, eps))[0]


def compare(name: str, factor: float, chosen: Any, torch: Path | None) -> list[Any]:
    (eps, size, needs_graph) = chosen
    rows = scaled(KINDS[name].usual, factor)
    tried = [fresh(foolbox, name, factor, eps, size, t) for t in {True, needs_graph}]
    first, second, success = np.min(tried, axis=0)
    same, equal = (fresh(ours, name, factor, eps, equal) for equal in (False, True))
    pairs = (first, same[0]), (first, equal[0]), (second, same[1]), (second, equal[1])
    cells = [f"{theirs / own:.1f}x ({own:.2f})" for theirs, own in pairs]
    cells += [f"{equal[1] / equal[2] - 1:.0%}", f"{same[2]:.0%}, {success:.0%}"]
    if torch:
        script = Path(__file__).with_name("pytorch.py")
        seconds = float(subprocess.check_output([torch, script, name, str(rows)]))
        cells.append(f"{seconds / equal[1]:.1f}x")
    return [name, f"{rows:,}", *cells]


def main(*factors: float, only: str = "", torch: Path | None = None) -> None:
    """Foolbox's seconds over tfadv's, with tfadv's in brackets.

    Args:
        factors: Sizes as multiples of the usual one; 0 is one row. The default is 0, 1 and 10.
        only: Time only the models whose name holds this.
        torch: A Python that has PyTorch and torchattacks, to time them too.
    """
    headings = ["", "rows", "first call", "first, equal work", "same answer", "equal work"]
    headings += ["engine's overhead", "success: ours, theirs"] + ["torchattacks"] * bool(torch)
    print(tfadv.reporting.markdown(headings, []))
    for name in filter(lambda name: only in name, KINDS):
        chosen = fresh(settings, name)
        for factor in factors or (0, 1, 10):
            print(f"| {' | '.join(compare(name, factor, chosen, torch))} |", flush=True)
        own, *theirs = (fresh(one_step, name, *chosen[:2], k) for k in ("tfadv", "traced", "eager"))
        print(f"| {name}, FGSM | usual | {min(theirs) / own:.1f}x ({own:.2f}) |", flush=True)


if __name__ == "__main__":
    tfadv.cli.script(main)
