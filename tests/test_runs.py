"""Runs that are kept, shared and scaled: the report, resuming, Dask, export and the gate."""

import csv
import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import keras
import msgspec
import numpy as np
import pytest
import tensorflow as tf
from helpers import body, predict, rows, sequential
from keras import layers
from PIL import Image

import tfadv
from tfadv import InputError, Threat
from tfadv.evaluation.worker import Worker
from tfadv.storage.checkpoints import FolderCheckpoints
from tfadv.storage.schema import Run

pytestmark = pytest.mark.usefixtures("graph_mode")

HOSTILE = ["<script>alert(1)</script>", "=1+1", "$a_b$ & {{ 7 * 7 }}", "plain"]
OPTIONS = "--attack", "pgd", "--attack", "square", "--steps", "8", "--eps", "0.02", "--eps", "0.1"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, model, x = tmp_path_factory.mktemp("files"), sequential(*body()), rows(320)
    tfadv.models.save(model, folder / "m.keras", classes=HOSTILE)
    np.savez(folder / "d.npz", x=x, y=predict(model, x), snr=np.resize([10, 20], 320))
    return folder / "m.keras", folder / "d.npz"


@pytest.fixture(scope="module")
def undisturbed(files):
    out = files[0].parent / "undisturbed"
    assert tfadv.cli.main(["evaluate", *map(str, files), *OPTIONS, "--out", str(out)]) == 0
    return out


def assert_same_rows(run, expected):
    assert not (run / "unfinished").exists()
    paths = sorted((expected / "examples").glob("*.npz"))
    assert len(paths) == 4
    for path in paths:
        ours, theirs = np.load(run / "examples" / path.name), np.load(path)
        for name in ("x", "row", "prediction", "success"):
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)


def shards(run):
    return {path.name: path.stat().st_mtime_ns for path in run.glob("unfinished/shard-*.npz")}


@pytest.mark.usefixtures("blank_figures")
def test_a_killed_run_carries_on(files, undisturbed, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    arguments, run = ["evaluate", *map(str, files), *OPTIONS, "--shard-rows", "16"], Path("runs/m")
    process = subprocess.Popen([sys.executable, "-m", "tfadv", *arguments], stderr=subprocess.PIPE)
    moment = random.Random(0).randint(3, 10)
    while len(shards(run)) < moment and process.poll() is None:
        time.sleep(0.003)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert all(line.startswith(b"Attacking") for line in process.stderr)
    finished, done, call = len(shards(run)), [], Worker.__call__
    assert "unfinished; repeat its command" in command("report", run)[2]
    monkeypatch.setattr(Worker, "__call__", lambda *given: done.append(1) or call(*given))
    assert command(*arguments)[0] == 0
    assert len(done) == 20 - finished
    assert_same_rows(run, undisturbed)


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 2)]
)
@pytest.mark.usefixtures("blank_figures")
def test_a_stopped_run_resumes_only_as_itself(files, undisturbed, tmp_path, command, error, code):
    run, save = tmp_path / "run", np.savez
    options = *OPTIONS, "--shard-rows", "64", "--out", run

    def fail_on_the_third(file, **arrays):
        save(file, **arrays)
        if len(shards(run)) == 2:
            os.truncate(file, 100)
            raise error

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "savez", fail_on_the_third)
        assert command("evaluate", *files, *options)[0] == code
    before = shards(run)
    assert len(before) == 2

    tfadv.models.save(sequential(*body(seed=1)), tmp_path / "other.keras", classes=HOSTILE)
    changed = dict(np.load(files[1]))
    changed["x"][100] += 0.01
    np.savez(tmp_path / "other.npz", **changed)
    for arguments, name in [
        ((tmp_path / "other.keras", files[1], *options), "'model'"),
        ((files[0], tmp_path / "other.npz", *options), "'data'"),
        ((*files, *options, "--seed", "1"), "'seed'"),
        ((*files, *options, "--eps", "0.2"), "'budgets'"),
    ]:
        refused, _, message = command("evaluate", *arguments)
        assert refused == 2 and f"differs in {name}" in message and shards(run) == before
    assert command("evaluate", *files, *options)[0] == 0
    assert_same_rows(run, undisturbed)


