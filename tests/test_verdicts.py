"""No false "robust": models that mislead an attack, against their known answers."""

import json
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import predict, rows, sequential
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from sklearn.linear_model import LogisticRegression

import tfadv
from tfadv import Classifier, InputError, Threat

pytestmark = [
    pytest.mark.usefixtures("blank_figures"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def linear(weights, bias=0.0, first=(), shape=None):
    dense = layers.Dense(weights.shape[1], "softmax")
    model = sequential(*first, layers.Flatten(), dense, shape=shape or weights.shape[:1])
    model.set_weights([weights, bias + np.zeros(weights.shape[1])])
    return model


def accuracies(run):
    return np.array([entry["robust_accuracy"] for entry in run["attacks"]])


@pytest.mark.parametrize("classes", [10, 1000])
def test_a_class_with_a_low_score_but_steep_weights_is_found(classes):
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(9, 400)), rng.integers(0, 9, 60)
    x = np.float32(centres[y] + 0.1 * rng.normal(size=(60, 400)))
    steep = rng.normal(size=400)
    steep -= centres.T @ np.linalg.lstsq(centres.T, steep)[0]
    weights = np.c_[centres.T / 40, rng.normal(size=(400, classes - 10)) / 400, steep]
    model = linear(weights, np.r_[np.zeros(classes - 1), -12])
    assert not np.any(predict(model, x + 0.1 * np.sign(steep - weights.T[y])) == y)
    run = tfadv.evaluate(model, (x, y), eps=0.1, min_robust_accuracy=0.5)
    assert run["gate"]["robust_accuracy"] == 0 and not run["warnings"]
    assert accuracies(tfadv.evaluate(model, (x, y), eps=[0.01, 0.1])).tolist() == [1, 0]


def half_rounded(width, shift, rounding=tf.round):
    """A linear model that rounds half of its inputs, its samples, and its true robust flags."""
    rng = np.random.default_rng(0)
    w, y = rng.normal(size=width), rng.integers(0, 2, 200)
    x = np.float32(rng.normal(size=(200, width)) + (2 * y - 1)[:, None] * shift * np.sign(w))
    half = np.arange(width) < width // 2
    first = layers.Lambda(lambda v: tf.where(half, rounding(v * 100) / 100, v))
    model = linear(np.c_[0 * w, w / 20], first=[first])

    def robust(eps):
        return predict(model, x + np.float32(eps * np.sign(w) * (1 - 2 * y)[:, None])) == y

    return model, x, y, robust


def test_rounding_half_of_the_inputs_hides_nothing():
    model, x, y, robust = half_rounded(1000, 0.13)
    run = tfadv.evaluate(model, (x, y), eps=0.17)
    assert accuracies(run) == robust(0.17).mean() == 0.21
    assert "rounding" in run["warnings"][0] and run["attacks"][0]["status"]["untested"] == 0
    budgets = [0.1, 0.15, 0.2]
    found = accuracies(tfadv.evaluate(model, (x, y), eps=budgets))
    assert found.tolist() == [robust(eps).mean() for eps in budgets]


def outside_the_graph(v):
    return tf.ensure_shape(tf.numpy_function(np.rint, [tf.stop_gradient(v)], v.dtype), v.shape)


def test_inputs_that_cannot_be_seen_through_are_searched_without_gradients():
    model, x, y, robust = half_rounded(40, 0.4, outside_the_graph)
    result = tfadv.run(model, x, y, attack="auto", threat=Threat("linf", 0.4))
    np.testing.assert_array_equal(result.robust, robust(0.4))
    assert "columns" in result.found_by and not result.masked.any()

    # With too few queries to try every value, a sample that is not broken is not called safe.
    result = tfadv.run(model, x, y, attack=tfadv.Auto(queries=20), threat=Threat("linf", 0.4))
    assert set(result.status[result.robust & ~robust(0.4)]) == {"untested"}
    assert "hides values" in result.reason[result.masked][0]


def test_a_samples_verdict_does_not_depend_on_its_shard_or_batch():
    model, x, y, robust = half_rounded(200, 0.2)
    whole, *others = (
        tfadv.evaluate(model, (x, y), eps=0.2, **options).verdicts[0]
        for options in ({}, {"shard_rows": 16}, {"batch_size": 16})
    )
    assert whole.robust_accuracy == robust(0.2).mean() == 0.595
    for other in others:
        np.testing.assert_array_equal(other.reason, whole.reason)
    np.testing.assert_array_equal(others[0].steps, whole.steps)


def test_a_ripple_before_a_real_network_hides_nothing(shared):
    model = Classifier(shared / "models/cifar10-lenet-keras2.h5").model
    x = np.load(shared / "truth/cifar-200.npz")["x"][:40]
    x = np.float32(x / 255) if x.dtype == np.uint8 else x
    plain, rippled = (
        tfadv.evaluate(Classifier(model, preprocess=first), x, eps="1/255")
        for first in (lambda v: 255 * v, lambda v: 255 * (v + 0.001 * tf.sin(2e4 * v + 1)))
    )
    assert accuracies(rippled) <= accuracies(plain) + 0.05 < 0.5
    assert "do not predict" in rippled["warnings"][0] and not plain["warnings"]


@pytest.mark.usefixtures("graph_mode")
@pytest.mark.parametrize("attack", [tfadv.PGD(), tfadv.FMN(), tfadv.Auto()])
def test_small_l2_steps_add_up_on_bytes(attack):
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=3072), rng.integers(120, 137, (32, 32, 32, 3)).astype(np.uint8)
    model = linear(np.c_[0 * w, w / 100], np.array([0, -1.28 * w.sum()]), shape=(32, 32, 3))
    result = tfadv.run(model, x, attack=attack, threat=Threat("l2", 20))
    step = np.reshape(np.sign(w) * (abs(w) >= np.sort(abs(w))[-400]), (32, 32, 3))
    best = np.float32(x + (1 - 2 * result.y)[:, None, None, None] * step)
    np.testing.assert_array_equal(result.prediction, predict(model, best))
    assert result.robust_accuracy < 0.1 and result.distance.max() <= 20


