"""Time and memory of whole commands, on generated files of real size. Needs 6 GB of disk."""

import functools
import mmap
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import process, timed

import tfadv

ROOT = Path(__file__).parents[1]
# Not through tfadv.models, which imports TensorFlow: a child process counts its parent's memory.
RADIO_CNN = ROOT / "tfadv/models/radio_cnn.keras"
MOORE_ROWS = 377_526
MOORE_TEST_ROWS = 23_081


def commands(folder: Path) -> Iterator[list[str]]:
    yield ["tfadv --help", *process("-m", "tfadv", "--help")]
    yield ["tfadv demo", *process("-m", "tfadv", "demo", "--out", folder / "demo")]
    yield ["tfadv report", *process("-m", "tfadv", "report", folder / "demo")]
    yield ["tfadv export", *process("-m", "tfadv", "export", RADIO_CNN, folder / "saved")]


def radio(folder: Path) -> Iterator[list[str]]:
    for rows in (25_000, 250_000):
        process(ROOT / "datasets/radioml.py", path := folder / f"{rows}.h5", "--rows", rows)
        options = "--attack", "fgsm", "--eps", 0.03, "--out", folder / f"run-{rows}"
        cost = process("-m", "tfadv", "evaluate", RADIO_CNN, path, *options)
        yield [f"FGSM on {rows:,} frames of HDF5 ({path.stat().st_size / 1e9:.2f} GB)", *cost]


def flows(folder: Path) -> Iterator[list[str]]:
    tfadv.data.write_table(part := folder / "part.arff", tfadv.data.generate_flows(4000))
    header, _, body = part.read_text().partition("@DATA\n")
    lines = body.splitlines(keepends=True)
    with (table := folder / "flows.arff").open("w") as file:
        file.write(f"{header}@DATA\n")
        file.writelines(lines[row % len(lines)] for row in range(MOORE_ROWS))
    cost = process(ROOT / "datasets/moore.py", table, "--out", folder / "idx")
    yield [f"ARFF to IDX, {MOORE_ROWS:,} × 248", *cost]
    rules = "rules", table, "--out", folder / "rules.toml"
    yield ["tfadv rules, on that file", *process("-m", "tfadv", *rules)]

    from subjects import flow_classifier  # It imports TensorFlow, so last.

    data = tfadv.data.generate_flows(10_000 + MOORE_TEST_ROWS)
    model = flow_classifier(data)
    test = data.take(tfadv.data.select(data)[10_000:])
    for attack, threat in (("fgsm", tfadv.Threat("linf", 0.1)), ("deepfool", tfadv.Threat("l2"))):
        for call in ("first", "second"):
            seconds, _ = timed(
                functools.partial(tfadv.run, model, test, attack=attack, threat=threat)
            )
            yield [f"{attack} on {len(test):,} flows, {call} call", f"{seconds:.2f}", ""]


def calls(_folder: Path) -> Iterator[list[str]]:
    """A thousand calls, with changing budgets, row counts, attacks and seeds."""
    model = tfadv.Classifier(RADIO_CNN)
    frames = tfadv.data.generate_radio(16)
    began = time.perf_counter()
    for call in range(1, 1001):
        attack = (tfadv.PGD(steps=1 + call % 4), tfadv.FGSM(), tfadv.DeepFool(steps=2))[call % 3]
        threat = tfadv.Threat("linf", call / 10_000)
        tfadv.run(model, frames.x[: 1 + call % 16], attack=attack, threat=threat, seed=call)
        if call in (100, 500, 1000):
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
            seconds = time.perf_counter() - began
            yield [f"in use after {call:,} calls", f"{seconds:.1f}", f"{resident / 1e9:.3f}"]


def main(*, only: str = "") -> None:
    """Print each job's seconds and peak memory.

    Args:
        only: commands, radio, flows or calls.
    """
    with tempfile.TemporaryDirectory() as folder:
        jobs = [job for job in (commands, radio, flows, calls) if only in job.__name__]
        rows = [row for job in jobs for row in job(Path(folder))]
    print(tfadv.reporting.markdown(["", "seconds", "peak GB"], rows))


if __name__ == "__main__":
    tfadv.cli.script(main)
