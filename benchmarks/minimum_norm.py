"""Time DeepFool and C&W under L2 beside ART and Foolbox."""

import functools
from typing import Any

import subjects
from peers import Peer, judged, peers
from subjects import Subject
from timing import timed

# isort: split
from art.attacks import evasion
from foolbox import attacks

import tfadv

# Foolbox's C&W as (rounds, steps, Adam's rate, first c): its defaults cut to 1,000 steps, then
# short searches that look for its fastest way to a small norm.
SETTINGS = [(9, 1000, 0.01, 1e-3), (5, 100, 0.003, 0.1), (5, 100, 0.03, 0.1), (4, 50, 0.01, 0.1)]


def deepfool(peer: Peer, steps: int = 50) -> Any:
    if peer.name == "ART":
        return evasion.DeepFool(peer.model, steps, 0.02, batch_size=peer.batch_size, verbose=False)
    return attacks.L2DeepFoolAttack(steps=steps)


def compare(
    subject: Subject, bounds: tuple[float, float], sizes: tuple[int, ...], few: int
) -> None:
    """DeepFool on all the rows, and the far slower C&W on the first `few`."""
    table = []
    rivals = peers(subject, bounds)
    model = tfadv.Classifier(subject.model, bounds=bounds)

    def note(name: str, rows: Subject, job: Any, repeats: int = 1) -> None:
        seconds, examples = timed(job, repeats)
        success, norm = judged(rows, examples)
        pace = f"{1000 * seconds / len(rows.x):.4g}"
        table.append([name, len(rows.x), pace, f"{success:.1%}", f"{norm:.4g}"])

    def ours(attack: Any, rows: Subject) -> None:
        run = functools.partial(
            tfadv.run, model, rows.x, rows.y, attack=attack, threat=tfadv.Threat("l2")
        )
        first, _ = timed(run)
        note(f"{attack.name}: tfadv (first call {first:.1f} s)", rows, lambda: run().adversarial, 3)

    for peer in rivals:
        peer.tune(lambda peer, size: peer.run(deepfool(peer, 1), subject.first(size)), sizes)
        name = f"deepfool: {peer.name}, batch {peer.batch_size}"
        note(name, subject, functools.partial(peer.run, deepfool(peer), subject))
    ours(tfadv.DeepFool(), subject)

    rows = subject.first(few)
    (art, _, graph) = rivals
    graph.batch_size = few
    slow = evasion.CarliniL2Method(art.model, batch_size=few, verbose=False)
    note("carliniwagner: ART", rows, functools.partial(art.run, slow, rows))
    for rounds, steps, rate, constant in SETTINGS:
        attack = attacks.L2CarliniWagnerAttack(rounds, steps, rate, initial_const=constant)
        name = f"carliniwagner: {graph.name}, {rounds} × {steps} steps of {rate}, c from {constant}"
        note(name, rows, functools.partial(graph.run, attack, rows))
    ours(tfadv.CarliniWagner(), rows)
    headings = [subject.name, "rows", "ms a row", "success", "median L2"]
    print(f"\n{tfadv.reporting.markdown(headings, table)}", flush=True)


def main(*, only: str = "") -> None:
    """Compare on LeNet-5 and the radio CNN.

    Args:
        only: Time only the model whose name holds this.
    """
    if only in "LeNet-5":
        compare(subjects.lenet(1024), (0, 1), (64, 256, 1024), few=256)
    if only in "radio CNN":
        frames = subjects.radio("radio CNN", tfadv.models.RADIO_CNN, 32)
        reach = float(abs(frames.x).max()) + 0.1
        compare(frames, (-reach, reach), (8, 32), few=8)


if __name__ == "__main__":
    tfadv.cli.script(main)
