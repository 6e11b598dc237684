"""run, sweep, evaluate, export and training agree on what data and a budget mean."""

import dataclasses
import functools

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import predict, rows, sequential
from keras import layers

import tfadv
from tfadv import Classifier, InputError, Threat
from tfadv.data import Column, Dataset, load
from tfadv.result import UNITS

pytestmark = [
    pytest.mark.usefixtures("graph_mode", "blank_figures"),
    pytest.mark.filterwarnings("ignore:Clean accuracy"),
]

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3)).astype(np.float32)


def flows():
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(0, 400, 32), rng.normal(900, 200, 32).round(), rng.integers(0, 3, 32)]
    x[5, 1] = np.nan
    columns = Column("packets", integer=True), Column("bytes"), Column("proto", tuple("itu"))
    return Dataset(x=x, y=np.int64(x[:, 0] > 200), classes=("mail", "web"), columns=columns)


@functools.cache
def flow_model(encoded):
    """A linear detector, with a saved encoding or on the file's own numbers."""
    if not encoded:
        model = sequential(layers.Dense(2), shape=(3,))
        model.set_weights([np.c_[np.zeros(3), [0.01, 0.001, 0.1]], np.array([0, -3])])
        return Classifier(model, classes=flows().classes)
    encoding = tfadv.TableEncoding.fit(flows(), scaling="minmax")
    model = sequential(layers.Dense(2), shape=encoding.shape)
    model.set_weights([np.c_[np.zeros(5), [4, 1, 0.1, 0, 0]], np.array([0, -2.5])])
    return Classifier(model, classes=flows().classes, encoding=encoding)


def trained_on(classifier, threat, *data):
    """The first batch of examples that training makes, as the model's inputs."""
    seen = []

    class Recorder(tfadv.AdversarialTraining):
        def call(self, x, training=False):
            if training:
                tf.numpy_function(lambda x: seen.append(x) or 0, [x], tf.int64, stateful=True)
            return super().call(x, training)

    trainer = Recorder(classifier, threat=threat, attack="fgsm")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(keras.optimizers.SGD(0.0), loss, jit_compile=False)
    trainer.fit(*data, batch_size=32, shuffle=False, verbose=0)
    return seen[-1], trainer.unit


@pytest.mark.parametrize(("encoded", "unit"), [(False, "scale"), (True, "model")])
def test_every_entry_point_gives_the_same_examples_for_a_table(encoded, unit, tmp_path):
    data, model, eps = flows(), flow_model(encoded), 0.125
    data = dataclasses.replace(data, y=model.predict(data))
    threat = Threat("linf", eps)
    tfadv.data.write_table(path := tmp_path / "flows.arff", data)

    step = eps * np.where(data.y, -1, 1)[:, None]  # The closed form, in the table's own units.
    size = np.nanmax(data.x, 0) - np.nanmin(data.x, 0) if encoded else np.nanstd(data.x, 0)
    expected = data.x + np.c_[np.trunc(step * size[0]), step * size[1], 0 * step]

    ran = tfadv.run(model, load(path), attack="fgsm", threat=threat)
    (swept,) = tfadv.sweep(model, data, attack="fgsm", threat=Threat("linf"), budgets=[eps])
    run = tfadv.evaluate(model, path, attacks="fgsm", eps=eps, out=tmp_path / "run")
    saved = np.load(tmp_path / "run" / run["attacks"][0]["examples"])["x"]
    exported = tfadv.export(model, tmp_path / "attack", attack="fgsm", threat=threat, data=path)
    loaded = tf.saved_model.load(str(tmp_path / "attack"))
    served = loaded.attack(data.x, data.y, 0)
    trained, training_unit = trained_on(model, threat, load(path))

    for examples in (ran.adversarial, swept.adversarial, saved, served, trained):
        np.testing.assert_allclose(examples, expected, rtol=1e-6)
    assert {ran.unit, swept.unit, run["unit"], exported, training_unit} == {unit}
    assert 0 < ran.success_rate < 1 and UNITS[unit] in repr(ran)


