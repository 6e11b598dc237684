"""The gate passes only on evidence."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import tfadv
from tfadv import Classifier, InputError
from tfadv.data import Column, Dataset
from tfadv.evaluation.gate import outcome
from tfadv.evaluation.samples import Selection
from tfadv.reporting import words

pytestmark = pytest.mark.usefixtures("graph_mode")

Y = np.arange(120) % 3
X = np.float32(np.eye(3)[Y] * np.array([5, 5, 0.1])[Y, None])  # The last class is frail.
MODEL = Classifier(lambda x: x, classes=["Benign", "DoS", "Port Scan"])


def gate(data, least, model=MODEL, **options):
    run = tfadv.evaluate(model, data, eps=0.3, min_robust_accuracy=least, **options)
    return run["gate"], words.gate(run.results)


@pytest.mark.parametrize(
    ("name", "dropped"), [("PortScan", 0), ("port_scan", 0), ("Nmap", 40), (None, 40)]
)
def test_g1_a_class_is_matched_or_counts_as_broken(name, dropped):
    frame = pd.DataFrame(X).assign(label=np.array(["Benign", "DoS", name])[Y])
    found, text = gate(frame, 0.9, scale=1)
    assert found["robust_accuracy"] == pytest.approx(2 / 3) and not found["passed"]
    assert text.startswith("FAILED: robust accuracy 66.67% is below the required 90.0%.")
    assert found["dropped"] == dropped and ("40 dropped" in text) == bool(dropped)


def test_g1_dropped_samples_keep_their_share_under_a_limit():
    data = X, np.array(["Benign", "DoS", "Nmap"])[Y]
    assert gate(data, 0.6, limit=20)[0]["robust_accuracy"] == pytest.approx(2 / 3)
    assert gate(data, 0.9, only=["Benign", "DoS"])[1].startswith("PASSED: robust accuracy 100.0%")


@pytest.mark.parametrize("attack", [tfadv.Noise(), tfadv.Auto(steps=1, queries=1)])
def test_g2_a_gate_runs_auto(attack):
    run = tfadv.evaluate(MODEL, (X, Y), attacks=attack, eps=0.06, min_robust_accuracy=0.7)
    assert [entry["attack"] for entry in run["attacks"]] == [attack.name, "auto"]
    assert run["gate"]["robust_accuracy"] == 2 / 3 and not run["gate"]["passed"]


def test_g2_too_few_samples_cannot_tell():
    found, text = gate((X, Y), 0.95, only="DoS", limit=4)
    assert found["robust_accuracy"] == 1 and not found["passed"] and "too few" in text
    needed = found["samples_needed"]
    lows = [tfadv.metrics.interval(np.ones(n, bool))[0] for n in (needed - 1, needed)]
    assert lows[0] < 0.95 <= lows[1]


def test_untested_samples_count_as_broken():
    (tested,) = tfadv.evaluate(MODEL, (X, Y), attacks="noise", eps=0).verdicts
    untested = dataclasses.replace(tested, masked=Y == 0)
    selection = Selection(Dataset(x=X), np.arange(120), 0, 1, spare=[], benign=[])
    found = outcome(0.9, [tfadv.Noise(), tfadv.Auto()], [tested, untested], selection, False)
    assert (found["robust_accuracy"], found["untested"], found["passed"]) == (2 / 3, 40, False)


def test_g3_a_table_in_which_nothing_may_change():
    x, y = np.float64([[0, 0], [0, 1], [1, 0], [1, 1]] * 8), np.array([0, 0, 1, 1] * 8)
    nominal = Dataset(x=x, y=y, columns=(Column("a", ("0", "1")), Column("b", ("0", "1"))))
    numeric = Dataset(x=x, y=y, columns=(Column("a"), Column("b")))
    model = Classifier(lambda x: 4 * x[:, :1] - 2)
    for data, options, cause in [
        (nominal, {}, "each column is nominal"),
        (numeric, {"freeze": ["a", "b"]}, "frozen"),
        (numeric, {"integer": ["a", "b"]}, "needs a budget of at least 2"),
        ((x, y), {"mask": [0, 0]}, "mask is false"),
    ]:
        with pytest.raises(InputError, match=f"may change.*{cause}"):
            gate(data, 0.9, model, **options)


def test_too_few_samples_cannot_show_that_a_baseline_holds(tmp_path, blank_figures):
    options = {"eps": 0.3, "only": "DoS"}
    wrong = Classifier(lambda x: -x, classes=MODEL.classes)
    for limit, model, passed in ((2, wrong, False), (17, MODEL, False), (18, MODEL, True)):
        old = tmp_path / str(limit)
        tfadv.evaluate(MODEL, (X, Y), limit=limit, out=old, **options)
        new = tfadv.evaluate(model, (X, Y), limit=limit, baseline=old, **options)
        assert new["gate"]["passed"] == passed
        assert ("FAILED: too few samples to tell" in words.gate(new.results)) != passed
