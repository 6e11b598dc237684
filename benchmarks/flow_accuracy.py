"""LeNet-5's accuracy under each scaling, beside gradient-boosted trees on the same split."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

import tfadv

SCALINGS = ("minmax", "log")


def main(*tables: Path) -> None:
    """Train on 70% of each ARFF or CSV file, and score on the rest."""
    script = Path(__file__).parents[1] / "train/moore.py"
    split, train = (tfadv.utils.usercode.find(f"{script}:{name}") for name in ("split", "train"))
    rows = []
    for table in tables:
        data = tfadv.data.load(table)
        seen, unseen = split(data, 0)
        known = data.take(seen)
        test = data.take(unseen)
        with tempfile.TemporaryDirectory() as folder:
            models = [train(data, seen, Path(folder, f"{s}.keras"), s) for s in SCALINGS]
        models.append(HistGradientBoostingClassifier(random_state=0).fit(known.x, known.y))
        rows.append([table.name, *(f"{np.mean(m.predict(test.x) == test.y):.1%}" for m in models)])
    print(tfadv.reporting.markdown(["", *(f"LeNet-5, {s}" for s in SCALINGS), "trees"], rows))


if __name__ == "__main__":
    tfadv.cli.script(main)
