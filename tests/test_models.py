"""What holds for every kind of model, on four attacks that use a model in different ways."""

import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SHAPE, Case, body, check, norms, predict, rows, sequential, shaken
from keras import layers

import tfadv
from tfadv import Classifier, InputError

CASES = [
    Case(tfadv.PGD(restarts=2)),  # One gradient, from random starts.
    Case(tfadv.APGD(loss="dlr", restarts=2)),  # A loss that ranks the classes.
    Case(tfadv.DeepFool(), "l2"),  # A gradient for each rival.
    Case(tfadv.Square(steps=300)),  # No gradient.
]
X = rows()

pytestmark = pytest.mark.usefixtures("graph_mode")


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return request.param


@functools.cache
def small(classes=4):
    model = sequential(*body(classes))
    return Classifier(model), predict(model, X)


@functools.cache
def confident():
    twin = sequential(*body(), layers.Rescaling(1000.0))
    return Classifier(twin), Classifier(sequential(twin, layers.Softmax(), layers.Reshape((1, 4))))


def test_softmax_and_huge_logits_change_nothing(case):
    (model, y), (twin, squashed) = small(), confident()
    assert np.median(np.ptp(twin.logits(X), axis=1)) > 100
    found = case.run(squashed, X, y)
    check(case, found, squashed.model, X)
    np.testing.assert_allclose(found.adversarial, case.run(twin, X, y).adversarial, atol=1e-3)
    assert found.success_rate >= case.run(model, X, y).success_rate - 1 / len(X)


@functools.cache
def sigmoid():
    return Classifier(sequential(*body(1), layers.Activation("sigmoid")), threshold=0.7)


def test_one_sigmoid_with_a_threshold(case):
    def decide(x):
        return np.c_[np.full(len(x), 0.7), sigmoid().model(x)]

    check(case, case.run(sigmoid(), X, predict(decide, X)), decide, X, least=0.7 * case.least)


@pytest.mark.parametrize("classes", [2, 3])
def test_few_classes(case, classes):
    model, y = small(classes)
    check(case, case.run(model, X, y), model.model, X)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = sequential(*body())

    def call(self, x):
        return keras.ops.softmax(200 * self.inner(x))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, folder = Subclassed(), tmp_path_factory.mktemp("saved")
    model(X)
    model.export(str(folder), verbose=False, input_signature=[tf.TensorSpec((None, *SHAPE))])
    return model, Classifier(folder)


def test_a_subclassed_model_as_a_saved_model(case, exported):
    model, classifier = exported
    check(case, case.run(classifier, X, predict(model, X)), model, X)


@functools.cache
def blocked(block):
    return Classifier(lambda x: small()[0].model(block(x)))


@pytest.mark.parametrize("block", [tf.stop_gradient, tf.sign])
def test_masked_gradients_are_never_robust(case, block):
    if not case.uses_gradients:
        check(case, case.run(blocked(block), X), blocked(block).model, X)
        return
    with warnings.catch_warnings(), pytest.raises((InputError, UserWarning), match="are masked"):
        warnings.simplefilter("error", UserWarning)
        case.run(blocked(block), X, threat={"eps": 1e-3})


@functools.cache
def regularised():
    first, *rest = body()
    stack = first, layers.BatchNormalization(), layers.Dropout(0.5), *rest
    return Classifier(shaken(sequential(*stack)))


def test_inference_mode_and_an_unchanged_model(case):
    model = regularised().model
    before = model.get_weights()
    check(case, case.run(regularised(), X, predict(model, X)), model, X, least=case.least / 3)
    assert all(map(np.array_equal, before, model.get_weights(), strict=True))


@pytest.fixture(scope="module")
def lenet(shared):
    mean, std = np.float32([[125.307, 122.95, 113.865], [62.9932, 62.0887, 66.7048]])
    path = shared / "models/cifar10-lenet-keras2.h5"
    return Classifier(path, preprocess=lambda x: (x - mean) / std)


