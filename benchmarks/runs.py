"""What keeping a run costs: its shards, its files, its report and a cluster's scheduling."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import subjects
from timing import process, timed

import tfadv
from tfadv.evaluation import cluster, evaluate, examples
from tfadv.storage.checkpoints import FolderCheckpoints


@contextlib.contextmanager
def clocked(owner: Any, name: str) -> Iterator[list[float]]:
    """The seconds of each call of a function, while the block runs."""
    original = getattr(owner, name)
    times = []

    def call(*arguments: Any) -> Any:
        seconds, value = timed(lambda: original(*arguments))
        times.append(seconds)
        return value

    with mock.patch.object(owner, name, call):
        yield times


def saving(name: str, model: Any, data: Any, out: Path, **options: Any) -> list[str]:
    with (
        clocked(FolderCheckpoints, "put") as shards,
        clocked(examples, "save") as files,
        clocked(evaluate, "redraw") as report,
    ):
        total, _ = timed(lambda: tfadv.evaluate(model, data, out=out, **options))
    return [name, f"{total:.1f}", *(f"{sum(each) / total:.1%}" for each in (shards, files, report))]


def answer(copies: int, x: Any) -> dict[str, Any]:
    """No work, and as many examples as a run of five budgets sends back."""
    return {f"{i}/x": x + i for i in range(copies)}


def scheduling(folder: Path) -> None:
    with cluster.connected(2, None) as client:
        for name, x in (("empty", np.zeros(1)), ("8 MB, and 40 MB back", np.ones(2**21, "f4"))):
            store = FolderCheckpoints(40, folder / str(len(x)), {}, False)
            work = functools.partial(answer, 5)

            def send(count: int) -> None:
                for number, arrays in cluster.spread(client, work, enumerate([x] * count)):  # noqa: B023
                    store.put(number, "", arrays)  # noqa: B023

            send(8)
            print(f"A shard that is {name}: {1000 * timed(lambda: send(40))[0] / 40:.0f} ms.")


def main() -> None:
    """Time a radio and a flow run with the default attack, and two local workers."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flows = tfadv.data.generate_flows(110_000, columns=23)
        frames = tfadv.data.generate_radio(256, seed=11)
        model = subjects.flow_classifier(flows)
        table = [
            saving("Auto, 256 frames", tfadv.models.RADIO_CNN, frames, folder / "radio"),
            saving("Auto, 10,000 flows", model, flows, folder / "few", limit=10_000),
            saving("PGD, 100,000 flows", model, flows, folder / "flows", attacks="pgd"),
        ]
        print(
            tfadv.reporting.markdown(["", "seconds", "shards", "examples' files", "report"], table)
        )
        seconds, _ = process("-m", "tfadv", "report", folder / "flows")
        size = (folder / "flows/report.html").stat().st_size / 1e6
        print(f"\ntfadv report of 100,000 rows: {seconds} s, and a page of {size:.2f} MB.")
        scheduling(folder)


if __name__ == "__main__":
    tfadv.cli.script(main)