def test_a_stopped_run_carries_on_at_any_batch_size(tmp_path):
    x, shards_done = np.float32([[i / 4, 0] for i in range(1, 9)]), []
    options = {"attacks": "fgsm", "eps": 0.6, "shard_rows": 4, "out": tmp_path / "run"}

    def stop_in_the_second(done, total):
        if done > 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tfadv.evaluate(lambda x: x, (x, [0] * 8), progress=stop_in_the_second, **options)
    with pytest.MonkeyPatch.context() as patch:
        put = FolderCheckpoints.put
        patch.setattr(FolderCheckpoints, "put", lambda *a: shards_done.append(a[1]) or put(*a))
        found = tfadv.evaluate(lambda x: x, (x, [0] * 8), batch_size=2, **options)
    assert shards_done == [1] and found.verdicts[0].success.tolist() == [True] * 4 + [False] * 4


@pytest.mark.usefixtures("blank_figures")
def test_the_worst_case_counts_what_any_attack_breaks(tmp_path):
    x = np.float32(np.c_[np.full(200, 0.1), np.zeros(200)])
    attacks = [tfadv.Noise(), tfadv.Square(steps=1)]  # Each breaks some by luck.
    options = {"eps": 0.1, "out": tmp_path / "run"}
    run = tfadv.evaluate(lambda x: x, (x, [0] * 200), attacks=attacks, **options)
    together = np.mean(run.verdicts[0].robust & run.verdicts[1].robust)
    assert together < 0.5 < min(entry["robust_accuracy"] for entry in run["attacks"])
    assert run["worst_case"][0]["robust_accuracy"] == together
    assert f"on {together:.1%} under noise + square" in (tmp_path / "run/tables.md").read_text()


@pytest.mark.usefixtures("blank_figures")
def test_a_worker_may_be_killed(files, undisturbed, tmp_path):
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    with distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": {**options, "port": 0}}
    ) as cluster:
        start = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
        start += ["--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard"]
        start += ["--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(start, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with distributed.Client(cluster, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            tfadv.evaluate(
                *files,
                attacks=[tfadv.PGD(steps=8), tfadv.Square(steps=8)],
                eps=[0.02, 0.1],
                shard_rows=16,
                scheduler=cluster.scheduler_address,
                out=tmp_path / "run",
                progress=lambda done, total: done > total / 5 and workers[0].kill(),
            )
            assert workers[0].wait() == -signal.SIGKILL and workers[1].poll() is None
        finally:
            for worker in workers:
                worker.kill()
    assert_same_rows(tmp_path / "run", undisturbed)


@pytest.mark.usefixtures("blank_figures")
def test_a_local_cluster_takes_a_users_own_code(files, undisturbed, tmp_path, command):
    (tmp_path / "own.py").write_text("def same(x):\n    return 1.0 * x\n")
    options = "--workers", "1", "--shard-rows", "160", "--preprocess", f"{tmp_path}/own.py:same"
    assert command("evaluate", *files, *OPTIONS, *options, "--out", tmp_path / "run")[0] == 0
    assert_same_rows(tmp_path / "run", undisturbed)


@pytest.mark.usefixtures("blank_figures")
def test_the_gate(files, tmp_path, command):
    def gate(*options, model=files[0]):
        return command(
            "evaluate",
            model,
            files[1],
            "--limit",
            "40",
            "--json",
            *options,
            "--out",
            tmp_path / "run",
            "--overwrite",
        )

    code, output, _ = gate("--attack", "pgd", "--eps", "0.02", "--min-robust-accuracy", "0.5")
    accuracy = json.loads(output)["attacks"][0]["robust_accuracy"]
    assert code == 0 and json.loads(output)["gate"]["robust_accuracy"] == accuracy < 1
    assert (
        gate("--attack", "pgd", "--eps", "0.02", "--min-robust-accuracy", accuracy + 0.001)[0] == 3
    )
    assert "exactly one budget" in gate("--min-robust-accuracy", "0.5")[2]
    assert "real labels" in gate("--eps", "0.02", "--no-labels", "--min-robust-accuracy", "0")[2]
    (tmp_path / "own.py").write_text("import tensorflow as tf\nblock = tf.stop_gradient\n")
    masked = "--preprocess", f"{tmp_path}/own.py:block"
    code, output, _ = gate("--eps", "0.02", "--min-robust-accuracy", "0", *masked)
    assert code == 3 and "masked" in json.loads(output)["warnings"][0]


