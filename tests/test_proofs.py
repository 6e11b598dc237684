"""A false "proved" is the worst answer, so proofs face sampling, enumeration and attacks."""

import contextlib
import csv
import itertools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import predict, rows, sequential, shaken
from keras import layers, ops

import tfadv
from tfadv import Auto, Classifier, InputError, Threat
from tfadv.data import Column, Dataset
from tfadv.engine.prepare import prepare
from tfadv.engine.proofs import why_no_proof
from tfadv.graph import tuning
from tfadv.proof.activations import SMOOTH
from tfadv.proof.crown import Bounds
from tfadv.proof.domain import Domain
from tfadv.proof.network import Network
from tfadv.proof.operations import OPERATIONS
from tfadv.proof.relaxation import Relaxation

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures")

SHAPE = (5, 5, 2)
BLOCKS = {
    **{
        name: lambda x, name=name: layers.Dense(3, name)(x)
        for name in (
            "relu6",
            "leaky_relu",
            "elu",
            "selu",
            "sigmoid",
            "tanh",
            "softplus",
            "hard_sigmoid",
        )
    },
    "strides": lambda x: layers.Conv2D(3, (3, 2), 2, "same", activation="relu")(x),
    "dilation": lambda x: layers.Conv2D(2, 2, dilation_rate=2)(layers.ZeroPadding2D(1)(x)),
    "depthwise": lambda x: layers.DepthwiseConv2D(3, depth_multiplier=2, padding="same")(x),
    "separable": lambda x: layers.SeparableConv2D(2, 2)(layers.Rescaling(0.5, 1)(x)),
    "channels first": lambda x: layers.Conv2D(2, 2, data_format="channels_first")(x),
    "one axis": lambda x: layers.MaxPooling1D(3)(layers.Conv1D(2, 3)(layers.Reshape((25, 2))(x))),
    "max pooling": lambda x: layers.MaxPooling2D(2, padding="same")(x),
    "average pooling": lambda x: layers.AveragePooling2D(3, 2, "same")(x),
    "global pooling": lambda x: layers.GlobalMaxPooling2D()(x) - layers.GlobalAveragePooling2D()(x),
    "residual": lambda x: layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(2, 1)(x)) + x),
    "moves": lambda x: ops.concatenate(
        [ops.flip(x, 1)[:, :3], ops.tile(x[:, 1:2], (1, 2, 1, 1))], 1
    ),
    "clipping": lambda x: ops.clip(-x, -0.5, 0.7) + ops.abs(x) / 3 + ops.maximum(x, ops.flip(x, 2)),
    "logarithms": lambda x: ops.log1p(ops.relu(x)) + ops.arcsinh(ops.sum(x, 3, keepdims=True)),
}


def around(block, seed):
    keras.utils.set_random_seed(seed)
    given = keras.Input(SHAPE)
    hidden = layers.Flatten()(block(layers.Dense(2, "relu")(given) + given))
    return shaken(keras.Model(given, layers.Dense(3)(layers.Dense(6, "relu")(hidden))), seed)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(BLOCKS)))
def test_no_sampled_point_leaves_its_bounds(seed, name):
    model, rng = around(BLOCKS[name], seed), np.random.default_rng(seed)
    network = Network.of(tuning.frozen(model, (1, *SHAPE)))
    forward = tuning.trace(model, (None, *SHAPE))
    origin = rng.normal(size=(3, 50))
    np.testing.assert_allclose(
        network(origin), forward(np.float32(origin).reshape(3, *SHAPE)), atol=1e-4
    )
    both = np.r_[np.eye(3), -np.eye(3)]
    for eps, radius in [(0.0, None), (0.02, None), (0.5, None), (0.6, np.full(3, 0.6))]:
        low, high = (way * eps * (rng.random((3, 50)) < 0.8) for way in (-1, 1))
        domain = Domain(origin, rng.uniform(0.5, 2, (3, 50)), low, high, radius)
        plain = Bounds(network, domain).highest(
            len(network.layers) - 1, np.repeat(range(3), 6), np.tile(both, (3, 1))
        )
        relaxation = Relaxation.of(alone := Bounds(network, domain[:1]), both)
        relaxation.tighten(5)
        fitted = relaxation.optimised(relaxation.margins, relaxation.whole(6), 10, -np.inf)

        deltas = np.where(rng.random((300, 3, 50)) < 0.5, low, high) * rng.uniform(
            0.5, 3, (300, 3, 1)
        ).clip(0, 1)
        deltas[:6, 0, alone.alive[0]] = fitted.delta.clip(relaxation.low, relaxation.high)
        if radius is not None:
            deltas *= eps / np.maximum(np.linalg.norm(deltas, axis=2, keepdims=True), eps)
        points = np.float32(origin + domain.scale * deltas).reshape(-1, *SHAPE)
        reached = (forward(points).numpy() @ both.T).reshape(300, 3, 6).max(axis=0)
        assert np.all(reached <= plain.reshape(3, 6)) and np.all(reached[0] <= fitted.highest)
        assert eps or np.all(plain.reshape(3, 6) < reached + 0.01)


