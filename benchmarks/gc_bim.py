"""Time a step of GC-BIM beside a step of BIM, the Grad-CAM map included."""

import functools

import numpy as np
from timing import timed

import tfadv


def main(*, rows: int = 128, repeats: int = 5) -> None:
    """Run 20 steps of each in turn with no early stop, on both embedded models."""
    frames = tfadv.data.generate_radio(rows, seed=11)
    table = []
    for path in (tfadv.models.RADIO_CNN, tfadv.models.RADIO_RESNET):
        threat = tfadv.Threat("linf", 0.1)
        run = functools.partial(tfadv.run, tfadv.Classifier(path), frames, threat=threat)
        attacks = tfadv.BIM(steps=20), tfadv.GCBIM(steps=20)
        jobs = [functools.partial(run, attack=attack, early_stop=False) for attack in attacks]
        times = [[timed(job)[0] for job in jobs] for _ in range(repeats + 1)][1:]
        bim, gc_bim = 1000 * np.median(times, axis=0) / rows
        table.append([path.stem, f"{bim:.2f}", f"{gc_bim:.2f}", f"{gc_bim / bim:.2f}"])
    print(tfadv.reporting.markdown(["", "BIM, ms a frame", "GC-BIM, ms a frame", "ratio"], table))


if __name__ == "__main__":
    tfadv.cli.script(main)
