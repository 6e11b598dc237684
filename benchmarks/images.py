"""Time 10 steps of MI-FGSM on ImageNet models beside ART and Foolbox."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from peers import Peer, peers
from pgd import operations, peak
from subjects import Subject, keras, photographs
from timing import timed

# isort: split
from art.attacks.evasion import BasicIterativeMethod
from foolbox.attacks import LinfMomentumIterativeFastGradientMethod

import tfadv
from tfadv.classifier.pretrained.imagenet import ARCHITECTURES

EPS = 8
STEPS = 10
THREAT = tfadv.Threat("linf", EPS)


def peer_attack(peer: Peer, subject: Subject, steps: int = STEPS) -> Any:
    if peer.name == "ART":  # Its momentum method is disabled for TensorFlow. BIM is no more work.
        options = {"max_iter": steps, "batch_size": peer.batch_size, "verbose": False}
        attack = BasicIterativeMethod(peer.model, EPS, EPS / STEPS, **options)
    else:
        attack = LinfMomentumIterativeFastGradientMethod(rel_stepsize=1 / STEPS, steps=steps)
    return np.rint(peer.run(attack, subject, EPS))


def compare(name: str, data: Any, targets: list[Any]) -> None:
    model = tfadv.models.pretrained(name)
    entry = ARCHITECTURES[name]
    table = []
    stack = [keras.Input((299, 299, 3)), keras.layers.Resizing(entry.side, entry.side)]
    stack += [keras.layers.Normalization(-1, entry.mean, np.square(entry.deviation)), model.model]
    subject = Subject(name, keras.Sequential(stack), np.float32(data.x), data.y)

    def note(label: str, seconds: float, examples: Any, against: float | None = None) -> None:
        fooled = np.mean([target.predict(examples) != data.y for target in targets], axis=0)
        rate, margin = tfadv.metrics.mean_and_margin(fooled)
        ratio = "" if against is None else f"{against / seconds:.1f}x"
        table.append([label, f"{seconds / len(data):.3f}", f"{rate:.0%} ± {margin:.0%}", ratio])

    *eager, graph = peers(subject, (0, 255))
    for peer in eager:
        peer.batch_size = 8
        peer_attack(peer, subject.first(8), 1)
        seconds, _ = timed(partial(peer_attack, peer, subject.first(8), 2))
        table.append([f"{peer.name}, scaled from 2 steps", f"{seconds * STEPS / 16:.3f}", "", ""])
    graph.tune(lambda peer, size: peer_attack(peer, subject.first(size), 1), (2, 4, 8))
    best, examples = timed(partial(peer_attack, graph, subject))
    note(f"{graph.name}, batch {graph.batch_size}", best, examples)

    for bfloat16 in (False, True):
        own = tfadv.Classifier(model, bfloat16=bfloat16) if bfloat16 else model
        run = partial(tfadv.run, own, threat=THREAT)
        first, _ = timed(partial(run, data.x[:16], attack=tfadv.MIFGSM(steps=1)))
        seconds, result = timed(partial(run, data, attack=tfadv.MIFGSM(steps=STEPS)))
        label = f"tfadv, {'bfloat16' if bfloat16 else 'float32'} (first call {first:.0f} s)"
        note(label, seconds, result.adversarial, best)
    verdicts, _ = timed(partial(model.predict, data.x))
    table.append(["of which the two verdicts", f"{2 * verdicts / len(data):.3f}", "", ""])
    least = 2 * STEPS * operations(model, data.x) / peak()
    table.append(["float32 convolutions at the machine's peak", f"{least:.3f}", "", ""])
    headings = [f"{name}, {len(data)} images", "s an image", "transfer", "against the best peer"]
    print(f"\n{tfadv.reporting.markdown(headings, table)}", flush=True)


def parts(data: Any) -> None:
    """What the start, the transform and the smoothing add, on the cheaper of the two models."""
    run = partial(tfadv.run, tfadv.models.pretrained("resnet50"), data.x[:16], threat=THREAT)
    kinds = tfadv.MIFGSM, tfadv.PERTOM
    for kind in kinds:
        run(attack=kind(steps=1))
    plain, full = np.median([[run(attack=kind()).seconds for kind in kinds] for _ in range(3)], 0)
    print(f"\nPE&RTOM takes {full / plain - 1:+.1%} longer than MI-FGSM on ResNet-50.")


def main(images: Path, *, rows: int = 32, only: str = "") -> None:
    """Compare on ResNet-50 and InceptionV4. Transfer is to ResNet-18 and InceptionResNetV2.

    Args:
        images: Labelled ImageNet photographs that the models get right, from datasets/imagenet.py.
        rows: How many to use.
        only: Time only resnet50, inception_v4 or parts.
    """
    data = photographs(images, rows)
    targets = [tfadv.models.pretrained(name) for name in ("resnet18", "inception_resnet_v2")]
    if only in "parts":
        parts(data)
    for name in ("resnet50", "inception_v4"):
        if only in name:
            compare(name, data, targets)


if __name__ == "__main__":
    tfadv.cli.script(main)