@pytest.mark.parametrize("name", SMOOTH)
def test_tensorflows_activations_stay_between_their_lines(name):
    rng = np.random.default_rng(0)
    ends = np.float32(rng.normal(size=(2, 2000)) * 10 ** rng.uniform(-3, 1.5, 2000))
    low, high = np.sort(abs(ends) - 0.9 if name == "Log1p" else ends, axis=0).astype(float)
    x = np.linspace(low, high, 200).astype(np.float32)
    found = getattr(tf.raw_ops, name)(**{"features" if "lu" in name else "x": x}).numpy()
    lines = SMOOTH[name].lines(low, high)
    assert np.all(lines.low_slope * x + lines.low_offset <= found)
    assert np.all(found <= lines.high_slope * x + lines.high_offset)


def tiny(seed, width=3, activation="relu"):
    keras.utils.set_random_seed(seed)
    hidden = layers.Dense(12, activation), layers.Dense(8, activation)
    return shaken(sequential(*hidden, layers.Dense(3, "softmax"), shape=(width,)), seed)


@pytest.mark.parametrize("with_rules", [False, True])
def test_integer_tables_agree_with_enumeration(with_rules):
    model = tiny(1)
    model.layers[0].kernel.assign(model.layers[0].kernel / 1.5)
    x = np.random.default_rng(0).integers(-4, 5, (40, 3)).astype(float)
    data = Dataset(x=x, columns=tuple(Column(name, integer=True) for name in "abc"))
    rules = tfadv.Rules(relations=["a + b <= 1"]) if with_rules else None
    with pytest.warns(UserWarning, match="Clean rows") if rules else contextlib.nullcontext():
        found = tfadv.certify(model, data, threat=Threat("linf", 2.5, scale=1, rules=rules))
    moved = x[:, None] + list(itertools.product(range(-2, 3), repeat=3))
    allowed = np.ones(moved.shape[:2], bool)
    is_kept = (x[:, 0] + x[:, 1] <= 1) | (not with_rules)
    if rules:
        allowed = np.where(
            is_kept[:, None],
            moved[..., :2].sum(2) <= 1,
            np.all(moved == x[:, None], 2, where=np.zeros(3) < [1, 1, 0]),
        )
    fooled = predict(model, np.float32(moved).reshape(-1, 3)).reshape(40, -1) != found.y[:, None]
    truth = np.any(fooled & allowed, axis=1)
    assert 5 < truth.sum() < 35
    np.testing.assert_array_equal(found.success, truth)
    np.testing.assert_array_equal(found.proved, ~truth & is_kept)
    np.testing.assert_array_equal(found.status == "untested", ~truth & ~is_kept)


