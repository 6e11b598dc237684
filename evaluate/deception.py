"""The deception-traffic study: FGSM, DeepFool and C&W against LeNet-5 on a table of flows."""

import dataclasses
import itertools
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np

import tfadv
import tfadv.cli.quiet  # Before any model imports TensorFlow.
from tfadv import metrics, reporting
from tfadv.diagnosis import breaches

BUDGETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
Results = dict[str, tfadv.Result]


def main(
    *tables: Path,
    out: Path = Path("runs/deception"),
    label: str | None = None,
    benign: str | None = None,
    rules: str | None = None,
    scaling: Literal["minmax", "log", "standard"] = "minmax",
    eps: float = 0.1,
    steps: int = 8000,
    limit: int | None = None,
    prove: float = 0,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Train on 70% of the rows, attack the rest, and write the paper's tables and figures.

    Args:
        tables: ARFF or CSV files, or a folder from datasets/moore.py. Without any, a table is
            generated.
        out: The folder for the model, tables, figures and perturbed rows.
        label: The class column, if it is not the last one or called label or class.
        benign: A detector's benign class. Reports how many other rows are taken for it.
        rules: A TOML file of the table's rules, or the name of a shipped one, such as moore.
        scaling: How each feature is scaled. The paper's is minmax.
        eps: FGSM's budget in the main table, in scaled units.
        steps: Training batches.
        limit: Attack a sample of this many test rows.
        prove: Seconds to spend on the rows that the attacks and the bounds leave open.
        seed: Fixes the split, the first weights and the sample.
        overwrite: Replace the study that is in that folder.
    """
    trainer = tfadv.utils.usercode.find
    script = Path(__file__).parents[1] / "train" / "moore.py"
    with tfadv.storage.staged(out, overwrite) as folder:
        data = tfadv.data.load(tables, label=label) if tables else tfadv.data.generate_flows(20_000)
        safe = None if benign is None else data.class_number(benign)
        seen, unseen = trainer(f"{script}:split")(data, seed)
        laws = None if rules is None else tfadv.Rules.load(rules).over(data.column_names)
        notes = [*data.notes, *(breaches(laws.book.breaches(data.x[:])) if laws else ())]
        model, deep = (
            trainer(f"{script}:train")(data, seen, folder / f"{n}.keras", scaling, steps, seed, n)
            for n in ("lenet5", "deep")
        )
        train = data.take(seen)
        test = data.take(tfadv.data.select(data, unseen, limit=limit, seed=seed))
        names = data.classes or tuple(map(str, range(model.logits(test.x[:1]).shape[1])))

        # Each feature stays within the table's range, as the paper's pixels stay within [0, 1].
        values = model.encoding.values(data.x[:])
        linf = tfadv.Threat("linf", eps, bounds=(values.min(axis=0), values.max(axis=0)))
        l2 = dataclasses.replace(linf, norm="l2", eps=None)
        attacks = {
            "FGSM": (tfadv.FGSM(), linf),
            "DeepFool": (tfadv.DeepFool(), l2),
            "C&W": (tfadv.CarliniWagner(), l2),
        }
        results = {}
        for name, (attack, threat) in attacks.items():
            results[name] = tfadv.run(model, test, attack=attack, threat=threat)
            perturbed = dataclasses.replace(test, x=results[name].adversarial)
            tfadv.data.write_table(folder / f"{attack.name}.csv", perturbed)
        curve = {
            e: tfadv.run(model, test, attack="fgsm", threat=dataclasses.replace(linf, eps=e))
            for e in BUDGETS
        }

        summary = summarise(results, model, len(names), safe)
        summary |= {"data": data.source, "classes": names, "scaling": scaling, "eps": eps}
        summary["training_accuracy"] = np.mean(model.predict(train.x) == train.y)
        summary["fgsm_by_budget"] = {e: result.success_rate for e, result in curve.items()}
        aim = summary["largest"][0] if safe is None else safe
        future = future_work({"LeNet-5": model, "Deeper": deep}, test, linf, laws, aim, seed, prove)
        found = {**results, f"Auto at {BUDGETS[4]:g}": future.pop("unconstrained")}
        future["impossible"] = {name: impossible(r, laws) for name, r in found.items() if laws}
        summary |= {
            "future": future | {"rules": laws and laws.source},
            "notes": notes,
            "seed": seed,
        }
        summary["sheets"] = sheets(results, model, summary)
        text = reporting.redraw(summary, folder)
        tfadv.storage.write_results(folder, summary)
    print(f"{text}\n\nSaved in {out}")


def summarise(results: Results, model: Any, classes: int, benign: int | None) -> dict[str, Any]:
    def entry(result: tfadv.Result) -> dict[str, Any]:
        change = model.encoding.encode(result.adversarial) - model.encoding.encode(result.original)
        return {
            "gfr": np.mean(result.prediction != result.y),
            "balanced_accuracy": metrics.balanced_accuracy(result.y, result.robust),
            "success_rate": result.success_rate,
            "median_l2": metrics.median(np.linalg.norm(change[result.attacked], axis=1)),
            "dfsct": result.seconds,
            "confusion": metrics.confusion(result.y, result.prediction, classes),
            "taken_for_benign": None if benign is None else metrics.evasion(result, benign),
        }

    clean = results["FGSM"]
    counts = np.bincount(clean.y, minlength=classes)
    return {
        "rows": len(clean),
        "test_accuracy": clean.clean_accuracy,
        "balanced_accuracy": metrics.balanced_accuracy(clean.y, clean.correct),
        "class_rows": counts,
        "largest": [k for k in np.argsort(-counts, kind="stable")[:5] if counts[k]],
        "attacks": {name: entry(result) for name, result in results.items()},
    }


def future_work(
    models: dict[str, Any],
    test: Any,
    threat: tfadv.Threat,
    rules: Any,
    aim: int,
    seed: int,
    prove: float,
) -> dict[str, Any]:
    """The paper's own list: rules, targeted attacks, a deeper model and transfer."""
    (small, lenet), (large, deep) = models.items()
    test = test.take(tfadv.data.select(test, limit=1000, seed=seed))

    def sweep(model: Any, attack: Any, rules: Any = None, target: Any = None) -> list[tfadv.Result]:
        own = dataclasses.replace(threat, rules=rules)
        options = {"attack": attack, "budgets": BUDGETS[:5], "target": target, "seed": seed}
        return tfadv.sweep(model, test, threat=own, **options)

    proofs = sweep(lenet, tfadv.Auto(prove=prove))
    runs = {f"{small}: Auto": proofs}
    if rules:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Clean rows")  # The study's notes count them.
            runs[f"{small}: Auto, with rules"] = sweep(lenet, "auto", rules)
    name = test.classes[aim] if test.classes else aim
    runs[f"{small}: Auto, aimed at {name}"] = sweep(lenet, "auto", rules=None, target=aim)
    runs[f"{large}: Auto"] = sweep(deep, "auto")
    for source, target in itertools.permutations(models):
        crafted = sweep(models[source], "mifgsm")
        runs[f"{target}: MI-FGSM from {source}"] = [
            tfadv.transfer(r, models[target], test) for r in crafted
        ]
    return {
        "rows": len(test),
        "budgets": BUDGETS[:5],
        "deep_accuracy": runs[f"{large}: Auto"][0].clean_accuracy,
        "success": {
            f"{small}: at most, by proof": [1 - metrics.mean(r.proved[r.attacked]) for r in proofs]
        }
        | {name: [result.success_rate for result in each] for name, each in runs.items()},
        "unconstrained": runs[f"{small}: Auto"][-1],
    }


def impossible(result: tfadv.Result, rules: tfadv.Rules) -> list[float]:
    """The share of the successes that break a rule, and one other than whole numbers."""
    broken = result[result.broken]
    books = rules.book, dataclasses.replace(rules, integer=()).book
    return [metrics.mean(~book.valid(broken.adversarial, broken.original)) for book in books]


def sheets(results: Results, model: Any, summary: dict[str, Any]) -> dict[str, Any]:
    """The paper's sheets of grey images, as rows of (title, image)."""
    names = summary["classes"]
    largest = summary["largest"]
    best = results["C&W"]

    def image(rows: Any, row: int) -> Any:
        return model.encoding.inputs(rows[row : row + 1])[0, ..., 0]

    def members(label: int) -> Any:
        """A class's rows, those that C&W turned first."""
        rows = np.flatnonzero(best.y == label)
        return rows[np.argsort(~(best.attacked & best.success)[rows], kind="stable")]

    each = [(names[k], image(best.original, members(k)[0])) for k in np.unique(best.y)]
    several = [
        [(names[k], image(best.original, row)) for row in members(k)[:6]] for k in largest[:4]
    ]
    common = members(largest[0])[:6]
    attacked = [
        [(f"{name}: {names[r.prediction[i]]}", image(r.adversarial, i)) for i in common]
        for name, r in results.items()
    ]
    columns = []
    for label in largest:
        row = members(label)[0]
        was = image(best.original, row)
        now = image(best.adversarial, row)
        new = best.prediction[row]
        share = np.mean(best.prediction[best.y == label] == new)
        change = f"change, up to {abs(now - was).max():.2g}"
        columns.append(
            [(names[label], was), (change, now - was), (f"{names[new]} ({share:.0%})", now)]
        )
    return {
        "classes": [each[i : i + 6] for i in range(0, len(each), 6)],
        "four-classes": several,
        "attacks": [several[0], *attacked],
        "carlini-wagner": list(zip(*columns, strict=True)),
    }


if __name__ == "__main__":
    tfadv.cli.script(main)
