"""The PE&RTOM study: how well TIM, DI-TIM and PE&RTOM transfer between ImageNet classifiers."""

import dataclasses
import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tfadv
import tfadv.cli.quiet  # Before the attack below imports TensorFlow.
from tfadv import metrics, reporting
from tfadv.data import Dataset
from tfadv.reporting.studies.pe_rtom import MODELS

# Each row of the tables, and the folder of its images.
METHODS = {
    "Enhanced image": "enhanced",
    "TIM": "tim",
    "DI-TIM": "ditim",
    "PE&RTOM": "pertom",
    "PE&RTOM, budget around the enhanced image": "pertom-centred",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Enhance(tfadv.attacks.Attack):
    """PE&RTOM's start, before it is projected."""

    def init(self, task: Any) -> Any:
        return {"delta": task.region.project(tfadv.attacks.parts.perlin_start()(task))}

    def update(self, state: Any, feedback: Any, task: Any) -> Any:
        return state, feedback.step >= 0


def main(
    images: Path,
    *,
    model: Sequence[str] = MODELS,
    source: Sequence[str] = ("resnet152", "inception_v4"),
    count: int = 2000,
    eps: float = 8,
    steps: int = 10,
    bfloat16: bool = False,
    seed: int = 0,
    out: Path = Path("runs/pe-rtom"),
    overwrite: bool = False,
) -> None:
    """Craft on each source, score the saved PNGs on every model, and write the paper's tables.

    Args:
        images: ImageNet's validation images in a folder for each class, or any images with a CSV.
        model: A pretrained model's name, or name=FILE for local weights; repeat it for several.
        source: One of those names to craft on; repeat it for several.
        count: The most images to use, among those that every model gets right.
        eps: The L∞ budget, of 255.
        steps: Steps of eps / steps each.
        bfloat16: Search in reduced precision. Scores are still taken in float32.
        seed: Fixes the sample and the attacks' random draws.
        out: The folder for the tables, figures and examples.
        overwrite: Replace the study that is in that folder.
    """
    models = {Path(given.partition("=")[0]).stem: given for given in model}
    if len(models) < 2 or not set(source) <= models.keys():
        raise tfadv.InputError(f"Expected two or more models, with the sources among {[*models]}.")
    script = Path(__file__).parents[1] / "datasets" / "imagenet.py"
    with tfadv.storage.staged(out, overwrite) as folder:
        data = tfadv.utils.usercode.find(f"{script}:open_photographs")(images)
        rows = tfadv.utils.usercode.find(f"{script}:pick")(data, model, count, seed)
        batches = np.split(rows, range(32, len(rows), 32))
        for name in source:
            gc.collect()  # One model is in memory at a time.
            crafter = tfadv.Classifier(models[name], bfloat16=bfloat16)
            for i, batch in enumerate(batches):
                craft(crafter, data.take(batch), eps, steps, seed + i, folder / "examples" / name)
            del crafter
        saved = {
            (name, method): Saved(folder / "examples" / name / inner, data)
            for name in source
            for method, inner in METHODS.items()
        }
        fooled: dict[Any, Any] = {key: {} for key in saved}
        for name, given in models.items():
            gc.collect()
            target = tfadv.Classifier(given)
            for key, each in saved.items():
                wrong = [target.predict(each[batch]) != data.y[batch] for batch in batches]
                fooled[key][name] = np.concatenate(wrong)
            del target
        quality = {key: likeness(data, each, batches) for key, each in saved.items()}
        summary = summarise(fooled, quality) | {"rows": len(rows), "data": data.source}
        summary["settings"] = {"eps": eps, "steps": steps, "seed": seed, "bfloat16": bfloat16}
        summary["sheet"] = sheet(data, rows[:4], [saved[source[0], m] for m in METHODS], folder)
        text = reporting.redraw(summary, folder)
        tfadv.storage.write_results(folder, summary)
    print(f"{text}\n\nSaved in {out}")


def craft(model: Any, data: Dataset, eps: float, steps: int, seed: int, folder: Path) -> None:
    def run(attack: Any, x: Any, budget: float = eps) -> NDArray[np.uint8]:
        threat = tfadv.Threat("linf", budget)
        options: dict[str, Any] = {"threat": threat, "seed": seed, "early_stop": False}
        return tfadv.run(model, x, data.y, attack=attack, **options).adversarial

    enhanced = run(Enhance(), data.x, 255)
    ditim = tfadv.DITIM(steps=steps)
    attacks = tfadv.TIM(steps=steps), ditim, tfadv.PERTOM(steps=steps)
    examples = enhanced, *(run(attack, data.x) for attack in attacks), run(ditim, enhanced)
    assert data.files is not None
    for inner, x in zip(METHODS.values(), examples, strict=True):
        tfadv.data.write_images(folder / inner, data.files, x)


class Saved:
    """A folder of examples, read by the row numbers of the clean data."""

    def __init__(self, folder: Path, clean: Dataset):
        self.clean = clean
        self.data = tfadv.data.load(folder)

    def __getitem__(self, rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        assert self.data.files is not None and self.clean.files is not None
        place = {name: row for row, name in enumerate(self.data.files)}
        return self.data.x[[place[n if n in place else f"{n}.png"] for n in self.clean.files[rows]]]


def likeness(data: Dataset, saved: Saved, batches: list[NDArray[np.intp]]) -> NDArray[np.float64]:
    """Each image's PSNR, SSIM and L∞ distance from the clean one."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    return np.array(
        [
            [peak_signal_noise_ratio(a, b), structural_similarity(a, b, channel_axis=-1)]
            + [abs(a.astype(int) - b).max()]
            for batch in batches
            for a, b in zip(data.x[batch], saved[batch], strict=True)
        ]
    )


def summarise(fooled: dict[Any, Any], quality: dict[Any, Any]) -> dict[str, Any]:
    """Means are taken over each image's pairs first, since an image's outcomes go together."""

    def black_box(method: str) -> NDArray[np.float64]:
        pairs = [(s, hits) for (s, m), hits in fooled.items() if m == method]
        return np.mean([row for s, hits in pairs for t, row in hits.items() if t != s], axis=0)

    def measures(method: str) -> dict[str, float]:
        psnr, ssim, linf = np.concatenate([q for (_, m), q in quality.items() if m == method]).T
        return {"psnr": psnr.mean(), "ssim": ssim.mean(), "largest_linf": linf.max()}

    return {
        "transfer": [
            {"source": source, "method": method, "target": target, "success_rate": row.mean()}
            | {"interval": metrics.interval(row)}
            for (source, method), hits in fooled.items()
            for target, row in hits.items()
        ],
        "methods": {
            method: measures(method) | {"black_box": metrics.mean_and_margin(black_box(method))}
            for method in METHODS
        },
        "gains": {
            other: metrics.mean_and_margin(black_box("PE&RTOM") - black_box(other))
            for other in ("TIM", "DI-TIM")
        },
    }


def sheet(data: Dataset, rows: NDArray[np.intp], saved: list[Saved], folder: Path) -> Any:
    """Save the pictures that the figures show. Returns each photograph's credit."""
    noise = tfadv.attacks.perlin.fractal_noise(np.zeros(1, "u8"), (299, 299), np.array([10]), 10)[0]
    pictures = np.stack([data.x[rows], *(each[rows] for each in saved)], axis=1)
    np.savez_compressed(folder / "pictures.npz", noise=noise, pictures=pictures)
    return {"credits": data.credits(rows), "titles": ["Clean", *METHODS]}


if __name__ == "__main__":
    tfadv.cli.script(main)