def test_nan_below_minus_one_is_kept_away_from_and_named():
    rng = np.random.default_rng(0)
    x = np.float32(np.exp(rng.normal(3, 3, (100, 12))).round())
    w, scale = rng.normal(size=12), x.std(axis=0)
    model = linear(np.c_[0 * w, w], np.array([0, -np.median(np.log1p(x) @ w)]))
    y = predict(model, np.log1p(x))
    corner = np.maximum(x + 0.003 * scale * np.sign(w) * (1 - 2 * y)[:, None], 0)
    breakable = predict(model, np.log1p(corner)) != y
    run = tfadv.evaluate(Classifier(model, preprocess=tf.math.log1p), x, eps=0.003, scale=scale)
    assert breakable.mean() > 0.5 and run.verdicts[0].success[breakable].all()
    assert "returns NaN" in run["warnings"][0]


def test_nan_on_real_flows(shared):
    data = tfadv.data.load(shared / "flows/iscx-tor-10s.csv")
    x, y = np.maximum(np.nan_to_num(data.x), 0), np.int64(data.y == np.bincount(data.y).argmax())
    centre, spread = np.log1p(x).mean(0), np.log1p(x).std(0) + 1e-9
    fitted = LogisticRegression(max_iter=300).fit((np.log1p(x) - centre) / spread, y)
    w = fitted.coef_[0] / spread * (spread > 1e-6)
    model = linear(np.c_[0 * w, w], np.array([0, fitted.intercept_[0] - centre @ w]))
    some = np.random.default_rng(0).choice(len(x), 200, replace=False)
    table = tfadv.data.load((x[some], y[some]), kind="table")
    run = tfadv.evaluate(Classifier(model, preprocess=tf.math.log1p), table, eps=0.03)
    assert accuracies(run) <= 0.005


@pytest.mark.parametrize("attack", ["pgd", "capgd", "auto"])
def test_an_attack_moves_along_a_sum_that_it_has_met(attack):
    """Both rates lower the score, but only trading the first for the second lowers it enough."""
    x = np.c_[np.linspace(0.5, 1, 20), np.zeros(20), np.zeros(20)]
    ranges = {"a": (0, 1), "b": (0, 1)}
    rules = tfadv.Rules(columns=list("abc"), frozen=["c"], ranges=ranges, relations=["a + b <= 1"])
    model = linear(np.array([[0, 1], [0, 3], [0, 0.0]]), np.array([0, -2.8]))
    result = tfadv.run(model, x, attack=attack, threat=Threat("linf", 1, rules=rules))
    assert result.success.all() and np.all(result.adversarial[:, :2].sum(axis=1) <= 1)


