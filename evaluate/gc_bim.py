"""The GC-BIM study: the paper's table and figures, and two controls for its Grad-CAM mask."""

from pathlib import Path
from typing import Any

import numpy as np

import tfadv
import tfadv.cli.quiet  # Before the attacks below import TensorFlow.
from tfadv import radio, reporting
from tfadv.reporting.studies.gc_bim import PAPER_SHARE, SHARES

BUDGETS = (0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1.0)
STEPS = 20
CHANNEL = radio.Channel(delay=4, phase=True)

parts = tfadv.attacks.parts
Recipe = tfadv.attacks.Recipe


class RandomMask(tfadv.GCBIM):
    """GC-BIM with its share of points drawn at random."""

    def recipe(self) -> Any:
        def mask(task: Any, label: Any) -> Any:
            scores = tfadv.ops.random.uniform(task.keys, task.region.shape)
            return parts.top_share(task, scores, self.fraction)

        return Recipe(aim=parts.runner_up, mask=mask)


class GradientMask(tfadv.GCBIM):
    """GC-BIM on the points where the first gradient is largest."""

    def recipe(self) -> Any:
        def mask(task: Any, label: Any) -> Any:
            return parts.top_share(task, abs(parts.first_gradient(task, label)), self.fraction)

        return Recipe(aim=parts.runner_up, mask=mask)


MASKS = {"Grad-CAM": tfadv.GCBIM, "random": RandomMask, "gradient": GradientMask}
BASELINES = {"FGSM": tfadv.FGSM(), "PGD": tfadv.PGD(steps=STEPS), "BIM": tfadv.BIM(steps=STEPS)}


