"""The command and `tfadv.evaluate`, from files to a run folder."""

import dataclasses
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import body, predict, rows, sequential
from keras import layers
from scipy import stats

import tfadv

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = sequential(*body(), layers.Softmax()), rows(60)
    y = predict(model, x)
    y[:6] = (y[:6] + 1) % 4
    model.save("model.keras")
    np.savez("data.npz", x=x, y=y, classes=list("abcd"), snr=np.resize([0, 10], 60))
    return model, x, y


def results(folder):
    with open(f"{folder}/results.json") as file:
        return json.load(file)


def check_with_plain_keras(model, folder, inputs=lambda x: x):
    """Reload each saved file of examples, and get the run's figures from the model alone."""
    model = tf.function(model, autograph=False)
    for entry in results(folder)["attacks"]:
        with np.load(f"{folder}/{entry['examples']}") as saved:
            verdict = predict(model, np.float32(inputs(saved["x"])))
            np.testing.assert_array_equal(verdict, saved["prediction"])
            assert np.mean(verdict == saved["y"]) == entry["robust_accuracy"]


def test_the_demo_writes_a_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    frames = tfadv.data.generate_radio(16)
    monkeypatch.setattr(tfadv.data, "generate_radio", lambda *_, **__: frames)
    code, out, _ = command("demo")
    assert code == 0 and "generated" in out
    found = results(tmp_path / "runs/demo")
    assert found["clean_accuracy"] > 0.8 and found["attacks"][-1]["robust_accuracy"] < 0.05
    assert all((tmp_path / "runs/demo" / name).exists() for name in found["files"])
    assert (
        found["device"] in out
        and "accuracy.png" in found["files"]
        and tfadv.models.RADIO_CNN.stat().st_size < 2e6
    )


def test_help_results_and_figures_need_no_tensorflow():
    code = "import sys, tfadv; tfadv.cli.main(['--help']); tfadv.Result, tfadv.report, tfadv.data;"
    done = subprocess.run(
        [sys.executable, "-c", code + "sys.exit('tensorflow' in sys.modules)"], capture_output=True
    )
    assert done.returncode == 0 and b"evaluate" in done.stdout


def test_a_run_with_no_options(files, command):
    model, _, _ = files
    code, out, _ = command("evaluate", "model.keras", "data.npz")
    found = results("runs/model")
    assert code == 0 and "Picked the budgets" in out and "90.0%" in out
    assert (found["format"], found["rows"], found["clean_accuracy"]) == (1, 60, 0.9)
    wilson = stats.binomtest(54, 60).proportion_ci(method="wilson")
    assert found["clean_accuracy_interval"] == pytest.approx([wilson.low, wilson.high])
    for entry in found["attacks"]:
        assert entry["robust_accuracy"] == pytest.approx(0.9 * (1 - entry["success_rate"]))
        assert set(entry["by_snr"]) == {"0", "10"} and set(entry["by_class"]) == set("abcd")
    check_with_plain_keras(model, "runs/model")


def test_shards_do_not_change_the_answer(files, monkeypatch):
    whole = tfadv.evaluate("model.keras", "data.npz", eps=[0.05, 0.1], out="whole")
    monkeypatch.setattr("tfadv.engine.shard._SHARD_VALUES", 1)
    parts = tfadv.evaluate("model.keras", "data.npz", eps=[0.05, 0.1], out="parts")
    assert whole["data"] == parts["data"]
    for entry in whole["attacks"]:
        a, b = (np.load(f"{folder}/{entry['examples']}")["x"] for folder in ("whole", "parts"))
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_the_models_hash_follows_its_weights_alone(files):
    def recorded(model):
        return tfadv.evaluate(model, frames, attacks="noise", eps=0)["model"]["sha256"]

    frames, path = rows(2), "model.keras"
    again = tfadv.Classifier(path)
    assert recorded(path) == recorded(again)
    again.model.weights[-1].assign_add(np.ones(4))
    assert recorded(path) != recorded(again)


def test_rows_classes_target_and_decibels(files, command, tmp_path):
    _, x, y = files
    (tmp_path / "rows.txt").write_text("\n".join(map(str, range(10, 50))))
    options = "--rows rows.txt --only a --only 1 --target d --attack pgd --pnr -3 --out run"
    assert command("evaluate", "model.keras", "data.npz", *options.split())[0] == 0
    with np.load("run/examples/pgd-l2-pnr-3.npz") as saved:
        assert saved["row"].tolist() == [i for i in range(10, 50) if y[i] < 2]
        np.testing.assert_array_equal(saved["success"], saved["prediction"] == 3)
        clean = x[saved["row"]]
        noise = (clean**2).sum(axis=(1, 2)) / (1 + 10 ** (saved["snr"] / 10))
        ratio = 10 * np.log10(((saved["x"] - clean) ** 2).sum(axis=(1, 2)) / noise)
        assert ratio.max() == pytest.approx(-3, abs=1e-3)