def test_auto_under_rules_beats_each_column_at_either_end_on_real_flows(shared):
    data = tfadv.data.load(shared / "flows/KDDTest+.arff")
    encoding = tfadv.TableEncoding.fit(data, scaling="standard")
    keras.utils.set_random_seed(0)
    model = sequential(layers.Dense(32, "relu"), layers.Dense(2, "softmax"), shape=encoding.shape)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(encoding.inputs(data.x), data.y, 512, epochs=3, verbose=0)
    detector, data = Classifier(model, encoding=encoding), data.take(np.arange(200))
    names = data.column_names
    rates = [name for name in names if name.endswith("_rate")]
    rules = tfadv.Rules(
        frozen=[name for name in names if name not in rates],
        ranges=dict.fromkeys(rates, (0, 1)),
        relations=["serror_rate + rerror_rate <= 1"],
    )
    result = tfadv.run(detector, data, attack="auto", threat=Threat("linf", 3, rules=rules))

    def margin(x):
        logits = detector.logits(x)
        return np.where(data.y, 1, -1) * (logits[:, 0] - logits[:, 1])

    greedy, book = data.x.copy(), rules.over(names).book
    for i in map(names.index, 2 * rates):
        for way in (-3, 3):
            tried = greedy.copy()
            tried[:, i] = np.clip(data.x[:, i] + way * encoding.features[i].spread, 0, 1)
            gains = book.valid(tried, data.x) & (margin(tried) > margin(greedy))
            greedy[gains] = tried[gains]
    assert np.mean(margin(greedy) > 0) > 0.2 and result.success[margin(greedy) > 0].all()


@pytest.mark.parametrize("attack", ["pgd", "auto"])
def test_a_random_model_is_not_broken_by_lucky_draws(attack):
    weights, x = rows(12, (3,), seed=1), rows(100, (12,))
    y = np.argmax(x @ weights, axis=1)
    tf.random.set_seed(0)
    noisy = Classifier(lambda x: (x + tf.random.normal(tf.shape(x), stddev=0.5)) @ weights)
    tiny, large = (tfadv.evaluate(noisy, (x, y), attacks=attack, eps=eps) for eps in (1e-6, 0.3))
    assert accuracies(tiny) == tiny["clean_accuracy"] > 0.9
    assert "different outputs for the same sample" in tiny["warnings"][0]
    steady = tfadv.evaluate(lambda x: x @ weights, (x, y), eps=0.3)
    survived = large["attacks"][0]["status"]["survived"] / len(x)
    assert survived <= accuracies(steady) + 0.04 and 0.25 < accuracies(large) < 0.46


