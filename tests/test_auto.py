"""The strongest attacks against closed forms, Auto's warnings, and adversarial training."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import body, predict, rows, sequential
from keras import layers

import tfadv
from tfadv import Threat

WEIGHTS, X = np.float32(np.random.default_rng(1).normal(size=(12, 5))), rows(40, (12,))
DUAL = {"linf": 1, "l2": 2, "l1": np.inf}
LINEAR = tfadv.Classifier(lambda x: x @ WEIGHTS)


def distances(norm):
    """Each row's distance to the linear model's boundary. Under L0, values keep to ±4."""
    logits, y = X @ WEIGHTS, np.argmax(X @ WEIGHTS, axis=1)
    gaps, slopes = logits.max(1, keepdims=True) - logits, WEIGHTS.T - WEIGHTS.T[y, None]
    with np.errstate(invalid="ignore"):
        if norm != "l0":
            return np.nanmin(gaps / np.linalg.norm(slopes, DUAL[norm], axis=2), 1)
    gains = -np.sort(-slopes * (4 * np.sign(slopes) - X[:, None]), axis=2)
    return (np.sum(gains.cumsum(axis=2) <= gaps[..., None], axis=2) + 1).min(axis=1)


@pytest.mark.parametrize(
    ("name", "norm"),
    [("ddn", "l2"), *((name, norm) for name in ("fmn", "auto") for norm in ("l2", "linf", "l1"))],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_minimum_norms_are_the_closed_forms(name, norm):
    ratio = tfadv.run(LINEAR, X, attack=name, threat=Threat(norm)).distance / distances(norm)
    assert ratio.min() > 0.999 and np.median(ratio) < (1.03 if name == "ddn" else 1.01)
    assert name != "auto" or ratio.max() < 1.06


@pytest.mark.parametrize("name", ["sigmazero", "fmn", "auto"])
def test_the_fewest_changed_values(name):
    result = tfadv.run(LINEAR, X, attack=name, threat=Threat("l0", bounds=(-4, 4)))
    assert result.success.all() and np.mean(result.distance == distances("l0")) >= 0.85


@pytest.mark.parametrize(
    "attack", [tfadv.APGD(loss="dlr", restarts=4), tfadv.Square(), tfadv.Auto()]
)
def test_robust_accuracy_is_the_closed_form_at_every_budget(attack):
    budgets = [0.03, 0.1, 0.2, 0.4]
    results = tfadv.sweep(LINEAR, X, attack=attack, threat=Threat("linf"), budgets=budgets)
    for eps, result in zip(budgets, results, strict=True):
        missed = np.sum(result.success != (distances("linf") < eps))
        assert missed <= isinstance(attack, tfadv.Square)


def test_auto_is_the_default_and_gives_the_whole_curve():
    run = tfadv.evaluate(LINEAR, X, eps=[0.03, 0.3])
    first, curve = run["attacks"][0], run["attacks"][0]["curve"]
    assert first["attack"] == "auto" and not run["warnings"]
    exact = [np.mean(distances("linf") > eps) for eps in curve["eps"]]
    assert len(exact) > 30 and np.max(np.subtract(curve["robust_accuracy"], exact)) <= 0.1


@tf.custom_gradient
def misleading(x):
    return tf.identity(x), lambda gradient: tf.reverse(gradient, [1])


@pytest.mark.parametrize(
    ("block", "sign"),
    [
        (lambda x: tf.round(20 * x) / 20, "Gradients are masked"),
        (tf.stop_gradient, "Gradients are masked"),
        (misleading, "Gradients do not predict"),
    ],
)
def test_masked_gradients_are_beaten_and_explained(block, sign):
    run = tfadv.evaluate(lambda x: block(x) @ WEIGHTS, X, eps=0.3)
    assert any(sign in warning for warning in run["warnings"])
    assert run["attacks"][0]["found_by"]["smoothed"] > 0
    assert run["attacks"][0]["robust_accuracy"] <= np.mean(distances("linf") > 0.275)


def test_accuracy_that_stays_up_at_a_huge_budget_is_flagged_unless_proved():
    model = tfadv.Classifier(lambda x: tf.tanh(x @ WEIGHTS) + [9, 0, 0, 0, 0])
    run = tfadv.evaluate(model, X, attacks=tfadv.Auto(queries=200, proofs=False), eps=0.3)
    assert any("as large as the data itself" in warning for warning in run["warnings"])
    run = tfadv.evaluate(model, X, eps=0.3, attacks="auto")
    assert run["attacks"][0]["certified_accuracy"] == 1
    assert not any("radient" in warning for warning in run["warnings"])


@pytest.mark.usefixtures("graph_mode")
def test_adversarial_training_trades_clean_for_robust_accuracy():
    """One feature is robust and right 85% of the time; many frail ones are always right."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 2048)
    sign = (2.0 * y - 1)[:, None]
    strong = 2 * sign * np.where(rng.random((2048, 1)) < 0.85, 1, -1)
    x = np.float32(np.c_[strong, 0.2 * sign + rng.normal(0, 0.2, (2048, 15))])
    threat, results = Threat("linf", 0.4), []
    for hardened in (False, True):
        keras.utils.set_random_seed(0)
        trainer = model = sequential(layers.Dense(2, "softmax"), shape=(16,))
        if hardened:
            trainer = tfadv.AdversarialTraining(model, threat=threat)
        trainer.compile(keras.optimizers.Adam(0.03), "categorical_crossentropy")
        trainer.fit(x[:1800], np.eye(2)[y[:1800]], 100, epochs=8, verbose=0)
        results.append(tfadv.run(model, x[1800:], y[1800:], attack="auto", threat=threat))
    assert results[0].clean_accuracy > 0.98 and results[0].robust_accuracy < 0.1
    assert 0.8 < results[1].robust_accuracy <= results[1].clean_accuracy < 0.95


