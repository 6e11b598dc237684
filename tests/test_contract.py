"""What every attack must do, under each of its norms. A new attack adds its line to ATTACKS."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from helpers import Case, body, check, norms, predict, rows, sequential

import tfadv
from tfadv import Classifier
from tfadv.classifier.batch_size import BatchSizes
from tfadv.engine.compiled import CompiledKernel
from tfadv.engine.prepare import prepare

# Each attack, and the share of the small model's samples that it must break.
ATTACKS = [
    (tfadv.AutoTransfer(steps=20), 0.9),
    (tfadv.Noise(restarts=3), 0.1),
    (tfadv.FGSM(), 0.9),
    (tfadv.BIM(), 0.9),
    (tfadv.PGD(restarts=2), 0.9),
    (tfadv.GCBIM(fraction=0.5), 0.7),
    (tfadv.DeepFool(), 0.9),
    (tfadv.CarliniWagner(), 0.9),
    (tfadv.MIFGSM(), 0.9),
    (tfadv.DIM(probability=0.2), 0.7),
    (tfadv.TIM(kernel_size=3), 0.9),
    (tfadv.DITIM(kernel_size=3, probability=0.2), 0.7),
    (tfadv.PERTOM(kernel_size=3, probability=0.2), 0.7),
    (tfadv.SIA(copies=8), 0.5),
    (tfadv.BSR(copies=4, blocks=2), 0.5),
    (tfadv.APGD(loss="dlr", restarts=2), 0.9),
    (tfadv.CAPGD(), 0.9),
    (tfadv.DDN(), 0.9),
    (tfadv.FMN(), 0.9),
    (tfadv.SigmaZero(steps=100), 0.9),
    (tfadv.Square(steps=300), 0.9),
    (tfadv.RayS(queries=300), 0.9),
    (tfadv.CGBA(queries=300), 0.9),
    (tfadv.Auto(steps=30, queries=300), 0.9),
]
CASES = [Case(attack, norm, least) for attack, least in ATTACKS for norm in attack.norms]
X = rows()
NETWORK = sequential(*body())
Y = predict(NETWORK, X)
FAINT, FLAT = 1e3, 1e6  # Far beyond any budget, so no attack moves a sample between them.


def small(x):
    """One large value shrinks a sample's logits, so that one trace serves all the tests."""
    largest = tf.reduce_max(x, axis=(1, 2))[:, None]
    factor = tf.where(largest < FAINT / 2, 1.0, tf.where(largest < FLAT / 2, 1e-20, 0.0))
    return factor * NETWORK(tf.where(x < FAINT / 2, x, 0.0))


COMPILED, UNCOMPILED = Classifier(small), Classifier(small)


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    return request.param


def test_every_attack_is_listed():
    assert {attack.name for attack, _ in ATTACKS} == set(tfadv.attacks.ATTACKS) - {"universal"}


def test_examples_are_within_the_budget_and_not_clipped(case):
    result = case.run(COMPILED, X, Y)
    check(case, result, small, X)
    assert result.adversarial.min() < -1 and result.adversarial.max() > 2
    assert not result.fallbacks


def test_a_budget_of_zero_changes_nothing(case):
    np.testing.assert_array_equal(case.run(COMPILED, X, Y, {"eps": 0}).adversarial, X)