def test_a_dataframe_is_read_as_its_csv(tmp_path):
    data = flows()
    frame = pd.DataFrame(
        {
            "Flow ID": np.arange(32),
            "packets": data.x[:, 0].astype(int),
            "bytes": data.x[:, 1],
            "proto": np.array(list("itu"))[data.x[:, 2].astype(int)],
            "label": np.array(data.classes)[data.y],
        }
    )
    frame.to_csv(tmp_path / "flows.csv", index=False)
    threat, model = Threat("linf", 0.3), flow_model(False)
    expected = tfadv.run(model, load(tmp_path / "flows.csv"), attack="fgsm", threat=threat)
    for given in ([frame], [frame.drop(columns="label"), frame["label"]], [frame, data.y]):
        found = tfadv.run(model, *given, attack="fgsm", threat=threat)
        np.testing.assert_array_equal(found.adversarial, expected.adversarial)
        np.testing.assert_array_equal(found.y, data.y)
    np.testing.assert_array_equal(found.adversarial[:, 2], data.x[:, 2])
    run = tfadv.evaluate(model, frame, attacks="fgsm", eps=0.3)
    assert (run["unit"], run["attacks"][0]["success_rate"]) == ("scale", expected.success_rate)
    raw = tfadv.run(model, frame, attack="fgsm", threat=Threat("linf", 0.3, scale=1))
    assert raw.unit == "data" and np.nanmax(abs(raw.adversarial - data.x)) == pytest.approx(0.3)


def test_a_runs_own_examples_are_a_table_again(tmp_path):
    data, model = flows(), flow_model(True)
    first = tfadv.evaluate(model, turned(data), attacks="noise", eps=0, out=tmp_path / "run")
    saved = tmp_path / "run" / first["attacks"][0]["examples"]
    runs = [tfadv.evaluate(model, each, attacks="fgsm") for each in (data, saved, (data.x, data.y))]
    accuracies = [[entry["robust_accuracy"] for entry in run["attacks"]] for run in runs]
    assert accuracies[0] == accuracies[1] == accuracies[2] and len(set(accuracies[0])) > 2
    assert {run["unit"] for run in runs} == {"model"}


def test_without_data_a_table_needs_the_models_own_scaling(tmp_path):
    encoding = tfadv.TableEncoding.fit(flows(), scaling="none")
    model = Classifier(sequential(layers.Dense(2), shape=encoding.shape), encoding=encoding)
    with pytest.raises(InputError, match="give the table"):
        tfadv.export(model, tmp_path / "attack", attack="fgsm", threat=Threat("linf", 0.1))


def image_model(*first):
    keras.utils.set_random_seed(0)
    return sequential(*first, layers.Flatten(), layers.Dense(3), shape=(8, 8, 3))


def test_a_fraction_of_a_grey_level_is_refused_by_every_entry_point(tmp_path):
    model, threat, y = image_model(), Threat("linf", 8 / 255), np.zeros(8)
    stream = tf.data.Dataset.from_tensor_slices((PIXELS, y)).batch(4)
    rescaling = image_model(layers.Rescaling(1 / 255))

    def export(model, **options):
        tfadv.export(model, tmp_path / "attack", attack="pgd", threat=threat, **options)

    for attempt in (
        lambda: tfadv.run(model, PIXELS, threat=threat),
        lambda: tfadv.run(model, PIXELS.astype(np.uint8), threat=threat),
        lambda: tfadv.sweep(model, PIXELS, threat=threat, budgets=[8 / 255, 8]),
        lambda: tfadv.evaluate(model, PIXELS, eps=8 / 255),
        lambda: trained_on(model, threat, PIXELS, y),
        lambda: trained_on(model, threat, stream),
        lambda: trained_on(model, threat, stream.as_numpy_iterator()),
        lambda: tfadv.AdversarialTraining(rescaling, threat=threat),
        lambda: export(model, data=PIXELS),
        lambda: export(model, dtype="uint8"),
        lambda: export(Classifier(model, bounds=(0, 255))),
        lambda: export(rescaling),
    ):
        with pytest.raises(InputError, match=r"did you mean 8\?"):
            attempt()
    with pytest.raises(InputError, match="did you mean 8/255"):
        tfadv.run(model, PIXELS / 255, threat=Threat("linf", 8))

    export(model)  # Nothing tells the range, so the export itself checks what it is given.
    loaded = tf.saved_model.load(str(tmp_path / "attack"))
    attack = loaded.attack
    assert abs(attack(PIXELS / 255, predict(model, PIXELS / 255), 0) - PIXELS / 255).numpy().any()
    with pytest.raises(tf.errors.InvalidArgumentError, match="under one grey level"):
        attack(PIXELS, y.astype(int), 0)


