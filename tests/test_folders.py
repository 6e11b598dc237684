"""Nothing of the user's is lost, and no two runs mix."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import body, rows, sequential

import tfadv
from tfadv import InputError
from tfadv.engine.prepare import prepare
from tfadv.evaluation import cluster
from tfadv.storage.folder import default_folder

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures", "in_a_folder")

X = rows(32, (3,))


def evaluate(out, model=lambda x: x, **options):
    options = {"attacks": "fgsm", "eps": 0.1, "shard_rows": 8, **options}
    return tfadv.evaluate(model, X, out=out, **options)


def stopped(out, *model, **options):
    def stop(done, total):
        if done > 16:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(out, *model, progress=stop, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {"unfinished/chapter3.txt": "mine"},
        {"unfinished/run.json": "{}", "unfinished/shard-000000.npz": "mine"},
        {"raw.csv": "mine", "results.json": '{"format": 1, "files": ["raw.csv"]}'},
    ],
)
def test_r1_r2_a_strangers_folder_is_refused(files, overwrite):
    for name, text in files.items():
        put(f"project/{name}", text)
    before = contents("project")
    with pytest.raises(InputError, match="which no earlier run wrote"):
        evaluate("project", overwrite=overwrite)
    assert contents("project") == before


def test_r1_the_users_files_among_the_shards_stay():
    stopped("run")
    put("run/unfinished/notes.txt")
    put("run/tables.md")
    with pytest.raises(InputError, match=r"'tables\.md', which tfadv did not write"):
        evaluate("run")
    os.rename("run/tables.md", "run/my-tables.md")
    evaluate("run")
    assert list(contents("run/unfinished").values()) == [b"mine"]


def test_r2_only_a_runs_own_files_are_replaced():
    evaluate("a")
    evaluate("b")
    before = contents("b")
    with pytest.raises(InputError, match="holds a run, which no report replaces"):
        tfadv.report("a", out="b", overwrite=True)
    assert contents("b") == before
    for _ in range(2):
        tfadv.report("a", out="page", overwrite=True)

    put("outside.txt")
    results = json.loads(Path("a/results.json").read_text())
    results["files"] += ["../outside.txt", os.path.abspath("outside.txt")]
    put("a/results.json", json.dumps(results))
    evaluate("a", overwrite=True)
    assert Path("outside.txt").exists()


def test_a_run_that_is_stopped_while_it_replaces_another_carries_on():
    evaluate("run")
    move, moved = shutil.move, []

    def move_two(*paths):
        if len(moved) == 2:
            raise KeyboardInterrupt
        moved.append(move(*paths))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move_two)
        evaluate("run", eps=0.2, overwrite=True)
    evaluate("run", eps=0.2, overwrite=True)
    listed = json.loads(Path("run/results.json").read_text())["files"]
    assert {str(p)[4:] for p in contents("run") if p.is_file()} == {*listed, "results.json"}


def test_r3_a_folder_serves_one_run_at_a_time():
    refused = []

    def meanwhile(done, total):
        with pytest.raises(InputError, match="Another tfadv is using run"):
            evaluate("run", eps=0.001, overwrite=True)
        refused.append(done)

    found = evaluate("run", eps=0.5, progress=meanwhile)
    assert len(refused) == 4
    np.testing.assert_array_equal(
        found.verdicts[0].success, evaluate(None, eps=0.5).verdicts[0].success
    )


def test_r3_default_folders_are_never_shared():
    command, seen = ["tfadv", "evaluate"], set()

    def meanwhile(done, total):
        with default_folder("m", command) as other:
            seen.add(other)

    with default_folder("m", command) as first:
        meanwhile(0, 0)
        stopped(first, command=command)
    with default_folder("m", command) as again:
        evaluate(again, command=command, progress=meanwhile)
    assert first == again == Path("runs/m") and seen == {Path("runs/m-2")}


@pytest.mark.parametrize("edited", ["own.py", "r4_neighbour.py"])
def test_r4_edited_code_is_refused_by_name(edited):
    put("r4_neighbour.py", "factor = 1.0\n")
    put("own.py", "import r4_neighbour\ndef model():\n    return lambda x: x * 1.0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(os.sys.modules, "r4_neighbour", raising=False)
        patch.syspath_prepend(os.getcwd())
        stopped("run", "own.py:model")
        put(edited, Path(edited).read_text() + "# Edited.\n")
        with pytest.raises(InputError, match=f"differs in '{edited}'"):
            evaluate("run", "own.py:model")
        del os.sys.modules["r4_neighbour"]


def test_r4_the_fingerprint_follows_what_a_model_computes():
    def fingerprint(model, x=X):
        return prepare(model, x).model.fingerprint()

    def times(weights):
        constant = tf.constant(weights)
        return tf.function(lambda x: x @ constant)

    eye = np.eye(3, dtype=np.float32)
    models = [lambda x: x, lambda x: tf.clip_by_value(x, -9, 9), lambda x: 2 * x, lambda x: 3 * x]
    models += [times(eye), times(-eye)]
    assert len(set(map(fingerprint, models))) == len(models)
    assert fingerprint(times(eye)) == fingerprint(models[4])
    assert fingerprint(sequential(*body()), rows()) == fingerprint(sequential(*body()), rows())


def test_r5_a_shard_holds_few_scores_however_many_classes():
    problem = prepare(lambda x: tf.tile(x, [1, 5000]), rows(100_000, (2,)))
    assert max(map(len, problem.shard_indices())) * 10_000 <= 2**21


def test_r6_the_last_worker_dies(monkeypatch):
    import distributed

    monkeypatch.setattr(cluster, "_PATIENCE", 0.5)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    scheduler = {"cls": distributed.Scheduler, "options": {**options, "port": 0}}
    with (
        distributed.SpecCluster(scheduler=scheduler) as empty,
        distributed.Client(empty, set_as_default=False) as client,
        pytest.raises(InputError, match=r"No Dask worker is left.*repeat the command"),
    ):
        list(cluster.spread(client, abs, [(0, -1)]))


def test_r6_workers_get_the_memory(monkeypatch):
    monkeypatch.setattr("distributed.SpecCluster", lambda workers, *_, **__: workers)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 8 * 10**9)
    assert [each["options"]["memory_limit"] for each in cluster._local(2).values()] == [4e9] * 2
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(InputError, match="no model"):
        evaluate(None, "absent.keras", workers=2)
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
