"""`tfadv harden`, and budgets in dB for training and export."""

import dataclasses
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import sequential
from keras import layers

import tfadv
from tfadv import Classifier, InputError, Threat
from tfadv.data import Column, Dataset
from tfadv.engine.function import prepare_for_any_samples
from tfadv.hardening import model_file
from tfadv.hardening.options import HardenOptions, TrainingOptions
from tfadv.hardening.plan import Plan
from tfadv.hardening.rows import Rows, held_out
from tfadv.hardening.samples import about_the_test
from tfadv.hardening.small_layers import restated
from tfadv.hardening.trainer import Trainer

pytestmark = [
    pytest.mark.usefixtures("graph_mode", "blank_figures", "in_a_folder"),
    pytest.mark.filterwarnings("ignore:Clean accuracy"),
]


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr("tfadv.hardening.loop._ROUNDS", 3)


def frail_table(count=1000):
    """Tsipras et al. (2019): one feature is robust and right 95% of the time; 15 are frail."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, count)
    sign = (2.0 * y - 1)[:, None]
    strong = sign * np.where(rng.random((count, 1)) < 0.95, 1, -1)
    x = np.c_[strong, 0.2 * sign + rng.normal(0, 0.2, (count, 15))]
    columns = tuple(Column(f"f{i}") for i in range(16))
    return Dataset(x=x, y=y, classes=("normal", "attack"), columns=columns)


def frail_model():
    model = sequential(layers.Dense(1, "sigmoid"), shape=(16,))
    model.set_weights([np.r_[0.0, np.ones(15)][:, None], np.zeros(1)])
    return model


def trainer_for(model, data, threat, **options):
    problem = prepare_for_any_samples(Classifier(model), data, threat, None)
    return Trainer(problem, Plan.of(TrainingOptions(steps=1, ramp=0, **options), problem))


def test_the_command_finds_the_robust_feature_and_its_file_keeps_the_unit(command, tmp_path):
    data = frail_table()
    tfadv.data.write_table(tmp_path / "all.arff", data)
    frail_model().save("plain.keras")
    original = (tmp_path / "plain.keras").read_bytes()
    line = "harden plain.keras all.arff --eps 0.8 --out hard.keras --steps 300 --learning-rate 0.2"
    code, out, err = command(*line.split(), "--clean-share", 0)
    assert code == 0 and "Before:" in out and "Step 300:" in err
    assert (tmp_path / "plain.keras").read_bytes() == original
    for page in ("before", "after", "comparison"):
        text = (tmp_path / "hard-report" / page / "report.html").read_text()
        assert text.count("does not record its training samples") == 1
    assert not list(tmp_path.glob("*checkpoint*"))

    hard = Classifier("hard.keras")
    test = np.setdiff1d(np.arange(1000), hard.split.training_rows(data))
    assert len(test) == 200 and hard.classes == data.classes

    def closed_form(path):
        weights, bias = keras.saving.load_model(path).get_weights()
        lead = (2 * data.y - 1) * (data.x @ weights[:, 0] + bias)
        return lead[test] > 0.8 * data.x.std(axis=0) @ abs(weights[:, 0])

    for name, path in (("before", "plain.keras"), ("after", "hard.keras")):
        run = tfadv.storage.folder.read_results(tmp_path / "hard-report" / name)
        assert run["attacks"][0]["robust_accuracy"] == closed_form(path).mean()
    assert closed_form("plain.keras").mean() < 0.4 and closed_form("hard.keras").mean() > 0.9

    # In another file, with other spreads, the training rows are still known and the unit holds.
    outlier = dataclasses.replace(data, x=np.r_[data.x, np.full((1, 16), 1e3)], y=np.r_[data.y, 1])
    later = tfadv.evaluate("hard.keras", outlier, eps=0.8, attacks="fgsm")
    assert later["attacks"][0]["robust_accuracy"] == np.r_[closed_form("hard.keras"), 1].mean()


def test_a_stopped_training_ends_with_the_same_weights_and_the_original_is_untouched(monkeypatch):
    keras.utils.set_random_seed(0)
    stack = layers.Dense(12), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(2)
    model = sequential(*stack, shape=(16,))
    weights = model.get_weights()
    data = frail_table(100)
    options = {"eps": 0.1, "steps": 6, "attack": "nfgsm", "loss": "trades", "limit": 2}

    class Trained(Exception):
        pass

    def harden(out, stop=None, **more):
        steps = []

        def on_round(scores):
            steps.append(scores.step)
            if scores.step == stop:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt if stop else Trained):
            tfadv.harden(model, data, out=out, on_round=on_round, **options | more)
        return steps

    def stop_before_the_report(*args, **kwargs):
        raise Trained

    monkeypatch.setattr("tfadv.hardening.harden.evaluate", stop_before_the_report)
    assert harden("whole.keras") == [2, 4, 6]
    assert harden("parts.keras", stop=2) == [2]
    with pytest.raises(InputError, match="differs in 'threat'"):
        harden("parts.keras", eps=0.2)
    assert harden("parts.keras") == [4, 6]
    whole, parts = (keras.saving.load_model(f"{n}.keras").get_weights() for n in ("whole", "parts"))
    np.testing.assert_equal(parts, whole)
    np.testing.assert_equal(model.get_weights(), weights)
    assert not np.allclose(whole[0], weights[0])


def test_a_detector_learns_to_ignore_what_the_attacker_controls():
    """The service tells the classes apart, and so does a duration that may not change."""
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    x = np.c_[2 * y, rng.normal(3 * y), rng.lognormal(5 + y, 0.3)]
    columns = Column("service", ("http", "ftp", "irc")), Column("duration"), Column("bytes")
    data = Dataset(x=x, y=y, classes=("normal", "attack"), columns=columns)
    encoding = tfadv.TableEncoding.fit(data)
    model = sequential(layers.Dense(2, "softmax"), shape=encoding.shape)
    model.set_weights([np.c_[np.zeros(5), [-3, 0, 3, 0, 0.1]], np.zeros(2)])
    threat = {"goal": "evade", "benign": "normal", "allow": ["service", "bytes=50%"]}
    threat["weak_features"] = False
    settings = {"false_positive_rate": 0.1, "steps": 200, "learning_rate": 0.2, "clean_share": 0}
    detector = Classifier(model, encoding=encoding)
    outcome = tfadv.harden(detector, data, out="hard.keras", **threat, **settings)

    rows = outcome.rows
    assert sorted(np.concatenate(rows)) == list(range(600))
    hard = keras.saving.load_model("hard.keras")

    def alarms(x):
        return np.asarray(hard(encoding.inputs(x)))[:, 1] > Classifier("hard.keras").threshold

    assert alarms(x[rows.validation[y[rows.validation] == 0]]).mean() == 0.1
    attacks = x[rows.test[y[rows.test] == 1]]
    versions = [attacks * [0, 1, f] + [s, 0, 0] for s in range(3) for f in (0.5, 1.5)]
    detected = np.all([alarms(version) for version in versions], axis=0).mean()
    later = tfadv.evaluate("hard.keras", data, attacks="fgsm", **threat)
    for run in (outcome.after, later):
        assert run["worst_case"][0]["robust_accuracy"] == detected > 0.8
    assert outcome.before["worst_case"][0]["robust_accuracy"] < detected - 0.2


def test_trades_and_nfgsm_follow_their_papers():
    data, model = frail_table(64), frail_model()
    x, y = np.float32(data.x), data.y
    trainer = trainer_for(model, (x, y), Threat("linf", 0.1), attack="nfgsm", loss="trades", beta=3)
    inputs = tf.function(trainer._inputs_to_train_on, autograph=False)(x, y)
    noise = (inputs[64:] - x + 0.1 * (2 * y - 1)[:, None]).numpy()[:, 1:]
    assert 0.19 < abs(noise).max() < 0.2001 and abs(noise.mean()) < 0.02

    clean, attacked = (np.c_[1 - p, p] for p in np.split(model(inputs).numpy(), 2))
    expected = keras.losses.sparse_categorical_crossentropy(y, clean)
    expected += 3 * keras.losses.kl_divergence(clean, attacked)
    found = tf.function(
        lambda: trainer.compute_loss(y=y, y_pred=trainer(inputs)), autograph=False
    )()
    assert float(found) == pytest.approx(np.mean(expected), rel=1e-4)


@pytest.mark.parametrize("shape", [(7, 2), (5, 6, 2)])
def test_restated_layers_compute_the_same(shape):
    convolution, pooling = (getattr(layers, f"{n}{len(shape) - 1}D") for n in ("Conv", "MaxPool"))
    keras.utils.set_random_seed(0)
    model = sequential(
        convolution(3, 3, padding="same", dilation_rate=2),
        convolution(3, 2, padding="same"),
        pooling(2),
        convolution(2, 2, strides=2, padding="same"),
        pooling(4, padding="same"),
        shape=shape,
    )
    x = tf.random.stateless_normal((4, *shape), (0, 0))

    def outputs_and_gradients():
        with tf.GradientTape() as tape:
            outputs = model(x)
        return [outputs, *tape.gradient(outputs, model.weights)]

    with restated(model):
        found = outputs_and_gradients()
    assert not any({"call", "convolution_op"} & vars(layer).keys() for layer in model.layers)
    for ours, theirs in zip(found, outputs_and_gradients(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_budgets_in_decibels_are_each_frames_own_in_training_and_export():
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(8, 16, 2)) * np.arange(1, 9)[:, None, None])
    frames = Dataset(x=x, y=np.arange(8) % 2, kind="radio", snr=np.float32(range(8)))
    keras.utils.set_random_seed(0)
    model = sequential(layers.Flatten(), layers.Dense(2))
    seen = []

    def ratio(examples):
        return 10 * np.log10(np.sum((examples - x) ** 2, (1, 2)) / np.sum(x**2, (1, 2)))

    class Recorder(tfadv.AdversarialTraining):
        def call(self, x, training=False):
            tf.numpy_function(lambda x: seen.append(x) or 0, [x], tf.int64, stateful=True)
            return super().call(x, training)

    trainer = Recorder(model, threat=Threat("l2", pnr=-10), attack="fgsm", ramp=2)
    trainer.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy", jit_compile=False)
    trainer.fit(frames, epochs=3, shuffle=False, verbose=0)
    over_signal = -10 - 10 * np.log10(1 + 10 ** (frames.snr / 10))
    for examples, share in zip(seen, (0.5, 1, 1), strict=True):
        np.testing.assert_allclose(ratio(examples), over_signal + 20 * np.log10(share), atol=1e-3)

    tfadv.export(model, "attack", attack="fgsm", threat=Threat("linf", psr=-20), data=frames)
    loaded = tf.saved_model.load("attack")
    served = loaded.attack(x, Classifier(model).predict(x), 0)
    assert np.all((ratio(served) <= -20) & (ratio(served) > -20.001))
    with pytest.raises(InputError, match="give it as PSR"):
        tfadv.export(model, "other", attack="fgsm", threat=Threat("l2", pnr=-10), data=frames)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--eps 0.1 --out plain.keras --overwrite", "never replaced"),
        ("--eps 0.1 --out taken.keras", "exists"),
        ("--eps 0.1 --out hard.h5", "ends in .keras"),
        ("--eps 0.1", "--out FILE"),
        ("--out hard.keras", "exactly one budget"),
        (
            "--eps 0.1 --out hard.keras --benign normal --false-positive-rate 0.01",
            "validation part",
        ),
        ("--eps 0.1 --out hard.keras --steps 0", "above 0"),
        ("--eps 0.1 --out hard.keras --target attack", "not for harden"),
        ("--eps 0.1 --out hard.keras --attack auto", "is a suite"),
        ("--eps 0.1 --out hard.keras --test all.arff", "every sample"),
        ("--eps 0.1 --out hard.keras --min-robust-accuracy 0.5", "other samples as --test"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(flags, message, command, tmp_path):
    tfadv.data.write_table(tmp_path / "all.arff", frail_table(20))
    frail_model().save("plain.keras")
    (tmp_path / "taken.keras").touch()
    code, _, err = command("harden", "plain.keras", "all.arff", *flags.split())
    assert code == 2 and message in err and err.count("\n") == 1
    assert len(list(tmp_path.iterdir())) == 3


def test_the_copies_of_a_sample_go_to_one_part():
    x = np.tile(np.arange(60.0)[:, None], (5, 2))
    data = tfadv.data.Dataset(x=x, y=x[:, 0].astype(int) % 2)
    parts = held_out(data, np.arange(300), np.arange(20), seed=0, tests=True)
    training, validation, test = (set(x[part, 0]) for part in parts)
    assert list(map(len, parts)) == [210, 30, 60] and len(training | validation | test) == 60
    assert (len(training), len(validation), len(test)) == (42, 6, 12) and min(test) >= 20


def test_a_transfer_target_is_not_scored_on_its_training_samples(tmp_path, blank_figures):
    data = tfadv.data.load((np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2))
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    split = tfadv.models.Split.of(data, np.arange(20))
    tfadv.models.save(model, tmp_path / "target.keras", split=split)
    run = tfadv.evaluate(model, data, attacks="noise", eps=0.1, transfer=tmp_path / "target.keras")
    assert run["rows"] == 10


def test_a_file_that_needs_preprocessing_is_refused_without_it():
    data = frail_table(20)
    model = frail_model()
    original = Classifier(model, preprocess=lambda x: x - 0.5)
    model_file.save(original, Path("hard.keras"))
    for bare in ("hard.keras", [model, "hard.keras"]):
        with pytest.raises(InputError, match=r"hard\.keras was trained with.* --preprocess"):
            tfadv.evaluate(bare, data, eps=0.1)
    again = Classifier(Classifier("hard.keras"), preprocess=original.preprocess)
    np.testing.assert_array_equal(again.predict(data), original.predict(data))


def test_a_gate_needs_test_samples_that_the_original_never_saw():
    data = frail_table(20)
    original = Classifier(frail_model())
    original.split = tfadv.models.Split.of(data, np.arange(10))
    gated = HardenOptions(min_robust_accuracy=0.5)
    unseen, seen = (Rows([], [], np.arange(first, 20)) for first in (10, 8))
    assert "not trained on them" in about_the_test(original, data, unseen, gated)
    with pytest.raises(InputError, match=r"trained on 2 of the 12.* --test"):
        about_the_test(original, data, seen, gated)
    original.split = None
    other = dataclasses.replace(gated, test="other.arff")
    assert "given as --test" in about_the_test(original, data, seen, other)
