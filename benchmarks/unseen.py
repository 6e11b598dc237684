"""PGD-20 on many kinds of model beside Foolbox: as calls, and as whole processes."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from networks import KINDS
from peers import Peer, judged, peers
from pgd import STEP, STEPS, peer_pgd
from subjects import Subject
from timing import fresh, process, scaled, timed

# isort: split
import tensorflow as tf

import tfadv
from tfadv.engine.prepare import prepare
from tfadv.engine.runner import Runner
from tfadv.graph.tuning import with_gradient
from tfadv.utils.hardware import thread_count

BOUNDS = (-100, 100)
SCRIPTS = Path(__file__).resolve().parent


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


def save_job(name: str) -> None:
    subject = KINDS[name].subject(1)
    subject.model.save("job.keras")
    np.savez("job.npz", x=subject.x, y=subject.y)


def whole_processes(name: str, chosen: Any) -> list[str]:
    """PGD and FGSM on the usual rows, against the faster of Foolbox's two forms."""
    (eps, size, _) = chosen

    def seconds(library: str, attack: str) -> float:
        return float(process(SCRIPTS / "whole_job.py", library, attack, eps, size)[0])

    cells = [name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        fresh(save_job, name)
        for attack in ("pgd", "fgsm"):
            best = min(("traced", "eager"), key=lambda library: seconds(library, attack))
            pairs = [(seconds(best, attack), seconds("tfadv", attack)) for _ in range(3)]
            cells.append(ratio(*np.median(pairs, axis=0)))
    return cells


def ratio(theirs: float, own: float) -> str:
    return f"{theirs / own:.2f}x ({own:.2f})"


def compare(name: str, factor: float, chosen: Any, torch: Path | None) -> list[str]:
    (eps, size, needs_graph) = chosen
    rows = scaled(KINDS[name].usual, factor)
    tried = [fresh(foolbox, name, factor, eps, size, t) for t in {True, needs_graph}]
    first, second, success = np.min(tried, axis=0)
    same, equal = (fresh(ours, name, factor, eps, equal) for equal in (False, True))
    cells = [ratio(first, same[0]), ratio(second, same[1]), ratio(second, equal[1])]
    cells += [f"{equal[1] / equal[2] - 1:.0%}", f"{same[2]:.0%}, {success:.0%}"]
    if torch:
        seconds = float(subprocess.check_output([torch, SCRIPTS / "pytorch.py", name, str(rows)]))
        cells.append(f"{seconds / equal[1]:.1f}x")
    return [name, f"{rows:,}", *cells]


def main(*factors: float, only: str = "", torch: Path | None = None) -> None:
    """Foolbox's seconds over tfadv's, with tfadv's in brackets.

    Args:
        factors: Sizes as multiples of the usual one; 0 is one row. The default is 1.
        only: Time only the models whose name holds this.
        torch: A Python that has PyTorch and torchattacks, to time them too.
    """
    headings = ["", "rows", "first call", "same answer", "equal work", "engine's overhead"]
    headings += ["success: ours, theirs"] + ["torchattacks"] * bool(torch)
    print(tfadv.reporting.markdown(headings, []))
    chosen = {name: fresh(settings, name) for name in KINDS if only in name}
    for name, factor in itertools.product(chosen, factors or [1]):
        print(f"| {' | '.join(compare(name, factor, chosen[name], torch))} |", flush=True)
    print(f"\n{tfadv.reporting.markdown(['whole process', 'PGD-20', 'FGSM'], [])}")
    for name in chosen:
        print(f"| {' | '.join(whole_processes(name, chosen[name]))} |", flush=True)


if __name__ == "__main__":
    tfadv.cli.script(main)