@pytest.mark.parametrize("block", ["tf.round(20 * x) / 20", "tf.floor(x) + 0 * x"])
def test_one_attack_with_no_gradient_does_not_cost_the_others(
    block, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    linear(rows(12, (3,), seed=1)).save("m.keras")
    np.savez("d.npz", x=rows(20, (12,)))
    (tmp_path / "own.py").write_text(f"import tensorflow as tf\ndef block(x): return {block}\n")
    line = "evaluate m.keras d.npz --preprocess own.py:block --eps 0.3 --steps 200 --json"
    code, output, _ = command(*line.split(), "--attack", "pgd", "--attack", "square")
    pgd, square = json.loads(output)["attacks"]
    assert code == 0 and square["status"]["broken"] > 5 and square["status"]["untested"] == 0
    assert pgd["untested"] == {"gradients are zero or absent": 20 - pgd["status"]["broken"]}
    saved = np.load(f"runs/m/{pgd['examples']}")
    assert set(saved["reason"][saved["status"] == "untested"]) == set(pgd["untested"])


def test_a_setting_is_applied_or_refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linear(rows(12, (3,), seed=1)).save("m.keras")
    np.savez("d.npz", x=rows(8, (12,)))
    line = "evaluate m.keras d.npz --eps 0.1 --restarts 5 --rivals 1 --queries 70 --json"
    settings = json.loads(command(*line.split())[1])["attacks"][0]["settings"]
    counts = {"steps": 100, "rivals": 1, "restarts": 5, "queries": 70}
    assert settings == counts | {"proofs": True, "prove": None}
    code, _, error = command(*line.split(), "--attack", "pgd")
    assert code == 2 and "no setting 'rivals', 'queries' for pgd" in error
    with pytest.raises(InputError, match="no setting 'stpes'"):
        tfadv.attacks.named("pgd", stpes=3)


@pytest.mark.usefixtures("graph_mode")
@settings(max_examples=14)
@given(
    classes=st.sampled_from([2, 3, 10, 60]),
    size=st.sampled_from([1e-3, 1.0, 1e3]),
    form=st.sampled_from(["linf", "l2", "l1", "rounded", "integer"]),
    seed=st.integers(0, 1000),
)
def test_auto_is_the_closed_form_on_any_linear_model(classes, size, form, seed):
    """Classes differ up to 30 times in steepness. A sample within 2% of the budget is exempt."""
    rng = np.random.default_rng(seed)
    steepness = np.exp(rng.uniform(0, np.log(30), classes))
    weights = np.float32(rng.normal(size=(30, classes)) * steepness)
    bias = np.float32(-5 * steepness * rng.random())
    whole = rng.integers(-20, 21, (32, 30))
    is_whole = form in ("rounded", "integer")
    norm = "linf" if is_whole else form
    unit = 1.0 if form == "integer" else size
    x = whole.astype(np.int16) if form == "integer" else np.float32(unit * whole)

    def model(x):
        return (tf.round(x / unit) if form == "rounded" else x / unit) / 20 @ weights + bias

    logits = np.float64(whole) / 20 @ weights + bias
    slopes = (weights.T - weights.T[logits.argmax(axis=1), None]) / 20
    dual = np.linalg.norm(slopes, {"linf": 1, "l2": 2, "l1": np.inf}[norm], axis=2)
    with np.errstate(invalid="ignore"):
        distance = np.nanmin((logits.max(axis=1, keepdims=True) - logits) / dual, axis=1)
    eps = np.ceil(np.median(distance)) if is_whole else np.median(distance)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        result = tfadv.run(model, x, attack="auto", threat=Threat(norm, eps * unit))
    is_clear = abs(distance / eps - 1) > 0.02
    np.testing.assert_array_equal(result.success[is_clear], distance[is_clear] < eps)
    assert form == "rounded" or not any("radient" in str(each.message) for each in warned)


@pytest.mark.parametrize(("norm", "eps"), [("l1", 1), ("l1", 4), ("l2", 1), ("l2", 4)])
def test_integer_data_may_spend_its_budget_to_the_last_step(norm, eps):
    x = np.uint8([[100, 100, 100, 100], [99, 100, 100, 100]])
    model = Classifier(lambda x: x[:, :1] - (99.5 + eps))
    result = tfadv.run(model, x, attack="auto", threat=Threat(norm, eps))
    assert result.status.tolist() == ["broken", "proved" if norm == "l2" else "survived"]
    assert result.distance[0] == eps


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_budget_under_one_step_of_the_columns_that_matter_is_no_masking():
    x = np.c_[np.arange(30.0), np.ones(30)]
    threat = Threat("linf", 0.4, integer=[True, False])
    auto = tfadv.Auto(proofs=False)
    result = tfadv.run(lambda x: x @ [[1.0], [0.01]] - 14.5, x, attack=auto, threat=threat)
    assert set(result.status) == {"survived"}


def test_rounded_activations_hide_nothing_that_a_random_search_finds():
    first, second, x = rows(6, (8,), seed=1), rows(8, (3,), seed=2), rows(64, (6,))
    model = Classifier(lambda x: tf.round(2 * tf.nn.relu(x @ first)) / 2 @ second + [0, 0.01, 0.02])
    result = tfadv.run(model, x, attack="auto", threat=Threat("linf", 0.2))
    steps = np.float32(
        np.random.default_rng(0).uniform(-0.4, 0.4, (2000, 1, 6)).clip(-0.199, 0.199)
    )
    found = np.any(model.predict((x + steps).reshape(-1, 6)).reshape(2000, -1) != result.y, axis=0)
    assert found.sum() > 10 and result.success[found].all()
