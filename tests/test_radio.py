"""Grad-CAM, GC-BIM, the generator and radio's units."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import body, rows, sequential, shaken
from keras import layers

import tfadv
from tfadv import Classifier, Threat, radio

pytestmark = pytest.mark.usefixtures("graph_mode")


def reference_map(trunk, head, x, label):
    """Grad-CAM as its paper gives it, from a model in two halves."""
    maps = trunk(x)
    with tf.GradientTape() as tape:
        tape.watch(maps)
        score = head(maps)[:, label]
    space = tuple(range(1, x.ndim - 1))
    weights = tape.gradient(score, maps).numpy().mean(space, keepdims=True)
    heat = np.maximum((weights * maps.numpy()).sum(-1, keepdims=True), 0)
    size = (*x.shape[1:-1], 1)[:2]
    heat = (
        tf.image.resize(heat.reshape(*heat.shape[:2], -1, 1), size)
        .numpy()
        .reshape(*x.shape[:-1], 1)
    )
    peak = heat.max((*space, -1), keepdims=True)
    return np.broadcast_to(heat / np.maximum(peak, 1e-30), x.shape), peak.ravel() > 0


def residual_trunk():
    x = keras.Input((32, 2))
    skip = layers.Conv1D(4, 3, strides=4)(x)
    return keras.Model(
        x, layers.ReLU(name="last")(skip + layers.Conv1D(4, 3, padding="same")(skip))
    )


TRUNKS = {
    "1-D": lambda: sequential(
        layers.MaxPool1D(4),
        layers.Conv1D(4, 3),
        layers.BatchNormalization(),
        layers.ReLU(name="last"),
        shape=(32, 2),
    ),
    "2-D": lambda: sequential(
        layers.Conv2D(4, 3, 2, activation="relu", name="last"), shape=(12, 14, 3)
    ),
    "residual": residual_trunk,
}


@pytest.mark.parametrize("name", TRUNKS)
@pytest.mark.parametrize("layer", [None, "last"])
def test_grad_cam_of_nested_models_is_the_papers(name, layer):
    keras.utils.set_random_seed(0)
    trunk = shaken(TRUNKS[name]())
    head = sequential(
        layers.Flatten(), layers.Dense(8, "tanh"), layers.Dense(3), shape=trunk.output_shape[1:]
    )
    x = rows(8, trunk.input_shape[1:])
    model = sequential(trunk, head, layers.Softmax(), shape=x.shape[1:])
    expected, lit = reference_map(trunk, head, x, 1)
    assert lit.any()
    np.testing.assert_allclose(
        Classifier(model).grad_cam(x, 1, layer)[lit], expected[lit], atol=1e-3
    )


def test_an_all_zero_map_still_gives_a_mask():
    conv = layers.Conv1D(1, 1, activation="softplus", kernel_initializer="ones")
    dense = layers.Dense(2, kernel_initializer=keras.initializers.Constant([[1.0, -1.0]]))
    model, x = sequential(conv, layers.GlobalAveragePooling1D(), dense), rows()
    result = tfadv.run(model, x, attack="gcbim", threat=Threat("linf", 0.1))
    changed = (result.adversarial != x).all(axis=2)
    assert changed[np.arange(len(x)), x.sum(axis=2).argmin(axis=1)].all() and not changed.all()


def test_gc_bim_changes_only_the_masked_time_steps():
    model, x = Classifier(tfadv.models.RADIO_CNN), tfadv.data.generate_radio(8).x
    target = np.argsort(model.logits(x))[:, -2]
    heat = model.grad_cam(x, target)
    for attack, inside in [
        (tfadv.GCBIM(steps=1), heat >= 0.6 - 1e-4),
        (
            tfadv.GCBIM(steps=1, fraction=0.125),
            heat >= np.sort(heat.reshape(8, -1))[:, -256, None, None] - 1e-4,
        ),
    ]:
        changed = tfadv.run(model, x, attack=attack, threat=Threat("linf", 0.01)).adversarial != x
        assert changed.any(axis=(1, 2)).all() and not (changed & ~inside).any()
    assert changed.mean() == pytest.approx(0.125, abs=0.02)


def test_grad_cam_says_what_it_needs():
    with pytest.raises(tfadv.InputError, match="needs a convolution"):
        Classifier(sequential(layers.Flatten(), layers.Dense(3))).grad_cam(rows())
    with pytest.raises(tfadv.InputError, match=r"no feature map named 'top'.*conv1d"):
        Classifier(sequential(*body())).grad_cam(rows(), layer="top")


def test_a_model_of_the_real_set_recognises_generated_frames(shared):
    frames = tfadv.data.generate_radio(480, snr_db=30, seed=42)
    digital = frames.take(np.flatnonzero((frames.y < 17) | (frames.y > 21)))
    predicted = Classifier(shared / "models/radioml-resnet-keras2.h5").predict(digital.x)
    assert len(np.unique(digital.y)) == 19 and np.mean(predicted == digital.y) >= 0.7


def test_generated_frames_have_the_stated_snr():
    quiet, noisy = (tfadv.data.generate_radio(48, snr, seed=3, delay_spread=2) for snr in (200, 19))
    assert np.bincount(noisy.y).tolist() == [2] * 24
    assert radio.power(noisy.x - quiet.x).mean() == pytest.approx(8 / 10**1.9, rel=0.02)


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("arrange", [np.asarray, lambda x: x.swapaxes(1, 2), radio.to_complex])
def test_a_budget_in_db_gives_noise_of_that_power(norm, arrange):
    x = arrange(rows() * np.geomspace(0.01, 10, 24, dtype=np.float32)[:, None, None])
    threat = Threat(norm, radio.budget(x, -13, norm=norm))
    result = tfadv.run(sequential(*body()), x, attack="noise", threat=threat)
    np.testing.assert_allclose(radio.psr_db(result), -13, atol=1e-3)
