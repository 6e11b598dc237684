"""Transfer from ResNet-50 to the other three downloadable models, with its cost."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from subjects import photographs

import tfadv

TARGETS = ("resnet18", "inception_v4", "inception_resnet_v2")


def main(
    images: Path,
    *,
    attack: Sequence[str] = ("pertom", "bsr", "autotransfer=50", "autotransfer"),
    rows: int = 100,
    bfloat16: bool = False,
) -> None:
    """Run each attack with a budget of 8.

    Args:
        images: Labelled ImageNet photographs that the models get right, from datasets/imagenet.py.
        attack: An attack's name, or NAME=STEPS; repeat it for several.
        rows: How many photographs to use.
        bfloat16: Search in reduced precision.
    """
    data = photographs(images, rows)
    threat = tfadv.Threat("linf", 8)
    source = tfadv.Classifier("resnet50", bfloat16=bfloat16)
    targets = [tfadv.models.pretrained(name) for name in TARGETS]
    headings = ["Attack", "Gradients", "s an image", "White-box", *TARGETS, "Mean black-box"]
    print(tfadv.reporting.markdown(headings, []))
    for name, _, steps in (each.partition("=") for each in attack):
        settings = {"steps": int(steps)} if steps else {}
        method = tfadv.attacks.named(name, **settings)
        result = tfadv.run(source, data, attack=method, threat=threat)
        fooled = np.array([target.predict(result.adversarial) != data.y for target in targets])
        rate, margin = tfadv.metrics.mean_and_margin(fooled.mean(axis=0))
        cells = [name, f"{result.steps.mean():g}", f"{result.seconds / len(data):.2f}"]
        cells += [f"{share:.0%}" for share in (result.success_rate, *fooled.mean(axis=1))]
        print(f"| {' | '.join(cells)} | {100 * rate:.1f} ± {margin:.1%} |", flush=True)


if __name__ == "__main__":
    tfadv.cli.script(main)
