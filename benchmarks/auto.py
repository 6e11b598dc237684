"""Auto beside the lowest robust accuracy that ART's and Foolbox's attacks reach together."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from peers import Peer, distances, peers
from subjects import Subject
from timing import timed

# isort: split
import tensorflow as tf
from art.attacks.evasion import AutoProjectedGradientDescent
from foolbox import attacks

import tfadv
from tfadv.reporting import markdown

SHARES = (0.003, 0.01, 0.03, 0.1, 0.3)


def compare(subject: Subject, norm: Any, batch: int) -> None:
    budgets = [
        float(f"{s * (subject.x[0].size ** 0.5 if norm == 'l2' else 1):.2g}") for s in SHARES
    ]
    reach = float(abs(subject.x).max()) + 1
    art, _, foolbox = peers(subject, (-reach, reach))
    art.model._model = tf.function(art.model.model)
    art.batch_size = foolbox.batch_size = batch
    wrong = distances(subject, subject.x, norm)
    table = []
    found = []
    spent = []

    def note(name: str, seconds: float, each_budget: Any, median: str = "") -> None:
        accuracy = [np.mean(d > e * (1 + 1e-5)) for d, e in zip(each_budget, budgets, strict=True)]
        table.append([name, *(f"{a:.1%}" for a in accuracy), median, f"{seconds:.1f}"])
        found.append(accuracy)
        spent.append(seconds)

    def middle(nearest: Any) -> str:
        return f"{np.median(nearest[wrong > 0]):.4g}"

    def fixed(name: str, peer: Peer, make: Any) -> None:
        peer.run(make(budgets[2], 2), subject, budgets[2])
        runs = [timed(partial(peer.run, make(eps), subject, eps)) for eps in budgets]
        each = [np.minimum(distances(subject, x, norm), wrong) for _, x in runs]
        note(name, sum(seconds for seconds, _ in runs), each)

    def apgd(eps: float, steps: int = 100) -> Any:
        order = np.inf if norm == "linf" else 2
        options = {"batch_size": batch, "verbose": False}
        return AutoProjectedGradientDescent(
            art.model, order, eps, 2 * eps, steps, False, 1, **options
        )

    def pgd(eps: float, steps: int = 40) -> Any:
        return (attacks.LinfPGD if norm == "linf" else attacks.L2PGD)(
            rel_stepsize=0.25, steps=steps
        )

    fixed("ART APGD", art, apgd)
    fixed("Foolbox PGD", foolbox, pgd)
    smallest: dict[str, Any] = {
        "FMN": attacks.LInfFMNAttack() if norm == "linf" else attacks.L2FMNAttack()
    }
    if norm == "l2":
        smallest["DDN"] = attacks.DDNAttack()
        rate = 0.003 if subject.x[0].size > 1000 else 0.01
        smallest["C&W"] = attacks.L2CarliniWagnerAttack(5, 100, rate, initial_const=0.1)
    for name, attack in smallest.items():
        seconds, examples = timed(partial(foolbox.run, attack, subject))
        nearest = np.minimum(distances(subject, examples, norm), wrong)
        note(f"Foolbox {name}", seconds, [nearest] * len(budgets), middle(nearest))
    lowest = np.min(found, axis=0)
    combined = sum(spent)
    table.append(["The peers' lowest", *(f"{a:.1%}" for a in lowest), "", f"{combined:.1f}"])

    model = tfadv.Classifier(subject.model, bounds=(-reach, reach))
    sweep = partial(tfadv.sweep, model, subject.x, subject.y, attack="auto", budgets=budgets)
    first, _ = timed(partial(sweep, threat=tfadv.Threat(norm)))
    seconds, results = timed(partial(sweep, threat=tfadv.Threat(norm)))
    each = [distances(subject, result.adversarial, norm) for result in results]
    note(f"Auto (first call {first:.1f} s)", seconds, each, middle(results[0].smallest))
    title = f"{subject.name}, {norm}, clean {np.mean(wrong > 0):.1%}"
    print(f"\n{markdown([title, *budgets, 'median', 'seconds'], table)}")
    excess = np.max(found[-1] - lowest) * len(subject.x)
    print(f"Auto: {seconds / combined:.1%} of the time, {excess:+.0f} rows at worst.", flush=True)


def sparse(subject: Subject) -> None:
    """The fewest changed points, each kept within its own frame's range."""
    peak = abs(subject.x).max(axis=(1, 2), keepdims=True)
    threat = tfadv.Threat("l0", bounds=(-peak, peak))
    table = []
    for name in ("fmn", "sigmazero"):
        result = tfadv.run(subject.model, subject.x, subject.y, attack=name, threat=threat)
        count = np.median(result.nearest[result.attacked])
        fell = result.attacked & result.success
        power = np.median(tfadv.radio.psr_db(result[fell]))
        cells = f"{result.success_rate:.1%}", f"{count:g} ({count / subject.x[0].size:.2%})"
        table.append([name, *cells, f"{power:.1f}", f"{1000 * result.seconds / len(result):.0f}"])
    headings = [f"{subject.name}, L0", "success", "median points", "median PSR dB", "ms a frame"]
    print(f"\n{markdown(headings, table)}", flush=True)


def under_rules(path: Path, flows: Any, rules: str) -> None:
    """The same rows in their own units, where only possible flows count."""
    model = tfadv.Classifier(path)
    table = []
    for name, own in (("auto", None), ("pgd", rules), ("capgd", rules), ("auto", rules)):
        threat = tfadv.Threat("linf", rules=own)
        with warnings.catch_warnings(action="ignore"):
            results = tfadv.sweep(model, flows, attack=name, threat=threat, budgets=SHARES)
        table.append(
            [name + ", with rules" * bool(own), *(f"{r.robust_accuracy:.1%}" for r in results)]
        )
    print(f"\n{markdown([path.stem, *SHARES], table)}", flush=True)


def main(
    *models: Path, table: Path | None = None, rules: str | None = None, rows: int = 200
) -> None:
    """Compare under L∞ and L2, at five budgets.

    Args:
        models: Models from train/radio.py, or with --table from train/moore.py.
        table: The flows that the models were trained on. Their held-out rows are used.
        rules: That table's rules.
        rows: How many rows to attack.
    """
    np.random.seed(0)
    tf.random.set_seed(0)
    data = (
        tfadv.data.load(table) if table else tfadv.data.generate_radio(rows, range(20, 31, 2), 11)
    )
    for path in models:
        model = tfadv.Classifier(path)
        seen: Any = model.split.training_rows(data) if model.split else []
        own = data.take(
            tfadv.data.select(data, np.setdiff1d(np.arange(len(data)), seen), limit=rows)
        )
        x = model.encoding.inputs(own.x[:]) if model.encoding else own.x
        subject = Subject(path.stem, model.model, x, own.y)
        for norm in ("linf", "l2"):
            compare(subject, norm, rows if table else 100)
        if table is None:
            sparse(subject)
        elif rules:
            under_rules(path, own, rules)


if __name__ == "__main__":
    tfadv.cli.script(main)
