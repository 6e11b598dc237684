"""Peak memory of a process that reads a large CSV, and of one that attacks many classes."""

import tempfile
from pathlib import Path

from timing import process

import tfadv

_MANY_CLASSES = """
import keras, numpy as np, tfadv
model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(10_000, "softmax")])
x = np.random.default_rng(0).normal(size=({count}, 16)).astype("float32")
tfadv.evaluate(model, x, attacks="fgsm", eps=0.1)
"""
_WRITE = (
    "import tfadv; tfadv.data.write_table({!r}, tfadv.data.generate_flows(200_000, columns=80))"
)


def main() -> None:
    """Seconds and GB of whole processes, on generated data."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "flows.csv"))
        process("-c", _WRITE.format(path))
        read = f"import tfadv; tfadv.data.load({path!r})"
        table = [["Read a CSV of 200,000 × 80, an array of 0.13 GB", *process("-c", read)]]
    for count in (2000, 100_000):
        job = _MANY_CLASSES.format(count=count)
        table.append([f"FGSM on {count:,} samples of 10,000 classes", *process("-c", job)])
    print(tfadv.reporting.markdown(["", "seconds", "peak GB"], table))


if __name__ == "__main__":
    tfadv.cli.script(main)
