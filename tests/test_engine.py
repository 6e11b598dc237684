"""The engine's seams: the model protocol, users' own attacks, fallbacks, the device and bugs."""

import contextlib
import dataclasses
import os

import numpy as np
import pytest
import tensorflow as tf
from helpers import body, predict, rows, sequential

import tfadv
from tfadv import Classifier, Threat
from tfadv.classifier.batch_size import BatchSizes
from tfadv.classifier.model import Access, SearchModel
from tfadv.engine.compiled import CompiledKernel
from tfadv.engine.prepare import prepare
from tfadv.engine.runner import Runner
from tfadv.engine.sweep import at_budgets
from tfadv.graph import kernels
from tfadv.utils import hardware

X = rows()
THREAT = Threat("linf", 0.1)
WEIGHTS = rows(6, (3,))


class NumPyModel:
    """A `Model` with scores and no gradient."""

    class_count, is_random, lock = 3, False, contextlib.nullcontext()
    multi_label = is_opaque = has_surrogate = False
    batch_sizes = BatchSizes(widest=6)

    def labels(self, features, batch_size):
        return np.argmax(features @ WEIGHTS, axis=1)

    def access(self, batch_size):
        return Access.SCORES

    def exact(self, batch_size):
        def logits(x):
            return tf.numpy_function(lambda x: x @ WEIGHTS, [x], tf.float32)

        return SearchModel(logits, batch_size, fuse=False)

    def smoothed(self, batch_size):
        return None

    def tuned(self, batch_size, bfloat16=False):
        return self.exact(batch_size)


def test_auto_asks_a_model_what_it_offers():
    x = rows(16, (6,))
    problem = prepare(lambda x: x @ WEIGHTS, x, Threat("linf", 0.3))
    problem = dataclasses.replace(problem, model=NumPyModel())
    (result,) = at_budgets(Runner(problem), problem.shard(problem.index), tfadv.Auto(queries=200))
    logits, y = x @ WEIGHTS, result.y
    reach = 0.3 * abs(WEIGHTS.T - WEIGHTS.T[y, None]).sum(axis=2)
    breakable = np.any(logits + reach > logits.max(axis=1, keepdims=True), axis=1)
    assert 0 < breakable.sum() < 16 and result.success.tolist() == breakable.tolist()


def test_an_attack_of_the_users_own_keeps_its_settings_apart():
    class Push(tfadv.attacks.Attack):
        def __init__(self, share):
            self.share = share

        def init(self, task):
            return {"delta": task.zeros() + self.share * task.region.eps}

        def update(self, state, feedback, task):
            return state, feedback.step >= 0

    model = Classifier(sequential(*body()))
    for share in (0.5, 1.0):
        result = tfadv.run(model, X, attack=Push(share), threat=THREAT)
        np.testing.assert_allclose(result.adversarial - X, 0.1 * share, atol=1e-6)


def test_a_loop_that_xla_rejects_runs_in_graph_mode_and_says_why():
    class Outside(tfadv.BIM):
        def recipe(self):
            def process(task, g):
                return tf.ensure_shape(tf.numpy_function(np.sign, [g], tf.float32), g.shape)

            return super().recipe().plus(process=process)

    model = Classifier(sequential(*body()))
    own, plain = (tfadv.run(model, X, attack=a, threat=THREAT) for a in (Outside(), tfadv.BIM()))
    np.testing.assert_array_equal(own.adversarial, plain.adversarial)
    (fallback,) = tfadv.evaluate(model, X, attacks=Outside(), eps=0.1)["fallbacks"]
    assert own.fallbacks == (fallback,) and plain.fallbacks == ()
    assert "XLA rejected" in fallback and "PyFunc" in fallback


@pytest.mark.usefixtures("graph_mode", "blank_figures")
@pytest.mark.parametrize("is_checked", [True, False])
def test_a_wrong_copy_never_decides_and_the_results_say_so(monkeypatch, is_checked):
    """The copy has the logits' signs turned round, so it is fooled before any step."""
    if not is_checked:
        monkeypatch.setattr("tfadv.graph.tuning._near", lambda *_: True)
    monkeypatch.setitem(kernels._WEIGHTED, "dense", lambda x, node: -x @ node.attrs["kernel"])
    model = sequential(*body())
    result = tfadv.run(model, X, attack="bim", threat=Threat("linf", 0.5))
    assert result.success.all()
    np.testing.assert_array_equal(result.prediction, predict(model, result.adversarial))
    (fallback,) = result.fallbacks
    assert ("logits differ from the model's" if is_checked else "attacked again") in fallback


