"""AutoTransfer, against a NumPy version written from its definition."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import rows, sequential
from keras import layers, utils

import tfadv
from tfadv.attacks.auto_transfer import AutoTransfer
from tfadv.engine.prepare import prepare

pytestmark = pytest.mark.usefixtures("graph_mode")

STEPS = 9
SHAPE = (5, 5)


class Unwarped(AutoTransfer):
    def recipe(self):
        return super().recipe().plus(transform=lambda task, x, keys: x, process=None)


def dense_network():
    utils.set_random_seed(0)
    hidden = [layers.Dense(width, "relu", use_bias=False) for width in (12, 10)]
    return sequential(layers.Flatten(), *hidden, layers.Dense(4, use_bias=False), shape=SHAPE)


def soft_slope(z):
    return np.clip(0.5 + z / (1.5 * abs(z).mean()), 0, 1)


def by_hand(kernels, x, label, norm, eps, targeted):
    first, second, last = kernels

    def by_features(point):
        z = np.maximum(point @ first, 0) @ second
        others = np.exp(np.maximum(z, 0) @ last) * (np.arange(4) != label)
        by_logits = others / others.sum() - np.eye(4)[label]
        return second @ (soft_slope(z) * (last @ by_logits)) * (-1 if targeted else 1)

    def by_input(point, weights):
        return first @ (soft_slope(point @ first) * weights)

    def unit(vector):
        return vector / np.linalg.norm(vector)

    def shortened(vector):
        return vector / max(np.linalg.norm(vector), 1)

    weights = 0
    probe = x
    for _ in range(STEPS // 4):
        weights += (new := by_features(probe))
        probe = x + 2.25 * eps * (x.size**0.5 if norm == "linf" else 1) * unit(by_input(probe, new))
    delta = velocity = 0
    for step in range(STEPS // 4, STEPS):
        gradient = by_input(x + delta, by_features(x + delta) if step % 2 else weights)
        velocity += gradient / abs(gradient).mean()
        delta += 2 * eps / STEPS**0.5 * (np.sign if norm == "linf" else unit)(velocity)
        delta = delta.clip(-eps, eps) if norm == "linf" else eps * shortened(delta / eps)
    return x + delta


@pytest.mark.parametrize(("norm", "targeted"), [("linf", False), ("l2", True)])
def test_it_weighs_the_features_and_then_climbs_them_and_the_loss_in_turn(norm, targeted):
    model = dense_network()
    x = rows(6, SHAPE)
    y = np.argmax(model(x), axis=1)
    target = (y + 1) % 4 if targeted else None
    threat = tfadv.Threat(norm, 0.2)
    found = tfadv.run(model, x, y, attack=Unwarped(steps=STEPS), threat=threat, target=target)
    expected = [
        by_hand(model.get_weights(), sample.ravel(), label, norm, 0.2, targeted)
        for sample, label in zip(x, target if targeted else y, strict=True)
    ]
    np.testing.assert_allclose(found.adversarial.reshape(6, -1), expected, atol=1e-4)
    assert set(found.steps) == {STEPS}


def test_with_no_rewritten_copy_every_step_climbs_the_true_loss():
    network = dense_network()

    def branching(x):
        return tf.cond(tf.reduce_max(x) < 1e9, lambda: network(x), lambda: -network(x))

    model = tfadv.Classifier(branching)
    found, expected = (
        tfadv.run(model, rows(6, SHAPE), attack=attack, threat=tfadv.Threat("linf", 0.03))
        for attack in (Unwarped(steps=STEPS), tfadv.MIFGSM(steps=STEPS, step_size=0.02))
    )
    assert found.fallbacks
    np.testing.assert_allclose(found.adversarial, expected.adversarial, atol=1e-6)


def test_only_an_image_is_warped_and_blurred():
    def one_point(x):
        return tf.stack([x[:, 6, 6], 0 * x[:, 6, 6]], axis=1)

    def changed(kind):
        data = tfadv.data.load(np.full((1, 12, 12), 0.5, np.float32), kind=kind)
        threat = tfadv.Threat("linf", 0.1)
        result = tfadv.run(one_point, data, attack=AutoTransfer(steps=4), threat=threat)
        return np.count_nonzero(result.adversarial != result.original)

    assert changed("array") == 1
    assert changed("image") > 7 * 7


def test_the_features_are_past_an_activation_and_never_inside_a_residual_branch():
    utils.set_random_seed(0)
    stem, *branch, head = (layers.Dense(width) for width in (5, 6, 7, 8, 9, 10, 5, 4))

    def residual(x):
        skip = inner = tf.nn.relu(stem(x))
        for layer in branch:
            inner = tf.nn.relu(layer(inner))
        return head(skip + inner)

    x = rows(4, (8,))
    expected = residual(x)
    search = prepare(tfadv.Classifier(residual), x).model.tuned(4)
    logits, features = search.with_features(tf.constant(x), None)
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    np.testing.assert_allclose(features, np.maximum(stem(x), 0), atol=1e-5)


def test_a_targets_scale_of_pixels_and_order_of_classes_are_checked():
    x = np.random.default_rng(0).integers(0, 256, (100, *SHAPE, 1)).astype(np.uint8)
    y = np.int64(x.mean(axis=(1, 2, 3)) > 127.5)

    def brightness(white, way=1.0, **options):
        def model(x):
            return (tf.reduce_mean(x, (1, 2)) / white - 0.5) * [-way, way]

        return tfadv.Classifier(model, **options)

    source = brightness(255)
    crafted = tfadv.run(source, x, y, attack="fgsm", threat=tfadv.Threat("linf", 8))
    for target, option in (
        (brightness(1), "--input-range 0 1"),
        (brightness(255, -1.0), "--classes 1,0"),
    ):
        with pytest.raises(tfadv.InputError, match=f"On transfer to .*{option}"):
            tfadv.transfer(crafted, target)
        for data in ((x, y), x):
            with pytest.raises(tfadv.InputError, match=f"On transfer to .*{option}"):
                tfadv.evaluate(source, data, eps=8, attacks="fgsm", transfer=target)
    for target in brightness(1, input_range=(0, 1)), brightness(255, -1.0, classes=["1", "0"]):
        assert tfadv.transfer(crafted, target).success_rate == crafted.success_rate > 0.3