@pytest.mark.parametrize(
    ("norm", "activation"), [("linf", "relu"), ("l2", "relu"), ("linf", "tanh")]
)
def test_no_attack_breaks_a_proved_sample(norm, activation):
    """At each sample's own distance, where a bound that is a hair too tight would show."""
    model, x = tiny(2, 6, activation), rows(40, (6,))
    nearest = tfadv.run(
        model, x, attack=Auto(proofs=False), threat=Threat(norm, mask=[1] * 5 + [0])
    )
    assert nearest.certified_accuracy is None and nearest.success.mean() > 0.9
    x, distance = x[nearest.success], nearest.distance[nearest.success]
    weak = Auto(steps=1, rivals=1, restarts=1, queries=1, prove=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfadv.engine.auto.suite.Suite.attack", lambda *_, **__: None)
        at, inside = (
            tfadv.run(
                model, x, attack=weak, threat=Threat(norm, share * distance, mask=[1] * 5 + [0])
            )
            for share in (1, 0.3)
        )
    assert not at.proved.any() and inside.proved.mean() > 0.5


def test_the_proof_finds_examples_and_the_model_judges_them(monkeypatch):
    model, x, threat = tiny(3, 6), rows(40, (6,)), Threat("linf", 0.4)
    expected = tfadv.run(model, x, attack=Auto(proofs=False), threat=threat)
    monkeypatch.setattr("tfadv.engine.auto.suite.Suite.attack", lambda *_, **__: None)
    found = tfadv.certify(model, x, threat=threat)
    assert np.all(found.proved ^ found.success) and np.all(found.success >= expected.success)
    assert set(found.found_by[found.success]) == {"proof"} and found.distance.max() <= 0.4
    np.testing.assert_array_equal(predict(model, found.adversarial) != found.y, found.success)


@pytest.mark.filterwarnings("error:Nothing is proved")
def test_float32_rounding_is_allowed_for():
    """In exact arithmetic class 0 leads by 0.5 throughout. In float32, 1e8 swallows the change."""
    model = Classifier(lambda x: tf.concat([(x + 1e8) - 1e8 - x, 0 * x - 0.5], axis=1))
    x = np.float32([[0.0]])
    assert not tfadv.certify(model, x, threat=Threat("linf", 1), seconds=0.2).proved.any()
    assert model.predict(x + 1).tolist() == [1]


def test_a_scaled_table_with_categories_and_several_labels():
    flows = tfadv.data.generate_flows(30, columns=4)
    data = Dataset(
        x=np.c_[flows.x, np.arange(30) % 3], columns=(*flows.columns, Column("p", tuple("abc")))
    )
    encoding = tfadv.TableEncoding.fit(data)
    weights = rows(7, (3,))
    model = Classifier(lambda x: tf.sigmoid(x @ weights), encoding=encoding)
    found = tfadv.certify(model, data, threat=Threat("linf", 0.2))
    reach = 0.2 * ~np.isnan(flows.x) @ abs(weights[:4])
    truth = np.all(abs(encoding.inputs(data.x) @ weights) > reach, axis=1)
    assert 0 < truth.sum() < 30 and found.proved.tolist() == truth.tolist()


def test_an_unknown_operation_means_no_proof_by_name():
    assert "Sin" not in OPERATIONS
    with pytest.warns(UserWarning, match="Nothing is proved of this model: .* its Sin"):
        found = tfadv.certify(tf.sin, rows(4, (3,)), threat=Threat("linf", 1e-3))
    assert found.certified_accuracy is None and not found.proved.any()
    with pytest.raises(InputError, match=r"cannot pass.*Sin"):
        tfadv.evaluate(tf.sin, (rows(4, (3,)), [0] * 4), eps=0.1, min_certified_accuracy=0.1)


def test_the_command_reports_and_gates_both_sides(tmp_path, command):
    model, x = tiny(3, 6), rows(40, (6,))
    model.save(tmp_path / "m.keras")
    np.savez(tmp_path / "d.npz", x=x, y=predict(model, x))
    arguments = (
        "evaluate",
        tmp_path / "m.keras",
        tmp_path / "d.npz",
        "--out",
        tmp_path / "run",
        "--overwrite",
    )
    run = json.loads(
        command(
            *arguments, "--eps", 0.1, "--eps", 0.4, "--prove", 20, "--shard-rows", 16, "--json"
        )[1]
    )
    small, large = (entry["certified_accuracy"] for entry in run["attacks"])
    assert [small, large] == [
        entry["robust_accuracy"] for entry in run["attacks"]
    ] and small > large > 0
    assert "proved to withstand" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    code, output, _ = command(
        *arguments, "--eps", 0.4, "--prove", 0, "--min-certified-accuracy", large + 0.01
    )
    assert code == 3 and "FAILED: certified accuracy" in output
    assert command(*arguments, "--eps", 0.1, "--min-certified-accuracy", large)[0] == 0


def test_the_published_verdicts_of_the_wong_kolter_network(shared):
    digits, chosen = np.load(shared / "truth/mnist-test.npz"), slice(0, 20)
    with (shared / "truth/wong-kolter-rows.csv").open() as file:
        truth = [row["truth"] == "robust" for row in csv.DictReader(file)][chosen]
    model = Classifier(shared / "truth/wong-kolter-cnn.keras")
    x, threat = np.float32(digits["x"][chosen] / 255), Threat("linf", 0.1)
    found = tfadv.certify(model, x, digits["y"][chosen], threat=threat)
    assert found.proved.tolist() == truth == (~found.success).tolist()


def test_raw_scores_that_sum_to_1_by_chance_are_still_logits():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2)])
    model.set_weights([np.eye(2), np.zeros(2)])
    x = np.float32([[0.9, 0.1], [0.48, 0.52]])
    np.testing.assert_allclose(Classifier(model).logits(x), x)
    result = tfadv.certify(model, x, threat=Threat("linf", 0.05), seconds=1)
    assert result.status.tolist() == ["proved", "broken"]


def test_a_tiny_convolution_is_not_called_too_large():
    model = sequential(layers.Conv1D(1, 3), layers.Flatten(), layers.Dense(2), shape=(4, 1))
    problem = prepare(model, rows(2, (4, 1)), Threat("linf", 0.1))
    assert "it has convolutions" in why_no_proof(problem, Auto())
