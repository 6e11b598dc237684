"""What a page, a comparison and the terminal say."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

import tfadv
from tfadv import InputError, metrics
from tfadv.reporting import markdown
from tfadv.reporting.style import drawn

pytestmark = pytest.mark.usefixtures("graph_mode", "in_a_folder")

GAPS = np.linspace(0.005, 0.995, 100, dtype=np.float32)
DATA = np.c_[GAPS, 0 * GAPS], np.zeros(100, int)


def run(name, lead=0.0, **options):
    """A sample is robust if its gap and the model's lead are more than twice the budget."""
    options = {"eps": [0.1, 0.3], "out": name} | options
    return tfadv.evaluate(lambda x: x + [lead, 0.0], DATA, **options)


@pytest.mark.parametrize(("gain", "loss"), [(0.2, 0.1), (0.03, 0.03), (0.1, 0.0)])
def test_the_paired_interval_covers_the_truth_95_times_in_100(gain, loss):
    draws = np.random.default_rng(0).choice(
        [1, -1, 0], (2000, 100), p=[gain, loss, 1 - gain - loss]
    )
    low, high = np.transpose([metrics.paired_interval(changes) for changes in draws])
    assert 0.93 < np.mean((low <= gain - loss) & (gain - loss <= high)) < 0.985


def test_p1_a_comparison_is_at_one_budget_and_paired(command, blank_figures):
    run("plain")
    run("hard", 0.25)
    run("other", limit=50, bounds=(0, 1))
    _, out, _ = command("report", "plain", "hard", "--out", "both")
    assert "of 0.3 in the data's units" in out and "Warning" not in out
    assert "40.0% for plain, and 65.0% for hard (significantly better: +25.0 points; " in out
    assert "95% interval +15.9 to +33.1)" in out
    assert command("report", "both")[1] == out
    _, out, _ = command("report", "plain", "other", "--out", "unlike")
    assert "differ in the bounds" in out and "different samples" in out
    run("far", eps=0.2)
    assert "share no budget" in command("report", "plain", "far", "--out", "apart")[1]


def test_a_baseline_fails_a_gate_only_on_a_significant_fall(blank_figures):
    run("old")
    for lead, passed in ((0.1, True), (-0.02, True), (-0.1, False)):
        new = run(None, lead, eps=0.3, baseline="old")
        assert new["gate"]["passed"] == passed
        assert new["gate"]["baseline"]["after"] == pytest.approx(0.4 + lead)
    assert "FAILED: robust accuracy fell from the baseline's 40.0% (-10.0 points" in repr(new)
    unlike = {
        "at the budget 0.2": {"eps": 0.2},
        "other samples": {"limit": 9},
        "the norm": {"norm": "l2"},
        "the mask": {"mask": [True, False]},
        "the budget's unit, the scale": {"scale": [1, 2]},
        "replace its baseline": {"out": "old", "overwrite": True},
    }
    for message, options in unlike.items():
        with pytest.raises(InputError, match=message):
            run(None, baseline="old", **{"eps": 0.3} | options)
    shutil.rmtree("old/examples")
    with pytest.raises(InputError, match="needs its examples"):
        run(None, eps=0.3, baseline="old")


def test_a_baseline_is_not_beaten_by_false_alarms(blank_figures):
    data = np.c_[np.r_[GAPS, -GAPS], np.zeros(200, np.float32)], np.repeat([0, 1], 100)
    options = {"goal": "evade", "benign": 1, "eps": 0.1}
    tfadv.evaluate(lambda x: x, data, out="old", **options)
    same = tfadv.evaluate(lambda x: x, data, baseline="old", **options)
    assert "PASSED" in repr(same) and "a false alarm on 0.0%" in repr(same).splitlines()[-1]
    eager = tfadv.evaluate(lambda x: x + [0.3, 0.0], data, baseline="old", **options)
    assert not eager["gate"]["passed"]
    assert "rose from the baseline's 0.0% to 30.0%" in eager["warnings"][0]


def test_the_first_screen_states_a_mask_a_weak_attack_and_the_clean_errors():
    said = repr(run(None, -0.1, eps=0.1, attacks="fgsm", mask=[True, False]))
    assert "A mask lets only 50.0% of the values change." in said
    assert "an upper bound" in said and "Auto, which is the strongest attack, was not run" in said
    assert "10 needed no attack" in said


def test_p2_p3_the_first_screen_has_the_gate_the_threat_and_impossible_rows():
    table = pd.DataFrame({"count": np.arange(100) % 2, "z": GAPS - 0.5, "label": 0})
    options = {"eps": 0.4, "scale": 1, "min_robust_accuracy": 0.9, "attacks": "fgsm"}
    html = tfadv.evaluate(lambda x: x + [0.5, 0.0], table, **options)._repr_html_()
    for text in ("FAILED", "change each value by up to 0.4", "is exact", "No rules tie"):
        assert text in html
    assert "<strong>40</strong> broken" in html and "<strong>60</strong> proved" in html
    assert "100.0% of the examples may be impossible" in html


def test_p5_a_page_shows_no_folder_of_the_machine(command, tmp_path, blank_figures):
    (home := tmp_path / "home of me").mkdir()
    (home / "own.py").write_text("def model(): return lambda x: x\n")
    np.savez(home / "test.npz", x=DATA[0], y=DATA[1])
    flags = ["--attack", "fgsm", "--eps", "0.1", f"--out={home}/run"]
    assert command("evaluate", f"{home}/own.py:model", home / "test.npz", *flags)[0] == 0
    page = (home / "run/report.html").read_text()
    assert str(tmp_path) not in page + (home / "run/tables.md").read_text()
    assert "home of me/own.py:model on home of me/test.npz" in page
    assert json.loads((home / "run/results.json").read_text())["data"]["source"].startswith("/")


def test_p5_names_in_any_script_stay_text(tmp_path):
    assert markdown(["__init__", "$x$", "src_bytes"], []).startswith(
        r"| \_\_init\_\_ | \$x\$ | src_bytes |"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Matplotlib warns of each box that it draws.
        with drawn(tmp_path / "names.png", 1, 1, (3, 2)) as ((axes,),):
            axes.set_yticks([0, 1], ["正常", "攻撃"])
            axes.set_title("信号")
    assert "攻撃" in (tmp_path / "names.svg").read_text(encoding="utf-8")


def test_the_verdict_and_the_threat_name_the_columns_that_have_no_room():
    table = pd.DataFrame({"a": GAPS, "still": 0.0, "shut": 0.0, "label": 0})
    options = {"eps": 0.1, "attacks": "noise", "freeze": "shut"}
    model = tfadv.Classifier(lambda x: x[:, :2])
    verdict, threat, *_ = repr(tfadv.evaluate(model, table, **options)).splitlines()
    assert "with still held fixed" in verdict
    assert "no attack or proof covers a change in them (see --scale): still." in threat
    assert "held fixed" not in repr(tfadv.evaluate(model, table, scale=1, **options))