def test_functions_for_the_model_and_unlabelled_data(tmp_path, command):
    (tmp_path / "mine.py").write_text(
        "import keras, numpy\n"
        "class Twice(keras.Layer):\n"
        "    def call(self, x): return 2 * x\n"
        "def model(): return keras.Sequential([keras.Input((3,)), Twice()])\n"
        "def data(): return numpy.float32([[1, 0, 0], [0, 5, 0]])\n"
        "def flip(x): return -x\n"
    )
    model, data, flip = (f"{tmp_path}/mine.py:{name}" for name in ("model", "data", "flip"))
    code, out, _ = command("evaluate", model, data, "--eps", "3/5", "--out", tmp_path / "run")
    assert code == 0 and "model's own prediction" in out
    assert results(tmp_path / "run")["attacks"][-1]["robust_accuracy"] == 0.5
    command("evaluate", model, data, "--eps", "0", "--preprocess", flip, "--out", tmp_path / "flip")
    assert np.load(tmp_path / "flip/examples/auto-linf-0.npz")["y"].tolist() == [1, 0]


def test_an_earlier_run_is_replaced_only_when_asked(files, command, tmp_path):
    arguments = "evaluate", "model.keras", "data.npz", "--attack", "noise", "--out", "run", "--eps"
    command(*arguments, 0.1)
    (tmp_path / "run/mine.txt").write_text("keep")
    code, _, err = command(*arguments, 0.2)
    assert code == 2 and "earlier run" in err and results("run")["attacks"][0]["eps"] == 0.1
    assert command(*arguments, 0.2, "--overwrite")[0] == 0
    assert [path.name for path in (tmp_path / "run/examples").iterdir()] == ["noise-linf-0.2.npz"]
    assert (tmp_path / "run/mine.txt").read_text() == "keep"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.keras data.npz", "no model at absent.keras"),
        ("cut.keras data.npz", "cut.keras is empty, cut short"),
        ("model.keras cut.npz", "cut.npz is cut short"),
        ("model.keras nan.npz", "Sample 59 of nan.npz holds NaN"),
        ("model.keras short.npz", "short.npz has 60 samples but 59 labels"),
        ("model.keras wide.npz", "(16, 2), but the data's are (9,)"),
        ("model.keras data.npz --attack best", "attack among"),
        ("model.keras data.npz --eps big", "such as 0.03"),
        ("model.keras data.npz --eps 80", "wider than the data's whole range"),
        ("model.keras data.npz --norm l7", "--norm"),
        ("model.keras data.npz --only z", "'z'"),
        ("model.keras data.npz --limit 0", "at least 1 sample"),
        ("model.keras data.npz --attack carliniwagner --norm linf", "works under l2"),
        ("model.keras data.npz --preprocess mine.py:blunt --attack fgsm --eps 0.01", "masked"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(files, command, tmp_path, arguments, message):
    _, x, y = files
    for name in ("model.keras", "data.npz"):
        (tmp_path / name).with_stem("cut").write_bytes((tmp_path / name).read_bytes()[:500])
    np.savez("nan.npz", x=np.r_[x[1:], x[:1] * np.nan], y=y)
    np.savez("short.npz", x=x, y=y[1:])
    np.savez("wide.npz", x=np.ones((3, 9)))
    (tmp_path / "mine.py").write_text("from tensorflow import sign as blunt")
    before = set(tmp_path.iterdir())
    code, out, err = command("evaluate", *arguments.split(), "--out", "run")
    (line,) = (line for line in err.splitlines() if not line.startswith("Attacking"))
    assert code == 2 and not out and message in line
    assert set(tmp_path.iterdir()) - before <= {tmp_path / "__pycache__"}


def test_real_flows_with_a_plain_keras_model(shared, tmp_path, command):
    data = tfadv.data.load(path := shared / "flows/iscx-vpn-15s.arff")
    keras.utils.set_random_seed(0)
    scale = layers.Normalization(mean=data.x.mean(axis=0), variance=data.x.var(axis=0))
    model = sequential(scale, layers.Dense(32, "relu"), layers.Dense(2, "softmax"), shape=(23,))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(data.x, data.y, 256, 10, verbose=0)
    model.save(tmp_path / "vpn.keras")
    options = (
        "--limit",
        400,
        "--freeze",
        "duration",
        "--benign",
        "non-vpn",
        "--out",
        tmp_path / "run",
    )
    code, out, _ = command("evaluate", tmp_path / "vpn.keras", path, *options)
    found = results(tmp_path / "run")
    assert code == 0 and "total_fiat" in out and found["attacks"][-1]["success_rate"] > 0.8
    check_with_plain_keras(model, tmp_path / "run")
    with np.load(tmp_path / "run/examples/auto-linf-0.1.npz") as saved:
        change = abs(saved["x"] - data.x[saved["row"]]) / data.x.std(axis=0)
        np.testing.assert_array_equal(
            tfadv.data.load(tmp_path / "run/examples/auto-linf-0.1.arff").x, saved["x"]
        )
        missed = np.mean(saved["prediction"][saved["y"] == 1] == 0)
    assert 0.05 < change.max() <= 0.1 + 1e-9 and not change[:, 0].any()
    assert found["attacks"][-2]["taken_for_benign"]["attacked"] == missed
    assert found["columns"][0]["change"][3] == pytest.approx(0.1 * data.x[:, 1].std())


def test_the_resnet_of_the_real_set_and_real_recordings(shared, tmp_path, command):
    path, frames = shared / "models/radioml-resnet-keras2.h5", tfadv.data.generate_radio(4)
    np.savez(tmp_path / "frames.npz", x=frames.x, y=frames.y)
    options = "--attack", "pgd", "--eps", 0.1, "--out", tmp_path / "run"
    assert command("evaluate", path, tmp_path / "frames.npz", *options)[0] == 0
    found = results(tmp_path / "run")  # It is channels_first, and from Keras 2.
    assert found["attacks"][0]["success_rate"] == 1 and not found["fallbacks"]
    with pytest.warns(UserWarning):
        check_with_plain_keras(keras.models.load_model(path, compile=False), tmp_path / "run")
    code, out, _ = command(
        "evaluate", tfadv.models.RADIO_CNN, shared / "radio", *options, "--overwrite", "--limit", 8
    )
    assert code == 0 and "no class 'ref_tone'" in out
    assert set(results(tmp_path / "run")["attacks"][0]["by_class"]) == {"BPSK", "QPSK"}


def test_a_saved_flow_model_needs_nothing_more(tmp_path):
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(0, 40, 300), rng.lognormal(5, 3, 300), rng.integers(0, 3, 300)]
    x[::10, 1] = np.nan
    Column = tfadv.data.Column
    columns = (
        Column("packets", integer=True),
        Column("bytes"),
        Column("proto", ("udp", "tcp", "icmp")),
    )
    y = np.digitize(x[:, 0], [10, 25])
    data = tfadv.data.Dataset(x=x, y=y, classes=("web", "mail", "p2p"), columns=columns)
    tfadv.data.write_table(tmp_path / "all.arff", data)
    train = tfadv.utils.usercode.find("train/moore.py:main")
    train(tmp_path / "model.keras", tmp_path / "all.arff", steps=150)

    run = tfadv.evaluate(
        tmp_path / "model.keras",
        tmp_path / "all.arff",
        attacks="pgd",
        eps=0.5,
        out=tmp_path / "run",
    )
    assert (
        run["rows"] == 90
        and run["clean_accuracy"] > 0.8
        and run["attacks"][0]["success_rate"] > 0.3
    )
    with np.load(tmp_path / "run/examples/pgd-linf-0.5.npz") as saved:
        examples, index = saved["x"], saved["row"]
    np.testing.assert_array_equal(examples[:, 0], np.rint(examples[:, 0]))
    np.testing.assert_array_equal(examples[:, 2], x[index, 2])
    np.testing.assert_array_equal(np.isnan(examples), np.isnan(x[index]))
    encoding = tfadv.Classifier(tmp_path / "model.keras").encoding
    check_with_plain_keras(
        keras.models.load_model(tmp_path / "model.keras"), tmp_path / "run", encoding.inputs
    )

    kept = y[index] != 0  # Another column order, sorted classes, and no web flows.
    other = dataclasses.replace(
        data.take(index[kept]), header=("class", "proto", "bytes", "packets")
    )
    tfadv.data.write_table(tmp_path / "other.csv", other)
    (again,) = tfadv.evaluate(
        tmp_path / "model.keras", tmp_path / "other.csv", attacks="noise", eps=0
    ).verdicts
    np.testing.assert_array_equal(again.y, y[index[kept]])
    np.testing.assert_array_equal(again.clean_prediction, run.verdicts[0].clean_prediction[kept])