def test_images_stay_whole_pixels_in_their_range_unless_the_user_says_otherwise():
    model, threat = image_model(), Threat("linf", 8.5)
    y = predict(model, PIXELS)
    ran = tfadv.run(model, PIXELS, y, attack="fgsm", threat=threat).adversarial
    assert (ran.min(), ran.max(), abs(ran - PIXELS).max()) == (0, 255, 8)
    np.testing.assert_array_equal(trained_on(model, threat, PIXELS, y)[0], ran)
    for free in (
        tfadv.run(model, load(PIXELS, kind="array"), attack="fgsm", threat=threat),
        tfadv.run(
            model, PIXELS, attack="fgsm", threat=Threat("linf", 8.5, (None, None), integer=0)
        ),
    ):
        assert free.adversarial.min() == -8.5


def test_a_budget_for_each_feature():
    weights, x, eps = np.float32([[1], [-1], [1]]), rows(8, (3,)), np.float32([1, 0, 3])
    model = Classifier(lambda x: x @ weights)
    towards = -np.sign(x @ weights) * weights.T
    for given in (eps, eps[None], eps.tolist()):
        result = tfadv.run(model, x, attack="fgsm", threat=Threat("linf", given))
        np.testing.assert_allclose(result.adversarial - x, eps * towards, atol=1e-6)
    small, large = tfadv.sweep(model, x, attack="fgsm", threat=Threat("l2"), budgets=[eps / 8, eps])
    assert np.linalg.norm((small.adversarial - x)[:, ::2] / eps[::2], axis=1) == pytest.approx(
        1 / 8, 1e-5
    )
    assert large.success.sum() > small.success.sum()

    with pytest.raises(InputError, match=r"3 samples or for the 3 features.*\(3, 1\) or \(1, 3\)"):
        tfadv.run(model, x[:3], threat=Threat("linf", eps))
    by_sample = tfadv.run(model, x[:3], attack="fgsm", threat=Threat("linf", eps[:, None]))
    np.testing.assert_allclose(by_sample.distance, eps)


@pytest.mark.parametrize(
    ("length", "options", "kind"),
    [(5, {}, "array"), (100, {}, "array"), (5, {"kind": "radio"}, "radio"), (128, {}, "radio")],
)
def test_samples_of_two_columns_are_radio_only_if_long_or_declared(length, options, kind, tmp_path):
    model, x = (
        sequential(layers.Flatten(), layers.Dense(3), shape=(length, 2)),
        rows(8, (length, 2)),
    )
    run = tfadv.evaluate(model, x, attacks="fgsm", eps=1, out=tmp_path / "run", **options)
    assert run["kind"] == kind and ("radio" in run["attacks"][0]) == (kind == "radio")
    assert run["attacks"][0]["success_rate"] > 0.5


@pytest.mark.parametrize("batch_size", [None, 1, 4, 5])
@pytest.mark.parametrize("labels", ["none", "numbers", "one-hot"])
@pytest.mark.parametrize("model_knows", [False, True])
def test_a_tf_dataset_gives_its_samples_batched_or_not(batch_size, labels, model_knows):
    """A sample's first axis is as long as a one-hot label, and as one of the batch sizes."""
    x, y = rows(20, (4, 3)), np.arange(20) % 4
    parts = {"none": x, "numbers": (x, y), "one-hot": (x, np.eye(4)[y])}[labels]
    stream = tf.data.Dataset.from_tensor_slices(parts)
    if batch_size:  # With neither labels nor a model, only an open axis tells a batch.
        stream = stream.batch(batch_size, drop_remainder=model_knows or labels != "none")
    data = load(stream, sample_shape=(4, 3) if model_knows else None)
    np.testing.assert_array_equal(data.x.reshape(len(data), 4, 3), x)
    assert labels == "none" or data.y.tolist() == y.tolist()


def test_a_kind_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="Expected I/Q frames"):
        load(PIXELS, kind="radio")
    with pytest.raises(InputError, match="array, image, radio or table"):
        load(PIXELS, kind="audio")
    with pytest.raises(InputError, match="The model takes a table"):
        tfadv.evaluate(flow_model(True), flows(), kind="array")