def main(
    *models: Path,
    data: Path | None = None,
    out: Path = Path("runs/gc_bim"),
    rows: int = 480,
    min_snr: float = 20,
    psr: tuple[float, ...] = (-30, -25, -20, -15, -10),
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Attack each model under L∞, and write the tables and figures.

    Each attack's budget is the smallest of a grid at which it halves the model's accuracy on a
    further quarter as many rows, which nothing else uses.

    Args:
        models: Models from train/radio.py. The default is the embedded CNN and ResNet.
        data: Labelled frames. Rows that a model was trained on are skipped. Without it, fresh
            frames are generated.
        out: The folder for the tables and figures.
        rows: How many frames the tables use.
        min_snr: Use frames at this SNR in dB and above.
        psr: A budget in dB for the curves with and without a channel; repeat it for several.
        seed: Fixes the frames and the attacks' random draws.
        overwrite: Replace the study that is in that folder.
    """
    with tfadv.storage.staged(out, overwrite) as folder:
        total = rows + max(rows // 4, 1)
        levels = np.arange(min_snr, 31, 2)
        frames = tfadv.data.load(data) if data else tfadv.data.generate_radio(total, levels, seed)
        if frames.y is None:
            raise tfadv.InputError(f"{frames.source} has no labels.")
        studies = {}
        for path in models or (tfadv.models.RADIO_CNN, tfadv.models.RADIO_RESNET):
            model = tfadv.Classifier(path)
            unseen = np.arange(len(frames))
            if model.split is not None:
                unseen = np.setdiff1d(unseen, model.split.training_rows(frames))
            snr = None if frames.snr is None else (min_snr, np.inf)
            chosen = tfadv.data.select(frames, unseen, snr=snr, limit=total, seed=seed)
            tuning = tfadv.data.select(frames, chosen, limit=max(len(chosen) // 5, 1), seed=seed)
            test = frames.take(np.setdiff1d(chosen, tuning))
            studies[path.stem] = study(model, frames.take(tuning), test, seed)
            studies[path.stem] |= {"rows": len(test), "example": example(model, test)}
            wide = (
                frames if data else tfadv.data.generate_radio(2 * rows, range(0, 31, 5), seed + 1)
            )
            studies[path.stem]["by_power"] = by_power(model, wide, rows, psr, seed)
        results = tfadv.storage.plain({"data": frames.source, "seed": seed, "models": studies})
        text = reporting.redraw(results, folder)
        tfadv.storage.write_results(folder, results)
    print(text, f"Saved in {out}", sep="\n\n")


def study(model: Any, tuning: Any, test: Any, seed: int) -> dict[str, Any]:
    def attack(data: Any, method: Any, eps: float, targeted: bool = False) -> tfadv.Result:
        target = None
        data = data.labelled_as(model.classes)
        if targeted:
            logits = model.logits(data.x)
            logits[np.arange(len(data)), data.y] = -np.inf
            target = logits.argmax(axis=1)
        threat = tfadv.Threat("linf", eps)
        return tfadv.run(model, data, attack=method, threat=threat, target=target, seed=seed)

    def budget(method: Any, targeted: bool = False) -> float:
        for eps in BUDGETS:
            result = attack(tuning, method, eps, targeted)
            if result.robust_accuracy <= result.clean_accuracy / 2:
                break
        return eps

    def measured(method: Any, eps: float, targeted: bool = False) -> dict[str, Any]:
        result = attack(test, method, eps, targeted)
        return {
            "eps": eps,
            "clean_accuracy": result.clean_accuracy,
            "accuracy": result.robust_accuracy,
            "interval": tfadv.metrics.interval(result.robust),
            "success_rate": result.success_rate,
            "seconds_per_row": result.seconds / len(result),
            **radio.summarise(radio.measure(result[result.correct])),
        }

    methods = {name: (method, False) for name, method in BASELINES.items()}
    methods |= {f"{name}, targeted": (method, True) for name, method in BASELINES.items()}
    methods["GC-BIM"] = tfadv.GCBIM(steps=STEPS), True
    share = PAPER_SHARE
    methods[f"GC-BIM, {share:.1%} of points"] = tfadv.GCBIM(steps=STEPS, fraction=share), True
    table = {name: measured(m, budget(m, aims), aims) for name, (m, aims) in methods.items()}
    eps = list(table.values())[-1]["eps"]
    return {
        "table": table,
        "by_share": {
            name: [measured(mask(steps=STEPS, fraction=each), eps) for each in SHARES]
            for name, mask in MASKS.items()
        },
        "by_budget": {
            name: [measured(mask(steps=STEPS, fraction=share), each) for each in BUDGETS[3:]]
            for name, mask in MASKS.items()
        },
    }


def by_power(
    model: Any, frames: Any, rows: int, psr: tuple[float, ...], seed: int
) -> dict[str, list[Any]]:
    """Each attack at each PSR under L2, on frames of every SNR, without and with the channel."""
    attacks = [
        tfadv.GCBIM(steps=STEPS),
        tfadv.PGD(steps=STEPS),
        tfadv.Universal(steps=min(rows, 400)),
        tfadv.Noise(band=radio.occupied_band(frames.sample())),
    ]
    options: dict[str, Any] = {"attacks": attacks, "psr": psr, "limit": rows, "seed": seed}
    return {
        name: tfadv.evaluate(model, frames, channel=channel, **options)["attacks"]
        for name, channel in (("no channel", None), ("any phase, delay up to 4", CHANNEL))
    }


def example(model: Any, test: Any) -> dict[str, Any]:
    """A BPSK frame turned into ASK, as in the paper; failing that, any frame that GC-BIM turns."""
    test, names = test.labelled_as(model.classes), model.classes or test.classes or ()
    rows = np.arange(min(len(test), 64))
    target = None
    if {"BPSK", "4ASK"} <= set(names) and (test.y == names.index("BPSK")).any():
        rows = np.flatnonzero(test.y == names.index("BPSK"))[:64]
        target = "4ASK"
    for eps in BUDGETS:
        threat = tfadv.Threat("linf", eps)
        attack = tfadv.GCBIM(steps=100)
        result = tfadv.run(model, test.take(rows), attack=attack, threat=threat, target=target)
        if (turned := result.broken).any():
            break
    one = result[[int(turned.argmax())]]
    aimed = one.prediction if one.target is None else one.target
    was, now, heat = (
        radio.to_complex(x)[0, :, None].view(float).round(5)
        for x in (one.original, one.adversarial, model.grad_cam(one.original, aimed))
    )
    true, read, aim = (names[k[0]] if names else k[0] for k in (one.y, one.prediction, aimed))
    about = {"true": true, "read": read, "aim": aim, "eps": eps, "threshold": attack.threshold}
    return {**about, "clean": was, "adversarial": now, "map": heat[:, 0]}


if __name__ == "__main__":
    tfadv.cli.script(main)
