"""Prepare a RadioML file for training and evaluation, or generate one in the 2018 layout."""

from pathlib import Path

import numpy as np

import tfadv

PART = 4800  # Frames in memory at once: 200 of each class.


def main(
    out: Path,
    *,
    source: Path | None = None,
    rows: int | None = None,
    snr: tuple[float, float] = (-20, 30),
    only: tuple[str, ...] = (),
    seed: int = 0,
) -> None:
    """Write an HDF5 file with X, Y and Z, and the class names in their true order.

    Args:
        out: The new .h5 file.
        source: The real RadioML 2018.01A or 2016 file. Without one, frames are generated.
        rows: How many frames to write. The default is all of the real ones, or 62,400.
        snr: The lowest and the highest SNR, in dB. Generated frames take steps of 2 dB.
        only: A class of the real file to keep; repeat it for several.
        seed: Fixes the generated frames, or the sample of the real ones.
    """
    if out.exists():
        raise tfadv.InputError(f"{out} exists; choose a new file.")
    if source is not None:
        data = tfadv.data.load(source)
        chosen = tfadv.data.select(data, classes=only, snr=snr, limit=rows, seed=seed)
        total = len(chosen)
        parts = (data.take(chosen[first : first + PART]) for first in range(0, total, PART))
    elif only:
        raise tfadv.InputError("--only chooses among a real file's classes; give --source.")
    else:
        total = rows or 62_400
        levels = np.arange(snr[0], snr[1] + 1, 2)
        seeds = np.random.default_rng(seed)
        parts = (
            tfadv.data.generate_radio(min(PART, total - first), levels, int(seeds.integers(2**63)))
            for first in range(0, total, PART)
        )
    tfadv.data.write_radioml(out, parts, generated=source is None)
    print(f"{out}: {total:,} {'generated frames' if source is None else f'frames of {source}'}")


if __name__ == "__main__":
    tfadv.cli.script(main)
