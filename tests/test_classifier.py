"""Models in every form give their true logits, and their own verdicts."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SHAPE, body, predict, rows, sequential
from keras import layers
from sklearn import preprocessing

import tfadv
from tfadv import Classifier, InputError, Threat
from tfadv.engine.prepare import prepare

X = rows()
THREAT = Threat("linf", 0.5)
TWIN = sequential(*body(), layers.Rescaling(300.0))


def by_hand(x):
    exp = tf.exp((z := TWIN(x)) - tf.reduce_max(z, 1, keepdims=True))
    return exp / tf.reduce_sum(exp, 1, keepdims=True)


@pytest.mark.parametrize(
    "model",
    [
        sequential(TWIN, layers.Activation("softmax")),
        sequential(sequential(TWIN, layers.Softmax()), layers.Reshape((4, 1))),
        sequential(TWIN, layers.Softmax(), layers.Softmax()),
        lambda x: tf.nn.softmax(TWIN(x)),
        lambda x: tf.math.log(tf.nn.softmax(TWIN(x))),
        tf.function(lambda x: tf.nn.softmax(TWIN(x))),
        by_hand,
    ],
)
def test_the_softmax_is_cut(model):
    ours, true = Classifier(model).logits(X), TWIN(X).numpy()
    np.testing.assert_allclose(ours - ours[:, :1], true - true[:, :1], atol=1e-2)


@pytest.mark.usefixtures("graph_mode")
def test_a_head_that_cannot_be_cut_gives_log_probabilities_and_flags_saturated_rows():
    def ensemble(x):
        return (tf.nn.softmax(TWIN(x)) + tf.nn.softmax(2 * TWIN(x))) / 2

    with pytest.warns(UserWarning, match="Gradients are masked"):
        result = tfadv.run(ensemble, X, attack="bim", threat=THREAT)
    assert result.success.any() and np.all(result.success | result.masked)


def test_a_probability_that_rounds_to_just_under_1_is_saturated_too():
    def rounded_down(x):
        return tf.nn.softmax(TWIN(x)) * (1 - 2.0**-24 + 1e-9 * tf.sin(x[:, :1, 0]))

    with pytest.warns(UserWarning, match="Gradients are masked"):
        result = tfadv.run(rounded_down, X, attack="bim", threat=THREAT)
    assert np.all(result.success | result.masked)


def test_one_step_takes_the_tuned_copy_only_where_that_repays(monkeypatch):
    model = Classifier(TWIN)
    traced = prepare(model, X).model
    short = tfadv.run(model, X, attack="fgsm", threat=THREAT)
    assert traced._cached_copy.cache_info().currsize == 0
    monkeypatch.setattr(traced.batch_sizes, "weight_count", 2**36 // len(X) + 1)
    long = tfadv.run(model, X, attack="fgsm", threat=THREAT)
    assert traced._cached_copy.cache_info().currsize == 1
    np.testing.assert_array_equal(short.adversarial, long.adversarial)


def test_a_sigmoid_gives_zero_and_its_logit():
    twin = sequential(*body(1))
    for model in (twin, sequential(twin, layers.Activation("sigmoid"))):
        np.testing.assert_allclose(
            Classifier(model).logits(X), np.c_[np.zeros(24), twin(X)], atol=1e-5
        )


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "saved"])
def test_files(tmp_path, name):
    model, path = sequential(*body(), layers.Rescaling(300.0), layers.Softmax()), tmp_path / name
    model.export(str(path), verbose=False) if name == "saved" else model.save(path)
    np.testing.assert_allclose(Classifier(path).logits(X), TWIN(X), atol=1e-2)


@pytest.mark.filterwarnings("ignore")
def test_an_unzipped_model_and_hdf5_under_the_wrong_name(tmp_path):
    model = sequential(*body())
    model.save(tmp_path / "folder", zipped=False)
    np.testing.assert_allclose(Classifier(tmp_path / "folder").logits(X), model(X), atol=1e-5)
    tfadv.models.save(model, tmp_path / "named.keras", classes="abcd")
    shutil.unpack_archive(tmp_path / "named.keras", tmp_path / "unpacked", "zip")
    assert Classifier(tmp_path / "unpacked").classes == ("a", "b", "c", "d")
    model.save(tmp_path / "old.h5")
    with pytest.raises(InputError, match=r"rename it to end in \.h5"):
        Classifier((tmp_path / "old.h5").rename(tmp_path / "old.keras"))


@pytest.mark.filterwarnings("ignore:Layer")
def test_a_recurrent_model_is_compiled_unless_xla_is_slow_on_its_layers():
    def compiled(*stack):
        model = Classifier(sequential(*stack, layers.Dense(3)))
        return prepare(model, X).model.tuned(8).xla

    assert compiled(layers.Masking(), layers.Bidirectional(layers.GRU(4, dropout=0.1)))
    assert compiled(layers.Conv1D(4, 3), layers.LSTM(4))
    assert not compiled(layers.Conv1D(4, 3, strides=2), layers.LSTM(4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_code_inside_a_file_does_not_run(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    sequential(layers.Lambda(lambda x: (open("ran", "w").close(), x)[1]), *body()).save(name)
    (tmp_path / "ran").unlink()
    with pytest.raises(InputError, match=r"file\.py:function"):
        Classifier(name).logits(X)
    assert not (tmp_path / "ran").exists()


def test_the_choices_are_listed():
    a, b = keras.Input(SHAPE, name="a"), keras.Input(SHAPE, name="b")
    model = keras.Model([a, b], {"class": TWIN(a + b), "snr": a})
    with pytest.raises(InputError, match=r"'a'.*'b'.*preprocess"):
        Classifier(model).logits(X)
    with pytest.raises(InputError, match=r"\['class', 'snr'\]"):
        Classifier(model, preprocess=lambda x: [x, x]).logits(X)


@pytest.mark.usefixtures("graph_mode")
def test_a_constant_prediction_and_a_background_class():
    y = predict(TWIN, X)
    with pytest.warns(UserWarning, match="every sample.*preprocessing"):
        tfadv.run(TWIN, X / 1000 + 1, y, attack="noise", threat=THREAT)
    with pytest.warns(UserWarning, match="background class"):
        tfadv.run(
            lambda x: tf.pad(TWIN(x), [[0, 0], [1, 0]], constant_values=-1e4),
            X,
            y,
            attack="noise",
            threat=THREAT,
        )


@pytest.mark.usefixtures("graph_mode")
def test_new_weights_are_noticed():
    model = sequential(*body())
    tfadv.run(model, X, attack="fgsm", threat=THREAT)
    fresh = sequential(*body(seed=5))
    model.set_weights(fresh.get_weights())
    after, expected = (tfadv.run(m, X, attack="fgsm", threat=THREAT) for m in (model, fresh))
    np.testing.assert_array_equal(after.adversarial, expected.adversarial)


def test_bfloat16_verdicts_are_taken_in_float32():
    model = sequential(*body())
    full, reduced = (
        tfadv.run(Classifier(model, bfloat16=on), X, threat=Threat("linf", 0.1))
        for on in (False, True)
    )
    np.testing.assert_array_equal(reduced.prediction, predict(model, reduced.adversarial))
    np.testing.assert_array_equal(reduced.success, full.success)
    assert 0 < full.success_rate < 1


@pytest.mark.usefixtures("graph_mode")
def test_a_nan_output_is_no_success():
    def model(x):
        return TWIN(x) + tf.math.log(1e-3 - abs(x[:, :1, 0] - 1))

    x = X.copy()
    x[:, 0, 0] = 1
    with pytest.warns(UserWarning, match="masked"):
        assert not tfadv.run(model, x, attack="fgsm", threat=THREAT).success.any()


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.usefixtures("graph_mode")
def test_a_tf_dataset_is_read_once(batched):
    y = predict(TWIN, X)
    items = iter(zip(X, y, strict=True))
    spec = tf.TensorSpec(SHAPE), tf.TensorSpec((), tf.int64)
    stream = tf.data.Dataset.from_generator(lambda: items, output_signature=spec)
    result = tfadv.run(TWIN, stream.batch(7) if batched else stream, threat=THREAT)
    np.testing.assert_array_equal(
        result.adversarial, tfadv.run(TWIN, X, y, threat=THREAT).adversarial
    )


@pytest.mark.parametrize(
    "arrange",
    [lambda x: x.swapaxes(1, 2), lambda x: x[..., None], lambda x: x[..., 0] + 1j * x[..., 1]],
)
@pytest.mark.usefixtures("graph_mode")
def test_other_layouts_are_arranged_and_come_back_as_they_were(arrange):
    expected = tfadv.run(TWIN, X, attack="bim", threat=THREAT).adversarial
    found = tfadv.run(TWIN, arrange(X), attack="bim", threat=THREAT).adversarial
    assert found.dtype == arrange(X).dtype
    np.testing.assert_allclose(found, arrange(expected), atol=1e-6)


def test_a_wrong_shape_names_both():
    with pytest.raises(InputError, match=r"\(16, 2\).*\(2, 128\)"):
        Classifier(TWIN).logits(rows(3, (2, 128)))


@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler((-1, 1), clip=True),
        preprocessing.RobustScaler(with_scaling=False),
    ],
)
def test_scikit_learn_scalers(scaler):
    x = 50 * rows(30, (5,)) + 7
    scaler.fit(x[10:])
    found = Classifier(lambda v: v, preprocess=scaler).logits(x)
    np.testing.assert_allclose(found, scaler.transform(x), rtol=1e-5, atol=1e-5)


def test_other_transformers_are_refused():
    x = rows(30, (5,))
    with pytest.raises(InputError, match="usual scalers, imputers and encoders"):
        Classifier(lambda v: v, preprocess=preprocessing.PowerTransformer().fit(x)).logits(x)
