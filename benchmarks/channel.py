"""What a radio perturbation does through a channel, on generated frames that it was not fit to."""

import time
from pathlib import Path

import numpy as np

import tfadv
import tfadv.cli.quiet
from tfadv.radio import Channel
from tfadv.reporting import markdown


def main(*models: Path, rows: int = 480, psr: float = -10, seed: int = 0) -> None:
    """Print two tables for each model.

    Args:
        models: The default is the embedded CNN.
        rows: How many frames to score. The search for each frame takes a quarter as many.
        psr: The power of the baselines, in dB.
        seed: Fixes the frames and the draws.
    """
    levels = range(20, 31, 2)
    fitting = tfadv.data.generate_radio(960, levels, 2 * seed + 1000)
    frames = tfadv.data.generate_radio(rows, levels, 2 * seed + 1001)
    for path in models or (tfadv.models.RADIO_CNN,):
        model = tfadv.Classifier(path)
        print(path.name)
        print(universal(model, fitting, frames, psr, seed), flush=True)
        print(searched(model, frames.take(np.arange(rows // 4)), seed), flush=True)


def universal(
    model: tfadv.Classifier, fitting: object, frames: object, psr: float, seed: int
) -> str:
    """Under any delay and phase."""
    channel = Channel(delay=1024, phase=True)
    band = tfadv.radio.occupied_band(tfadv.data.load(fitting).sample())
    half = psr - 10 * np.log10(2)
    cases = [("noise", psr), ("in-band noise", psr), ("PCA", psr)]
    cases += [("in-band noise", half), ("universal", half), ("universal", psr)]
    rows = []
    for name, level in cases:
        began = time.perf_counter()
        attack: tfadv.attacks.Method = tfadv.Noise(band=band if "band" in name else None)
        if "noise" not in name:
            options = {"psr": level, "channel": channel, "pca": name == "PCA", "seed": seed}
            attack = tfadv.Universal(perturbation=tfadv.fit_universal(model, fitting, **options))  # type: ignore[arg-type]
        seconds = time.perf_counter() - began
        threat = tfadv.Threat("l2", psr=level, channel=channel)
        result = tfadv.run(model, frames, attack=attack, threat=threat, seed=seed)
        accuracies = f"{result.clean_accuracy:.1%}", f"{result.robust_accuracy:.1%}"
        rows.append([name, f"{level:.0f}", *accuracies, f"{seconds:.1f}"])
    return markdown(["Perturbation", "PSR (dB)", "Clean", "Accuracy", "Fit (s)"], rows)


def searched(model: tfadv.Classifier, frames: tfadv.data.Dataset, seed: int) -> str:
    """PGD at its whole budget, judged by a channel in NumPy: a delay of up to 4, and any phase."""
    rng = np.random.default_rng(seed)
    clean = tfadv.radio.to_complex(frames.x[:])
    omega = 2 * np.pi * np.fft.fftfreq(clean.shape[1])

    def fooled(result: tfadv.Result) -> float:
        spectrum = np.fft.fft(tfadv.radio.to_complex(result.adversarial) - clean)
        delay, turn = rng.random((2, len(clean), 1))
        received = clean + np.fft.ifft(spectrum * np.exp(2j * np.pi * turn - 4j * delay * omega))
        wrong = model.predict(received.astype(np.complex64)) != result.y
        return float(wrong[result.attacked].mean())

    rows = []
    for level in (-30, -25, -20):
        row = [f"{level}"]
        for channel in (None, Channel(delay=4, phase=True)):
            threat = tfadv.Threat("l2", psr=level, channel=channel)
            result = tfadv.run(model, frames, attack="pgd", threat=threat, early_stop=False)
            row.append(f"{np.mean([fooled(result) for _ in range(16)]):.1%}")
        rows.append(row)
    return markdown(["PSR (dB)", "Fooled, not searched", "Fooled, searched over it"], rows)


if __name__ == "__main__":
    tfadv.cli.script(main)