def test_each_sample_keeps_to_its_own_budget_and_failures_are_left_out(case):
    eps = np.resize([0 if case.norm == "l0" else 1e-6, case.eps, case.eps / 2], len(X))
    result = case.run(COMPILED, X, Y, {"eps": eps})
    assert np.all(result.distance <= eps)
    assert not result.success[::3].any() and result.success[1::3].any()
    assert result.mean_distance == pytest.approx(result.distance[result.success].mean())
    if getattr(case.attack, "restarts", 1) > 1:
        once = dataclasses.replace(case, attack=dataclasses.replace(case.attack, restarts=1))
        assert np.all(result.success >= once.run(COMPILED, X, Y, {"eps": eps}).success)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tiny_gradients_take_full_steps_and_zero_ones_are_called_masked(case):
    def within_three(x):  # Under L0, a value would move over its sample's whole range.
        return {"bounds": (x - 3, x + 3)} if case.norm == "l0" else {}

    distorts = getattr(case.attack, "distorts", False)  # Then the large value is smeared.
    x = X.copy()
    x[:, 0, 0] = FAINT
    faint = case.run(COMPILED, x, threat=within_three(x))
    check(case, faint, small, x, least=case.least * (0.2 if distorts else 0.8))
    assert not faint.masked.any()
    x[:, 0, 0] = FLAT
    flat = case.run(COMPILED, x, threat=within_three(x))
    assert np.isfinite(flat.adversarial).all() and not flat.success.any()
    if not distorts:
        assert flat.masked.all() == case.uses_gradients


def test_a_sample_does_not_depend_on_its_neighbours(case):
    others = np.concatenate([X[:6], 3 * X[6:]])
    alone, among = (case.run(COMPILED, x)[:6] for x in (X, others))
    np.testing.assert_allclose(alone.adversarial, among.adversarial, atol=1e-5)
    np.testing.assert_array_equal(alone.steps, among.steps)


def test_new_budgets_steps_and_sample_counts_trace_nothing(case, monkeypatch):
    case.run(COMPILED, X, Y, {"eps": case.eps / 8})
    monkeypatch.setattr(CompiledKernel, "_trace", lambda *_: pytest.fail("traced again"))
    for count in (16, 19, 23):
        has_steps = any(f.name == "steps" and f.init for f in dataclasses.fields(case.attack))
        attack = dataclasses.replace(case.attack, steps=count) if has_steps else case.attack
        changed = dataclasses.replace(case, attack=attack)
        result = changed.run(COMPILED, X[:count], Y[:count], {"eps": case.eps / (count - 15)})
        assert len(result) == count


def test_graph_mode_at_another_batch_size_agrees_with_xla(case, request, monkeypatch):
    monkeypatch.setattr(BatchSizes, "is_short", lambda *_: False)
    threat = {"eps": case.eps / 4}
    compiled = case.run(COMPILED, X, Y, threat)
    assert prepare(COMPILED, X).model.tuned(8).xla
    request.getfixturevalue("graph_mode")
    uncompiled = case.run(UNCOMPILED, X, Y, threat, batch_size=5)
    # Under L1, many of Square's changes are ties but for rounding, and it accepts a tie.
    assert np.sum(compiled.success != uncompiled.success) <= 3 * (str(case) == "square-l1")
    assert np.median(abs(compiled.adversarial - uncompiled.adversarial)) < 1e-4


@pytest.mark.usefixtures("graph_mode")
def test_a_target_is_reached_within_masks_bounds_and_integers(case):
    x = np.rint(4 * X).clip(-6, 6)
    y = predict(NETWORK, x)
    eps = case.eps * (2 if case.norm == "l0" else 12)
    bounds = np.float32([-6, -7]), np.float32([6, 6.5])
    limits = {"mask": np.arange(16)[:, None] > 3, "integer": [True, False], "bounds": bounds}
    result = case.run(UNCOMPILED, x, y, {"eps": eps, **limits}, target=(y + 1) % 4, batch_size=5)
    examples = result.adversarial
    np.testing.assert_array_equal(examples[:, :4], x[:, :4])
    np.testing.assert_array_equal(examples[..., 0], np.rint(examples[..., 0]))
    assert np.all((bounds[0] <= examples) & (examples <= bounds[1]))
    assert norms(examples - x, case.norm).max() <= eps
    np.testing.assert_array_equal(result.prediction, predict(NETWORK, examples))
    np.testing.assert_array_equal(result.success, result.prediction == (y + 1) % 4)
    assert result.robust_accuracy == np.mean(result.prediction == y)
    assert result.success_rate >= case.least / 2
