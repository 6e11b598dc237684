"""Each attack's mathematics, against closed forms and against ART and Foolbox."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import body, norms, predict, rows, sequential
from hypothesis import given
from hypothesis import strategies as st

import tfadv
from tfadv import Threat
from tfadv.ops import random

X = rows(40, (12,))
W = rows(12, (3,), seed=1)
LINEAR = tfadv.Classifier(lambda x: x @ W)
Y = (X @ W).argmax(axis=1)


def boundary_distances(dual, confidence=0.0):
    """From each row to the plane between its class and each other one."""
    z = X @ W
    slopes = np.linalg.norm(W.T[Y][:, None] - W.T, dual, axis=2)
    gaps = z.max(axis=1, keepdims=True) - z + confidence
    return np.divide(gaps, slopes, out=np.full(z.shape, np.inf), where=slopes > 0)


@pytest.mark.parametrize("attack", [tfadv.FGSM(), tfadv.BIM(steps=1)])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_one_step_on_a_linear_model_is_the_closed_form(attack, norm):
    p = np.exp(np.float64(X @ W))
    gradient = (p / p.sum(axis=1, keepdims=True) - np.eye(3)[Y]) @ W.T
    step = np.sign(gradient) if norm == "linf" else gradient / norms(gradient, "l2")[:, None]
    result = tfadv.run(LINEAR, X, Y, attack=attack, threat=Threat(norm, 0.3))
    np.testing.assert_allclose(result.adversarial, X + 0.3 * step, atol=1e-5)


@pytest.mark.filterwarnings("ignore:PyTorch not found")
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("targeted", [False, True])
def test_fgsm_and_one_step_of_bim_agree_with_both_peers(norm, targeted):
    import foolbox
    from art.attacks.evasion import FastGradientMethod
    from art.estimators.classification import TensorFlowV2Classifier

    model, x = sequential(*body()), rows().clip(-1, 1)
    y = predict(model, x)
    label = (y + 1) % 4 if targeted else y
    loss = tf.keras.losses.CategoricalCrossentropy(from_logits=True)
    art = TensorFlowV2Classifier(model, 4, (16, 2), loss_object=loss, clip_values=(-1, 1))
    order = np.inf if norm == "linf" else 2
    from_art = FastGradientMethod(art, order, 0.2, targeted=targeted).generate(x, np.eye(4)[label])
    kind = (
        foolbox.attacks.LinfBasicIterativeAttack
        if norm == "linf"
        else foolbox.attacks.L2BasicIterativeAttack
    )
    goal = foolbox.TargetedMisclassification if targeted else foolbox.Misclassification
    _, from_foolbox, _ = kind(steps=1, rel_stepsize=1)(
        foolbox.TensorFlowModel(model, (-1, 1)),
        tf.constant(x),
        goal(tf.constant(label)),
        epsilons=0.2,
    )
    for attack in (tfadv.FGSM(), tfadv.BIM(steps=1, step_size=0.2)):
        threat, target = Threat(norm, 0.2, (-1, 1)), label if targeted else None
        ours = tfadv.run(model, x, y, attack=attack, threat=threat, target=target).adversarial
        np.testing.assert_allclose(ours, from_art, atol=1e-4)
        np.testing.assert_allclose(ours, from_foolbox, atol=1e-4)


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_pgd_fools_exactly_the_rows_within_reach_of_a_linear_boundary(norm, dual):
    distance = boundary_distances(dual).min(axis=1)
    eps = float(np.median(distance))
    result = tfadv.run(
        LINEAR, X, Y, attack=tfadv.PGD(steps=50, restarts=3), threat=Threat(norm, eps)
    )
    assert not result.success[distance > eps].any()
    assert result.success[distance < 0.9 * eps].all()


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_deepfool_finds_the_closed_form_distance(norm, dual):
    result = tfadv.run(LINEAR, X, Y, attack=tfadv.DeepFool(overshoot=0), threat=Threat(norm))
    assert result.success.all()
    np.testing.assert_allclose(result.distance, boundary_distances(dual).min(axis=1), atol=5e-4)


@pytest.mark.parametrize("confidence", [0.0, 3.0])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_carlini_wagner_finds_the_closed_form_distance_at_any_scale(confidence, unit):
    w, x = W[:, 0], X * np.float32(unit)
    attack = tfadv.CarliniWagner(confidence=confidence)
    result = tfadv.run(lambda v: v / unit @ w[:, None], x, attack=attack, threat=Threat("l2"))
    assert result.success.all()
    expected = (abs(X @ w) + confidence) / np.linalg.norm(w)
    np.testing.assert_allclose(result.distance / unit, expected, rtol=0.01, atol=1e-4)


def test_carlini_wagner_with_the_authors_settings():
    attack = tfadv.CarliniWagner(
        steps=1000, rounds=9, step_size=0.01, constant=1e-3, tanh=True, warm=False
    )
    w = W[:, :1]
    far = X[
        abs(X @ w)[:, 0] > 0.6 * np.linalg.norm(w)
    ]  # Adam's first step of 0.01 overshoots others.
    x = 0.5 + far / 20
    result = tfadv.run(
        lambda v: (v - 0.5) @ w, x, attack=attack, threat=Threat("l2", bounds=(0, 1))
    )
    assert result.success.all()
    np.testing.assert_allclose(
        result.distance, abs(far @ w)[:, 0] / 20 / np.linalg.norm(w), rtol=0.03
    )


@pytest.mark.parametrize("attack", [tfadv.PGD(), tfadv.DeepFool()])
def test_a_sweep_never_loses_a_success_and_keeps_each_budget(attack):
    budgets = [0.02, 0.1, 0.3, 1.0]
    results = tfadv.sweep(LINEAR, X, Y, attack=attack, threat=Threat("linf"), budgets=budgets)
    assert attack.minimises == (results[1].seconds == 0)
    distance = boundary_distances(1).min(axis=1)
    for eps, result in zip(budgets, results, strict=True):
        assert result.distance.max() <= eps
        np.testing.assert_array_equal(result.prediction, (result.adversarial @ W).argmax(axis=1))
        assert (
            result.success[distance < 0.7 * eps].all() and not result.success[distance > eps].any()
        )


@pytest.mark.parametrize("bounds", [(0, None), np.array([0, np.inf])])
def test_a_one_sided_bound(bounds):
    result = tfadv.run(LINEAR, abs(X), attack="fgsm", threat=Threat("linf", 9, bounds))
    assert result.adversarial.min() == 0 and result.adversarial.max() > 9


def test_without_early_stop_every_row_takes_every_step():
    result = tfadv.run(
        LINEAR, X, Y, attack=tfadv.BIM(steps=7), threat=Threat("linf", 2), early_stop=False
    )
    assert (result.steps == 7).all() and result.success.all()


def test_the_seed_alone_fixes_the_draws():
    a, b, c = (
        tfadv.run(
            LINEAR, X, Y, attack="noise", threat=Threat("l2", 0.1), seed=seed, batch_size=size
        )
        for seed, size in ((0, None), (0, 3), (1, None))
    )
    np.testing.assert_allclose(a.adversarial, b.adversarial, atol=1e-6)
    assert abs(a.adversarial - c.adversarial).max(axis=1).min() > 1e-3


@pytest.mark.parametrize("xla", [False, True])
def test_splitmix64_gives_the_reference_outputs(xla):
    outputs = tf.function(random.mix, jit_compile=xla)(tf.constant(1234567, tf.uint64), tf.range(3))
    assert outputs.numpy().tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]


def test_normal_draws_are_standard():
    from scipy import stats

    draws = random.normal(tf.constant([1, 2], tf.uint64), (5000,)).numpy()
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws)[0, 1]) < 0.05


@given(
    st.sampled_from(["linf", "l2"]),
    st.floats(1e-6, 1e3),
    st.floats(1e-3, 1e6),
    st.sampled_from([np.float16, np.float32, np.float64]),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_saved_examples_never_pass_the_budget_or_the_bounds(norm, eps, size, dtype):
    x = (X * min(size, 1e3 if dtype is np.float16 else size)).astype(dtype)
    low, high = x.min(axis=0), x.max(axis=0)
    threat = Threat(norm, eps, (low, high), scale=np.linspace(0.5, 2, 12))
    examples = tfadv.run(LINEAR, x, attack=tfadv.PGD(steps=2), threat=threat).adversarial
    assert np.all((low <= examples) & (examples <= high))
    assert norms((examples.astype(float) - x) / threat.scale, norm).max() <= eps * (1 + 1e-6)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Threat("l3", 1), "linf, l2, l1 or l0"),
        (lambda: Threat("l2", -1), "at least 0"),
        (lambda: Threat("l2", "8/0"), "such as 0.03"),
        (lambda: Threat("l2", 1, (1, 0)), "lowest, highest"),
        (lambda: tfadv.PGD(steps=0), "integer above 0"),
        (lambda: tfadv.run(LINEAR, X, Y, threat=Threat("l2")), "needs a budget"),
        (lambda: tfadv.run(LINEAR, X, Y, threat=Threat("l0", 2)), "works under linf or l2"),
        (lambda: tfadv.run(LINEAR, X, Y, threat=Threat("l2", 1, (0, 1))), "outside the bounds"),
        (lambda: tfadv.run(LINEAR, X, Y, threat=Threat("l2", 1, mask=[1, 0])), "does not fit"),
        (lambda: tfadv.run(LINEAR, X, Y, threat=Threat("l2", [1, 2])), "does not fit 40 samples"),
        (lambda: tfadv.run(LINEAR, X, Y, threat=Threat("l2", 1), target=3), "0 to 2"),
    ],
)
def test_bad_settings_are_refused(attempt, message):
    with pytest.raises(tfadv.InputError, match=message):
        attempt()
