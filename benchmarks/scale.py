"""Time and memory of whole commands, on generated files of real size. Needs 6 GB of disk."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import process, timed

import tfadv

ROOT = Path(__file__).parents[1]
MOORE_ROWS, MOORE_TEST_ROWS = 377_526, 23_081


def commands(folder: Path) -> Iterator[list[str]]:
    yield ["tfadv --help", *process("-m", "tfadv", "--help")]
    yield ["tfadv demo", *process("-m", "tfadv", "demo", "--out", folder / "demo")]


def radio(folder: Path) -> Iterator[list[str]]:
    for rows in (25_000, 250_000):
        process(ROOT / "datasets/radioml.py", path := folder / f"{rows}.h5", "--rows", rows)
        options = "--attack", "fgsm", "--eps", 0.03, "--out", folder / f"run-{rows}"
        cost = process("-m", "tfadv", "evaluate", tfadv.models.RADIO_CNN, path, *options)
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

    from subjects import flow_classifier  # A child process counts its parent's memory, so last.

    data = tfadv.data.generate_flows(10_000 + MOORE_TEST_ROWS)
    model, test = flow_classifier(data), data.take(tfadv.data.select(data)[10_000:])
    for attack, threat in (("fgsm", tfadv.Threat("linf", 0.1)), ("deepfool", tfadv.Threat("l2"))):
        for call in ("first", "second"):
            seconds, _ = timed(
                functools.partial(tfadv.run, model, test, attack=attack, threat=threat)
            )
            yield [f"{attack} on {len(test):,} flows, {call} call", f"{seconds:.2f}", ""]


def main(*, only: str = "") -> None:
    """Print each job's seconds and peak memory.

    Args:
        only: commands, radio or flows.
    """
    with tempfile.TemporaryDirectory() as folder:
        jobs = [job for job in (commands, radio, flows) if only in job.__name__]
        rows = [row for job in jobs for row in job(Path(folder))]
    print(tfadv.figures.markdown(["", "seconds", "peak GB"], rows))


if __name__ == "__main__":
    tfadv.cli.script(main)
