"""The rewritten graph has the Keras model's logits and gradients, and less to do."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import rows, sequential, shaken
from keras import layers

import tfadv
from tfadv.engine.prepare import prepare
from tfadv.graph import program
from tfadv.graph.tuning import with_gradient


def rewritten(model, x):
    return prepare(model, x).model


def residual():
    x = keras.Input((12, 3))
    skip = layers.Conv1D(4, 1)(x)
    inner = layers.Conv1D(4, 2, padding="same")(layers.ReLU()(layers.BatchNormalization()(skip)))
    left, right = keras.ops.split(skip + inner, 2, axis=2)
    return keras.Model(x, layers.Dense(3)(layers.Flatten()(left * right)))


def stack(shape, *hidden):
    return lambda: sequential(*hidden, layers.Flatten(), layers.Dense(3), shape=shape)


def attention():
    x = keras.Input((6, 4))
    mixed = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x))
    return keras.Model(x, layers.Dense(3)(layers.Flatten()(layers.Dense(5, "gelu")(mixed))))


FIRST = {"data_format": "channels_first"}
MODELS = {
    "1-D": stack(
        (17, 2),
        layers.Conv1D(4, 3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPool1D(2),
    ),
    "2-D": stack(
        (7, 8, 3),
        layers.Conv2D(4, (2, 3), padding="same", activation="relu"),
        layers.MaxPool2D((2, 3), padding="same"),
    ),
    "padded on both sides": stack((7, 2), layers.Conv1D(4, 1), layers.MaxPool1D(3, padding="same")),
    "strided": stack((9, 9, 2), layers.Conv2D(4, 3, 2, "same"), layers.MaxPool2D(3, 2)),
    "dilated": stack(
        (12, 2), layers.Conv1D(4, 3, dilation_rate=2, padding="causal", activation="swish")
    ),
    "narrow": stack(
        (1, 12, 2),
        layers.Conv2D(4, (3, 2), padding="same", **FIRST),
        layers.BatchNormalization(1),
        layers.MaxPool2D(2, **FIRST),
    ),
    "narrow, valid": stack((12, 2, 1), layers.Conv2D(4, (3, 2), (2, 1))),
    "depthwise": stack((8, 8, 3), layers.SeparableConv2D(4, 3), layers.GlobalAveragePooling2D()),
    "strided, many channels": stack(
        (9, 12, 16), layers.Conv2D(16, (3, 2), 2, "same"), layers.Conv2D(16, 1, (2, 3))
    ),
    "strided depthwise": stack(
        (9, 8, 5),
        layers.DepthwiseConv2D(3, 2, "same"),
        layers.BatchNormalization(),
        layers.DepthwiseConv2D((3, 2), padding="same"),
    ),
    "dense": stack(
        (5,),
        layers.Normalization(mean=2.0, variance=9.0),
        layers.Dense(8),
        layers.BatchNormalization(),
    ),
    "LeNet-5": lambda: sequential(*tfadv.models.lenet5(3, 6).layers[1:-1], shape=(6, 6, 1)),
    "residual": residual,
    "attention": attention,
    "CNN with LSTM": stack(
        (12, 2), layers.Conv1D(4, 3, activation="relu"), layers.MaxPool1D(2), layers.LSTM(5)
    ),
    "strided CNN with two GRUs": stack(
        (13, 2),
        layers.Conv1D(4, 3, 2),
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.BatchNormalization(),
    ),
    "masked RNN before a CNN": stack(
        (6, 2), layers.Masking(), layers.SimpleRNN(3, return_sequences=True), layers.Conv1D(4, 3)
    ),
    "padded": stack(
        (8, 9, 16),
        layers.ZeroPadding2D(((0, 1), (1, 1))),
        layers.DepthwiseConv2D(3, 2),
        layers.ZeroPadding2D(((2, 0), (0, 1))),
        layers.DepthwiseConv2D(3),
        layers.BatchNormalization(),
        layers.ReLU(6.0),
        layers.ZeroPadding2D(2),
        layers.Conv2D(16, 3, 2),
        layers.ZeroPadding2D(1),
        layers.Conv2D(4, 1),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients_are_the_keras_models(name):
    model = shaken(MODELS[name]())
    shape = model.input_shape[1:]
    tuned = rewritten(model, rows(8, shape)).tuned(8, False)
    assert tuned.rewritten
    tf.function(with_gradient(tuned.logits))(rows(8, shape))  # Only a graph is optimised.
    x = tf.constant(np.rint(rows(8, shape, seed=3)))  # Other rows than the check's, with ties.
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, theirs = tuned.logits(x), model(x)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    np.testing.assert_allclose(tape.gradient(ours, x), tape.gradient(theirs, x), atol=1e-4)


def test_the_radio_cnn_is_left_with_three_operations_a_block():
    _, root = rewritten(tfadv.models.RADIO_CNN, tfadv.data.generate_radio(8).x).tuned_copy(8)
    operations = [node.op for node in program.nodes(root) if node.op != "reshape"]
    assert operations == ["input", *["conv", "pool", "Relu"] * 7, *["dense", "Selu"] * 2, "dense"]


@pytest.mark.usefixtures("graph_mode")
def test_a_loop_has_no_proof_and_a_keras_2_one_is_rewritten_too():
    import tf_keras

    old = tf_keras.layers
    stack = old.Conv1D(4, 3, input_shape=(6, 2)), old.LSTM(3), old.Dense(3)
    model, x = tfadv.Classifier(tf_keras.Sequential(stack)), rows(8, (6, 2))
    assert rewritten(model, x).tuned(8).rewritten
    with pytest.warns(UserWarning, match="it has a recurrent layer"):
        assert not tfadv.certify(model, x, threat=tfadv.Threat("linf", 10)).proved.any()


def test_a_custom_gradient_is_kept():
    @tf.custom_gradient
    def rounded(x):
        return tf.round(8 * x) / 8, lambda g: g

    w, x = rows(6, (3,)), rows(8, (6,))
    assert not rewritten(lambda v: rounded(v) @ w, x).tuned(8, False).rewritten
    assert tfadv.run(
        lambda v: rounded(v) @ w, x, attack="bim", threat=tfadv.Threat("linf", 3)
    ).success.all()


def test_a_residual_sum_never_shares_a_fused_kernel_between_threads():
    """TensorFlow's fused convolution and sum crashes, or swaps sums, when two threads run it."""
    keras.utils.set_random_seed(0)
    images = keras.Input((20, 20, 16))
    x = layers.Conv2D(16, 3, 2, activation="relu")(images)
    for _ in range(20):
        x = layers.ReLU()(x + layers.Conv2D(16, 1, kernel_initializer="random_normal")(x))
    model = keras.Model(images, layers.Dense(3)(layers.Flatten()(x)))
    pixels = np.random.default_rng(0).normal(size=(256, 20, 20, 16)).astype(np.float32)
    threat = tfadv.Threat("linf", 0.02)
    result = tfadv.run(model, pixels, threat=threat, batch_size=1)
    assert 0 < result.success_rate < 1
    np.testing.assert_array_equal(result.prediction, np.argmax(model(result.adversarial), 1))
