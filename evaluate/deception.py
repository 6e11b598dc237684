"""The deception-traffic study: FGSM, DeepFool and C&W against LeNet-5 on a table of flows."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

import numpy as np

import tfadv
from tfadv import figures, metrics

BUDGETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
Results = dict[str, tfadv.Result]


def main(
    *tables: Path,
    out: Path = Path("runs/deception"),
    label: str | None = None,
    benign: str | None = None,
    scaling: Literal["minmax", "log", "standard"] = "minmax",
    eps: float = 0.1,
    steps: int = 8000,
    limit: int | None = None,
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
        scaling: How each feature is scaled. The paper's is minmax.
        eps: FGSM's budget in the main table, in scaled units.
        steps: Training batches.
        limit: Attack a sample of this many test rows.
        seed: Fixes the split, the first weights and the sample.
        overwrite: Replace the study that is in that folder.
    """
    trainer = tfadv.usercode.find
    script = Path(__file__).parents[1] / "train" / "moore.py"
    with tfadv.folder.staged(out, overwrite) as folder:
        data = tfadv.data.load(tables, label=label) if tables else tfadv.data.generate_flows(20_000)
        safe = None if benign is None else data.class_number(benign)
        seen, unseen = trainer(f"{script}:split")(data, seed)
        model = trainer(f"{script}:train")(
            data, seen, folder / "lenet5.keras", scaling, steps, seed
        )
        train, test = data.take(seen), data.take(tfadv.data.select(data, unseen, limit=limit))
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
        text = "\n\n".join([*data.notes, *write_up(summary)])
        (folder / "tables.md").write_text(text + "\n", encoding="utf-8")
        draw_rates(summary, folder)
        draw_flows(results, model, summary, folder)
        tfadv.folder.write_results(folder, summary)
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


def destinations(summary: dict[str, Any], attack: str, label: int) -> str:
    """The three classes that most of a class's flows went to, with their shares."""
    shares = summary["attacks"][attack]["confusion"][label] / summary["class_rows"][label]
    order = [k for k in np.argsort(-shares, kind="stable") if k != label and shares[k]]
    return ", ".join(f"{summary['classes'][k]} {shares[k]:.0%}" for k in order[:3])


def write_up(summary: dict[str, Any]) -> list[str]:
    attacks, names, counts = summary["attacks"], summary["classes"], summary["class_rows"]
    headings = [
        "Attack",
        "GFR",
        "Balanced accuracy",
        "Correct rows fooled",
        "Median L2",
        "DFSCT (s)",
    ]
    rates = [
        [name, *(f"{a[key]:.2%}" for key in ("gfr", "balanced_accuracy", "success_rate"))]
        + [f"{a['median_l2']:.3g}", f"{a['dfsct']:.2f}"]
        for name, a in attacks.items()
    ]
    by_class = [
        [names[k], counts[k], name, f"{1 - a['confusion'][k, k] / counts[k]:.1%}"]
        + [destinations(summary, name, k)]
        for k in summary["largest"]
        for name, a in attacks.items()
    ]
    curve = summary["fgsm_by_budget"]
    return [
        f"LeNet-5 on {summary['data']}, with {summary['scaling']} scaling: training accuracy "
        f"{summary['training_accuracy']:.2%}, test accuracy {summary['test_accuracy']:.2%} "
        f"(balanced {summary['balanced_accuracy']:.2%}) on {summary['rows']:,} rows. FGSM's "
        f"budget is {summary['eps']:g}. DFSCT includes compiling the attack.",
        figures.markdown(headings, rates),
        figures.markdown(["Class", "Rows", "Attack", "SCFR", "Went to"], by_class),
        figures.markdown(
            ["FGSM's budget", *curve], [["Fooled", *map("{:.1%}".format, curve.values())]]
        ),
        *(
            f"{name}: {missed['attacked']:.1%} of the {missed['rows']:,} other rows are taken for "
            f"benign; {missed['clean']:.1%} were before."
            for name, a in attacks.items()
            if (missed := a["taken_for_benign"])
        ),
    ]


def draw_rates(summary: dict[str, Any], folder: Path) -> None:
    attacks, largest, names = summary["attacks"], summary["largest"], summary["classes"]
    with figures.drawn(folder / "rates.png", 1, 2, (9, 3.2)) as ((bars, curve),):
        heights = {f"{key}\naccuracy": summary[f"{key}_accuracy"] for key in ("training", "test")}
        heights |= {f"GFR\n{name}": attack["gfr"] for name, attack in attacks.items()}
        colours = [figures.COLOURS[i > 1] for i in range(len(heights))]
        bars.bar_label(bars.bar(list(heights), heights.values(), color=colours), fmt="{:.1%}")
        budgets = summary["fgsm_by_budget"]
        curve.semilogx(list(budgets), list(budgets.values()), marker="o")
        curve.set_xticks(BUDGETS, map("{:g}".format, BUDGETS))
        curve.set(xlabel="FGSM's budget, in scaled units", ylabel="correct rows fooled")
        for axes in (bars, curve):
            axes.set_ylim(0, 1.08)
            figures.percent(axes.yaxis)
    with figures.drawn(folder / "destinations.png", 1, 3, (12, 3.4), sharey=True) as (panels,):
        for axes, (name, attack) in zip(panels, attacks.items(), strict=True):
            shares = attack["confusion"][largest] / summary["class_rows"][largest, None]
            image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
            axes.set_xticks(range(len(names)), names, rotation=60, ha="right")
            axes.set_yticks(range(len(largest)), [names[k] for k in largest])
            axes.set_title(name)
        axes.figure.colorbar(image, label="share of the class's flows")


def draw_flows(results: Results, model: Any, summary: dict[str, Any], folder: Path) -> None:
    """The paper's sheets of grey images."""
    names, largest, best = summary["classes"], summary["largest"], results["C&W"]

    def image(rows: Any, row: int) -> Any:
        return model.encoding.inputs(rows[row : row + 1])[0, ..., 0]

    def members(label: int) -> Any:
        """A class's rows, those that C&W turned first."""
        rows = np.flatnonzero(best.y == label)
        return rows[np.argsort(~(best.attacked & best.success)[rows], kind="stable")]

    each = [(names[k], image(best.original, members(k)[0])) for k in np.unique(best.y)]
    figures.sheet(folder / "classes.png", [each[i : i + 6] for i in range(0, len(each), 6)])
    common = members(largest[0])[:6]
    one = [(names[largest[0]], image(best.original, row)) for row in common]
    figures.sheet(folder / "one-class.png", [one])
    attacked = [
        [(f"{name}: {names[r.prediction[i]]}", image(r.adversarial, i)) for i in common]
        for name, r in results.items()
    ]
    figures.sheet(folder / "attacks.png", [one, *attacked])
    columns = []
    for label in largest:
        row = members(label)[0]
        was, now, new = (
            image(best.original, row),
            image(best.adversarial, row),
            best.prediction[row],
        )
        share = np.mean(best.prediction[best.y == label] == new)
        change = f"change, up to {abs(now - was).max():.2g}"
        columns.append(
            [(names[label], was), (change, now - was), (f"{names[new]} ({share:.0%})", now)]
        )
    figures.sheet(folder / "carlini-wagner.png", list(zip(*columns, strict=True)))


if __name__ == "__main__":
    tfadv.cli.script(main)