@pytest.mark.usefixtures("graph_mode", "blank_figures")
def test_running_out_of_memory_halves_the_batch(monkeypatch):
    model, x = sequential(*body()), rows(70)
    expected, sizes, call = tfadv.run(model, x, threat=THREAT), [], CompiledKernel.__call__

    def limited(compiled, *arguments):
        sizes.append(compiled.kernel.search.batch_size)
        if sizes[-1] > 16:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM")
        return call(compiled, *arguments)

    monkeypatch.setattr(CompiledKernel, "__call__", limited)
    for _ in range(2):
        found = tfadv.run(model, x, threat=THREAT, batch_size=64)
        np.testing.assert_allclose(found.adversarial, expected.adversarial, atol=1e-6)
    assert sizes == sorted(sizes, reverse=True) and set(sizes) == {64, 32, 16}
    assert found.fallbacks == ("Memory ran out, so batches were cut to 16 samples.",)


@pytest.mark.usefixtures("graph_mode", "blank_figures")
@pytest.mark.parametrize(
    ("broken", "line"),
    [
        ("tfadv.data.tables.layout._is_header", "evaluate m.keras t.csv"),
        ("tfadv.encoding.table.TableEncoding.layout", "evaluate m.keras t.csv"),
        ("tfadv.reporting.words.verdict", "evaluate m.keras t.csv --attack noise"),
        ("tfadv.engine.kernel.Kernel.advance", "export m.keras saved --attack fgsm --eps 1"),
    ],
)
def test_a_bug_of_ours_is_not_bad_input(broken, line, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sequential(*body()[1:], shape=(2,)).save("m.keras")
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,5\n")
    monkeypatch.setattr(broken, lambda *arguments: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        command(*line.split())


@pytest.mark.usefixtures("graph_mode", "blank_figures")
@pytest.mark.skipif(os.name != "posix" or hardware.on_gpu(), reason="it needs sh, and no GPU")
@pytest.mark.parametrize(("visible", "cause"), [("0", "[gpu]"), ("-1", "CUDA_VISIBLE_DEVICES")])
def test_a_gpu_that_is_not_used_is_named(visible, cause, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := sequential(*body())).save("m.keras")
    np.savez("d.npz", x=X)
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA T4\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(hardware, "_nvidia_gpus", hardware._nvidia_gpus.__wrapped__)
    code, out, _ = command("evaluate", "m.keras", "d.npz", "--attack", "noise", "--eps", 0)
    assert code == 0 and "Device: CPU (" in out
    assert out.count("The GPU (NVIDIA T4) is not used") == 1 and cause in out
    with pytest.warns(UserWarning, match="NVIDIA T4"):
        assert tfadv.run(model, X, attack="noise", threat=THREAT).device.startswith("CPU")


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
    ],
)
def test_cores_are_counted_within_a_containers_limit(files, limit, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(hardware, "_CONTROL_GROUP", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 6)
    assert hardware.core_count.__wrapped__() == limit


@pytest.mark.usefixtures("graph_mode")
@pytest.mark.parametrize("attack", ["pgd", "auto"])
def test_a_batch_shrinks_as_its_samples_finish_if_the_model_is_heavy(attack, monkeypatch):
    model, x, threat = Classifier(sequential(*body())), rows(64), Threat("linf", 0.3)
    expected = tfadv.run(model, x, attack=attack, threat=threat, batch_size=64)
    sizes, call = [], CompiledKernel.__call__

    def counted(compiled, *arguments):
        sizes.append(compiled.kernel.search.batch_size)
        return call(compiled, *arguments)

    monkeypatch.setattr(CompiledKernel, "__call__", counted)
    monkeypatch.setattr(BatchSizes, "for_trials", lambda _, size: size)
    prepare(model, x).model.batch_sizes.products = 2**29
    found = tfadv.run(model, x, attack=attack, threat=threat, batch_size=64)
    assert sizes[0] == 64 and 8 in sizes
    np.testing.assert_array_equal(found.success, expected.success)
    np.testing.assert_allclose(found.adversarial, expected.adversarial, atol=1e-5)


@pytest.mark.usefixtures("graph_mode")
def test_with_no_gradient_and_no_budget_auto_still_comes_near_the_boundary():
    x = rows(16, (6,))
    problem = prepare(lambda x: x @ WEIGHTS, x, Threat("linf"))
    nearest = tfadv.run(lambda x: x @ WEIGHTS, x, attack="deepfool", threat=Threat("linf"))
    problem = dataclasses.replace(problem, model=NumPyModel())
    (result,) = at_budgets(Runner(problem), problem.shard(problem.index), tfadv.Auto(queries=20))
    assert result.success.all() and np.median(result.distance / nearest.distance) < 1.01