@pytest.fixture(scope="module")
def three_kinds(undisturbed):
    folder = undisturbed.parent
    keras.utils.set_random_seed(0)
    for i, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 12, 12, 3), np.uint8)):
        (folder / "images").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"images/<img src=x> {i}.png")
    model = sequential(
        layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(4), shape=(12, 12, 3)
    )
    named = tfadv.Classifier(model, classes=HOSTILE)
    tfadv.evaluate(named, folder / "images", attacks="pgd", out=folder / "image")
    lines = [f"{a},{a * a % 7},{HOSTILE[a % 4]}" for a in range(30)]
    (folder / "t.csv").write_text("\n".join(["<b>size</b>,@count,label", *lines]))
    model = sequential(layers.Dense(4), shape=(2,))
    tfadv.evaluate(model, folder / "t.csv", attacks="pgd", eps=2, out=folder / "flow")
    return {"radio": undisturbed, "image": folder / "image", "flow": folder / "flow"}


def test_the_pages_open_offline_and_names_stay_text(three_kinds):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for kind, run in three_kinds.items():
            page, requests = browser.new_context(offline=True).new_page(), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(address := (run / "report.html").as_uri())
            results = json.loads((run / "results.json").read_text())
            assert [url for url in requests if not url.startswith("data:")] == [address]
            assert f"{results['rows']} samples" in page.inner_text("h1")
            headings = page.locator("h2").all_inner_texts()
            assert headings[:3] == [
                "Accuracy against budget",
                "What was tried",
                "Where the model is weakest",
            ]
            assert {"Examples", "How to repeat this run"} < set(headings)
            assert page.locator("#table-by-snr").count() == (kind == "radio")
            assert f"{results['attacks'][0]['robust_accuracy']:.1%}" in page.inner_text(
                "#table-attacks"
            )
            names = page.locator("#table-by-class td:first-child").all_inner_texts()
            assert set(names) == set(results["attacks"][0]["by_class"]) <= set(HOSTILE)
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) == {"radio": 3, "image": 2, "flow": 1}[kind] and min(widths) > 500
            assert not page.locator("script, b").count()
            page.set_viewport_size({"width": 390, "height": 844})
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            counts = page.locator("#counts").bounding_box()
            assert counts["y"] + counts["height"] < 844
        browser.close()


def test_the_schema_holds_every_key_of_the_results(three_kinds):
    for run in three_kinds.values():
        results = json.loads((run / "results.json").read_text())
        assert msgspec.convert(results, Run) == results


def test_names_stay_text_in_csv_and_latex(undisturbed):
    with (undisturbed / "tables/by-class.csv").open(encoding="utf-8") as file:
        assert {row[0] for row in csv.reader(file)} > {HOSTILE[0], "'=1+1"}
    assert r"\$a\_b\$ \& \{\{ 7 {*} 7 \}\} &" in (undisturbed / "tables/by-class.tex").read_text()