def turned(data):
    """The same flows, with their columns, nominal values and classes in reverse order."""
    x = np.c_[2 - data.x[:, 2], data.x[:, 1], data.x[:, 0]]
    columns = Column("proto", tuple("uti")), *data.columns[1::-1]
    return Dataset(x=x, y=1 - data.y, classes=data.classes[::-1], columns=columns)


@pytest.mark.parametrize("with_data", [False, True])
def test_transfer_matches_classes_and_columns_by_name(with_data):
    model, data = flow_model(True), turned(flows())
    result = tfadv.run(model, data, attack="fgsm", threat=Threat("linf", 0.1))
    moved = tfadv.transfer(result, model, data if with_data else None)
    np.testing.assert_array_equal(moved.prediction, result.prediction)
    assert moved.clean_accuracy == result.clean_accuracy > 0.8


def test_validation_data_is_read_as_the_training_data_is():
    trainer = tfadv.AdversarialTraining(flow_model(True), threat=Threat("linf", 0.1), attack="fgsm")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(keras.optimizers.SGD(0.0), loss, jit_compile=False)
    history = trainer.fit(flows(), validation_data=turned(flows()), verbose=0).history
    assert history["val_loss"][0] == pytest.approx(
        loss(flows().y, flow_model(True).logits(flows()))
    )


def test_a_true_or_false_column_may_come_as_numbers():
    frame = pd.DataFrame({"size": [1.0, 2, 3], "syn": [True, False, True], "os": list("xyz")})
    encoding = tfadv.TableEncoding.fit(load(frame, label=""))
    model = Classifier(lambda x: x[:, :2], encoding=encoding)  # So "os" is no label.
    np.testing.assert_array_equal(model.logits(frame.astype({"syn": int}))[:, 1], [1, 0, 1])
    with pytest.raises(InputError, match="takes 'x', 'y', 'z' in 'os'"):
        model.logits(frame.assign(os=[0, 1, 2]))


def test_an_attack_that_leaves_the_threat_gains_nothing_by_it():
    class Wild(tfadv.attacks.Attack):
        def init(self, task):
            return {"delta": task.zeros() + [-9.0, 9.0]}

        def update(self, state, feedback, task):
            return state, feedback.step >= 0

    x = np.float32([[0.2, 0], [0.7, 0]])
    result = tfadv.run(lambda x: x, x, attack=Wild(), threat=Threat("linf", 0.5, mask=[1, 0]))
    np.testing.assert_allclose(result.adversarial, x - [0.5, 0], atol=1e-6)
    assert result.success.tolist() == [True, False]


def test_a_run_does_not_replace_its_own_input(tmp_path):
    options = {"attacks": "fgsm", "eps": 0.1, "out": tmp_path / "run", "overwrite": True}
    run = tfadv.evaluate(flow_model(True), flows(), **options)
    with pytest.raises(InputError, match="would replace"):
        tfadv.evaluate(flow_model(True), run.folder / run["attacks"][0]["examples"], **options)


def test_slips_in_a_call_are_named():
    model, threat, y = image_model(), Threat("linf", 8), np.arange(8) % 3
    each = Threat("linf", [1, 0, 3])
    for message, attempt in (
        ("Expected a threat", lambda: tfadv.run(model, PIXELS, threat=8)),
        ("a list of", lambda: tfadv.sweep(model, PIXELS, threat=threat, budgets=8)),
        ("its `scale`", lambda: tfadv.sweep(model, PIXELS, threat=each, budgets=[8])),
        ("got 'threat'", lambda: tfadv.evaluate(model, PIXELS, threat=threat)),
        ("mean 8", lambda: tfadv.run(model, PIXELS, threat=Threat("linf", [8 / 255, 0, 0]))),
        ("mean 127.5", lambda: tfadv.run(model, PIXELS, threat=Threat("l2", 0.5))),
        ("Expected labels", lambda: trained_on(model, threat, PIXELS)),
        ("count from 1", lambda: trained_on(model, threat, PIXELS, y + 1)),
        ("one or the other", lambda: tfadv.export(model, "none", data=PIXELS, dtype="uint8")),
    ):
        with pytest.raises(InputError, match=message):
            attempt()