@pytest.mark.parametrize(
    "name", ["noise", "gcbim", "bsr", "deepfool", "carliniwagner", "sigmazero", "square"]
)
@pytest.mark.usefixtures("graph_mode")
def test_every_sort_of_attack_trains_against_the_present_weights(name):
    model, x = sequential(*body()), rows(32)
    y, attack = predict(model, x), tfadv.attacks.with_any_of(name, steps=4, copies=2, kernel_size=3)
    threat = Threat(attack.norms[0], {"linf": 0.5, "l2": 3, "l0": 20}[attack.norms[0]])
    trainer = tfadv.AdversarialTraining(model, threat=threat, attack=attack)
    model.set_weights(sequential(*body(seed=1)).get_weights())
    y, loss = predict(model, x), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(keras.optimizers.SGD(0.0), loss)
    assert trainer.fit(x, y, verbose=0).history["loss"][0] > float(loss(y, model(x))) + 0.01


@pytest.mark.parametrize(
    ("shape", "status"),
    [
        (lambda x: x - 3 * tf.nn.relu(x - 0.4), "survived"),
        (lambda x: -x + tf.sin(2 * np.pi * x), "untested"),
        (lambda x: 2 * tf.stop_gradient(-x) + x, "untested"),
    ],
    ids=["corner", "ripple", "reversed"],
)
def test_a_corner_before_the_next_integer_is_no_masking(shape, status, graph_mode):
    """The gradient at 0 points up, and every integer above 0 scores lower."""
    rules = tfadv.Rules(relations=["a <= b"], integer=["a"], allow=["a=+50"])
    columns = tfadv.data.Column("a"), tfadv.data.Column("b")
    data = tfadv.data.Dataset(x=np.float64([[0, 99]]), y=np.zeros(1, int), columns=columns)
    options = {
        "attacks": tfadv.Auto(steps=20, queries=20, proofs=False),
        "rules": rules,
        "weak_features": False,
    }
    run = tfadv.evaluate(lambda x: (shape(x[:, :1]) - 5) * [0.0, 1.0], data, **options)
    assert run.verdicts[0].status.tolist() == [status]


def test_a_ripple_as_long_as_a_small_step_is_no_corner(graph_mode):
    def model(x):
        return (x + 0.001 * tf.sin(2000 * x)) @ WEIGHTS

    auto = tfadv.Auto(steps=20, queries=20, proofs=False)
    with pytest.warns(UserWarning, match="do not predict"):
        result = tfadv.run(model, X, attack=auto, threat=Threat("linf", 0.2))
    assert np.mean(result.signs[result.robust] & tfadv.result.Sign.MISLEADING != 0) > 0.8