def test_report_redraws_and_compares_without_tensorflow(three_kinds, tmp_path):
    run = shutil.copytree(three_kinds["radio"], tmp_path / "run")
    drawn = [run / "report.html", run / "examples.png", run / "accuracy.pdf", run / "tables.md"]
    before = [path.read_bytes() for path in drawn]
    for path in drawn:
        path.unlink()
    old = sorted(
        shutil.copytree(Path(__file__).parent / "released-0.1.0", tmp_path / "old").iterdir()
    )
    jobs = [
        [run],
        [run, three_kinds["flow"], old[-1], "--out", tmp_path / "all"],
        *([each] for each in old),
    ]
    code = (
        "import json, sys, tfadv\n"
        "assert not any(tfadv.cli.main(['report', *job]) for job in json.loads(sys.argv[1]))\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, json.dumps(jobs, default=str)], check=True)
    assert [path.read_bytes() for path in drawn] == before
    assert len((tmp_path / "all/tables/runs.csv").read_text().splitlines()) == 1 + 2 + 1 + 2
    assert all(
        "report.html" in json.loads((each / "results.json").read_text())["files"] for each in old
    )


def test_a_result_in_a_notebook():
    result = tfadv.run(sequential(*body()), rows(), threat=Threat("linf", 0.1))
    assert f"<th>robust accuracy</th><td>{result.robust_accuracy:.1%}</td>" in result._repr_html_()


_PLAIN_TENSORFLOW = """
import sys, numpy as np, tensorflow as tf
folder = sys.argv[1]
x, y = np.load(f"{folder}/rows.npz").values()
model, attack = tf.saved_model.load(f"{folder}/model"), tf.saved_model.load(f"{folder}/attack")
served = model.signatures["serving_default"](x=tf.constant(x))
batches = tf.data.Dataset.from_tensors((x, y)).map(lambda x, y: attack.attack(x, y, 3))
np.savez(f"{folder}/out.npz", **served, map=model.grad_cam(x, y), x=batches.get_single_element())
assert "tfadv" not in sys.modules
"""


def test_both_exports_give_the_librarys_results_in_plain_tensorflow(files, tmp_path, command):
    (tmp_path / "own.py").write_text("def halve(x):\n    return x / 2\n")
    own = "--preprocess", f"{tmp_path}/own.py:halve"
    assert "--shape" in command("export", files[0], tmp_path / "model", *own)[2]
    own += "--shape", "16", "2"
    assert command("export", files[0], tmp_path / "model", *own)[0] == 0
    assert (
        command("export", files[0], tmp_path / "attack", "--attack", "pgd", "--eps", "0.1", *own)[0]
        == 0
    )
    assert "exists" in command("export", files[0], tmp_path / "model", *own)[2]
    model, x = tfadv.Classifier(files[0], preprocess=lambda x: x / 2), rows(70)
    np.savez(tmp_path / "rows.npz", x=x, y=(y := model.predict(x)))
    subprocess.run([sys.executable, "-c", _PLAIN_TENSORFLOW, tmp_path], check=True)

    found, threat = np.load(tmp_path / "out.npz"), Threat("linf", 0.1)
    np.testing.assert_allclose(found["logits"], model.logits(x), atol=1e-5)
    np.testing.assert_allclose(
        found["probabilities"], keras.ops.softmax(model.logits(x)), atol=1e-5
    )
    np.testing.assert_allclose(found["map"], model.grad_cam(x, y), atol=1e-4)
    expected = tfadv.run(model, x, y, threat=threat, seed=3)
    np.testing.assert_allclose(found["x"], expected.adversarial, atol=1e-6)
    again = tfadv.Classifier(tmp_path / "model")
    assert again.classes == model.classes
    np.testing.assert_allclose(
        tfadv.run(again, x, y, threat=threat, seed=3).adversarial, found["x"], atol=1e-6
    )


@pytest.mark.parametrize("attack", [tfadv.CAPGD(steps=10), tfadv.DDN(steps=20), tfadv.MIFGSM()])
def test_an_exported_attack_on_a_table_keeps_to_its_rules(tmp_path, attack):
    flows = tfadv.data.generate_flows(40, columns=6)
    flows.x[:, :2].sort(axis=1)
    encoding = tfadv.TableEncoding.fit(flows, image=True)
    keras.utils.set_random_seed(0)
    model = tfadv.Classifier(tfadv.models.lenet5(12, 3), encoding=encoding)
    rules = tfadv.Rules(relations=["feature1 <= feature2"], increase_only=["feature3"])
    threat, y = Threat(attack.norms[0], 0.7, rules=rules), model.predict(flows.x)
    tfadv.export(model, tmp_path / "attack", attack=attack, threat=threat)
    loaded = tf.saved_model.load(str(tmp_path / "attack"))
    found = loaded.attack(flows.x, y, 0).numpy()
    expected = tfadv.run(model, flows.x, y, attack=attack, threat=threat)
    assert np.mean(np.isclose(found, expected.adversarial, 1e-3, equal_nan=True)) > 0.9
    np.testing.assert_array_equal(model.predict(found) != y, expected.success)
    assert (
        rules.over(flows.column_names).book.valid(found, flows.x).all() and expected.success.any()
    )
    with pytest.raises(InputError, match="is a suite"):
        tfadv.export(model, tmp_path / "suite", attack="auto", threat=threat)


def test_a_plain_import_is_not_silenced_and_trains_on_several_devices(tmp_path):
    code = """
import os, sys, tfadv
os.dup2 = None
tfadv.Classifier  # The library imports TensorFlow without silencing it.
assert "tensorflow" in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3"
import tensorflow as tf
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
assert tfadv.api.training.strategy().num_replicas_in_sync == 2
flows, out = tfadv.data.generate_flows(600, columns=9), __import__("pathlib").Path(sys.argv[1])
train = tfadv.utils.usercode.find("train/moore.py:train")
model = train(flows, range(512), out / "m.keras", steps=32, threat=tfadv.Threat("linf", 0.1))
assert (model.predict(flows.x[512:]) == flows.y[512:]).mean() > 0.8
tfadv.export(model, out / "saved")
again = tfadv.Classifier(out / "saved")
assert abs(again.logits(flows.x) - model.logits(flows.x)).max() < 1e-4
assert again.split == model.split
"""
    env = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=env, check=True)