def test_a_keras_2_file_on_8_bit_pixels(case, lenet):
    x = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
    eps = {"linf": 16, "l2": 600}[case.norm]
    result = case.run(lenet, x, threat={"eps": eps})
    assert result.adversarial.dtype == np.uint8
    assert norms(result.adversarial.astype(int) - x, case.norm).max() <= eps
    judged = predict(lenet.model, lenet.preprocess(result.adversarial.astype(np.float32)))
    np.testing.assert_array_equal(result.prediction, judged)
    assert result.success_rate >= 0.7


@functools.cache
def recurrent():
    first, _, last = body()
    stack = first, layers.LSTM(6), last, layers.Rescaling(500.0), layers.Softmax()
    return Classifier(sequential(*stack))


def test_an_lstm(case):
    model = recurrent().model
    result = case.run(recurrent(), X, predict(model, X))
    check(case, result, model, X, least=case.least / 2)
    assert not result.fallbacks


def test_a_model_with_a_branch_runs_untouched():
    inner = sequential(*body())

    def model(x):
        return tf.cond(tf.reduce_max(x) > 100, lambda: -inner(x), lambda: inner(x))

    result = tfadv.run(model, X, threat=tfadv.Threat("linf", 0.5))
    np.testing.assert_array_equal(result.prediction, predict(inner, result.adversarial))
    assert "not on a faster, rewritten copy, since it has control flow" in result.fallbacks[0]


@functools.cache
def branched():
    frame, energy = keras.Input(SHAPE, name="frame"), keras.Input((2,), name="energy")
    logits = sequential(*body())(frame) + layers.Dense(4)(energy)
    model = keras.Model([frame, energy], {"class": layers.Softmax()(logits), "snr": energy})
    return Classifier(model, preprocess=lambda x: [x, tf.reduce_mean(x**2, 1)], output="class")


def test_several_inputs_and_outputs(case):
    def call(x):
        return branched().model(branched().preprocess(tf.constant(x)))["class"]

    check(case, case.run(branched(), X, predict(call, X)), call, X, least=case.least / 2)


@functools.cache
def reshaping(shape):
    return Classifier(sequential(layers.Reshape(SHAPE), *body(), shape=shape))


@pytest.mark.parametrize("shape", [(32,), (4, 4, 2)])
def test_samples_of_other_ranks(case, shape):
    model, x = reshaping(shape), X.reshape(-1, *shape)
    check(case, case.run(model, x, predict(model.model, x)), model.model, x)


def test_float64_samples_keep_their_digits(case):
    (model, y), x = small(), X.astype(np.float64) + 1e-9
    np.testing.assert_array_equal(case.run(model, x, y, {"eps": 0}).adversarial, x)
    check(case, case.run(model, x, y), model.model, x)


def test_labels_that_do_not_fit_are_called_out():
    (model, y), case = small(), CASES[0]
    with pytest.warns(UserWarning, match="no better than always guessing"):
        case.run(model, X, (y + 1 + np.arange(len(y)) % 3) % 4)
    with pytest.raises(InputError, match="--classes 2,3,0,1"):
        case.run(model, X, (y + 2) % 4)
    with pytest.raises(InputError, match="count from 1"):
        case.run(model, X, y + 1)


def test_labels_in_any_form():
    (model, y), case = small(), CASES[0]
    names = np.array(["d", "c", "b", "a"])
    expected = case.run(model, X, y).adversarial
    for labels in (np.eye(4)[y], y[:, None], y.astype(float), y.tolist()):
        np.testing.assert_array_equal(case.run(model, X, labels).adversarial, expected)
    named = case.run(Classifier(model, classes=names), X, names[y])
    np.testing.assert_array_equal(named.adversarial, expected)
    with pytest.raises(InputError, match="'e' in the data is not among the classes"):
        case.run(Classifier(model, classes=names), X, ["e", *names[y[1:]]])


def test_bad_samples():
    (model, y), case = small(), CASES[0]
    with pytest.raises(InputError, match="24 samples but 23 labels"):
        case.run(model, X, y[1:])
    with pytest.raises(InputError, match=r"Sample 13 .* NaN"):
        case.run(model, np.where(np.arange(24)[:, None, None] == 13, np.nan, X), y)
    with pytest.raises(InputError, match="Expected samples"):
        case.run(model, X[:0], y[:0])
