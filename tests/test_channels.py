"""Channels, shared perturbations and distortions, against NumPy, SciPy and closed forms."""

import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import rows
from scipy import ndimage, special

import tfadv
from tfadv import InputError, Threat, Universal, images, radio
from tfadv.data.synthetic.receiver import reception
from tfadv.ops.spatial import rotate_and_shift
from tfadv.radio import Channel
from tfadv.threat.channel import received

pytestmark = pytest.mark.usefixtures("graph_mode")

LENGTH = 128
TIME = np.arange(LENGTH)


def pairs(waves):
    return np.stack([waves.real, waves.imag], axis=-1).astype(np.float32)


def drawn(channel, change, draws=2000, origin=None):
    origin = 0 * change if origin is None else origin
    keys = tf.range(draws // 8, dtype=tf.int64)
    both = (tf.constant(np.repeat(pairs(x)[None], len(keys), 0)) for x in (origin, change))
    return radio.to_complex(received(channel, *both, tf.cast(keys, tf.uint64), 8).numpy())


def is_uniform(values, low, high):
    expected = np.linspace(low, high, len(values))
    return abs(np.sort(values) - expected).max() < 0.04 * (high - low)


def test_delay_and_phase_are_numpys_for_uniform_draws():
    spectrum = np.fft.fft(radio.to_complex(rows(1, (LENGTH, 2)))[0])
    found = drawn(Channel(delay=4, phase=True), np.fft.ifft(spectrum))
    response = np.fft.fft(found) / spectrum
    phase = np.angle(response[:, 0])
    delay = -np.angle(response[:, 8] / response[:, 0]) * LENGTH / (2 * np.pi * 8)
    angles = phase[:, None] - 2 * np.pi * np.outer(delay, np.fft.fftfreq(LENGTH))
    np.testing.assert_allclose(found, np.fft.ifft(spectrum * np.exp(1j * angles)), atol=1e-4)
    assert is_uniform(delay, 0, 4) and is_uniform(phase, -np.pi, np.pi)


def test_offset_fading_and_noise_have_their_distributions():
    ones = np.ones(LENGTH, complex)
    found = drawn(Channel(frequency=0.01), ones)
    offset = np.angle(found[:, 1]) / (2 * np.pi)
    np.testing.assert_allclose(found, np.exp(2j * np.pi * np.outer(offset, TIME)), atol=1e-4)
    assert is_uniform(offset, -0.01, 0.01)

    paths = drawn(Channel(fading=3), np.eye(LENGTH)[0] + 0j, 8000)
    assert abs(paths[:, 3:]).max() < 1e-5
    assert is_uniform(np.exp(-3 * abs(paths[:, :3].ravel()) ** 2), 0, 1)  # Rayleigh.

    noise = drawn(Channel(noise=10), 0 * ones, origin=2 * ones) - 2
    assert np.mean(abs(noise) ** 2) == pytest.approx(0.4, rel=0.02)


def test_a_rotation_and_shift_is_scipys():
    image = np.random.default_rng(0).random((12, 17, 3), np.float32)
    turned = ndimage.rotate(image, 25, reshape=False, order=1, mode="grid-constant", cval=0.5)
    moved = ndimage.shift(image, (1.5, -2, 0), order=1, mode="grid-constant", cval=0.5)
    shifts = tf.constant([[0, 0], [1.5, -2]])
    found = rotate_and_shift(tf.stack([image] * 2), tf.constant([25.0, 0]), shifts, np.float32(0.5))
    np.testing.assert_allclose(found, [turned, moved], atol=1e-5)


def in_phase(x):
    """Class 1 while the mean of I is above 0."""
    return 10 * tf.reduce_mean(x[..., 0], axis=1, keepdims=True) * [0.0, 1.0]


@pytest.mark.parametrize("attack", ["pgd", "apgd", "ddn", "auto"])
def test_the_rate_under_any_phase_is_the_closed_form(attack):
    """A constant of twice the frame's amplitude wins for a third of all angles."""
    x = pairs(np.ones((12, LENGTH), complex))
    threat = Threat("l2", psr=20 * np.log10(2), channel=Channel(phase=True))
    result = tfadv.run(in_phase, x, attack=attack, threat=threat)
    assert result.robust_accuracy == pytest.approx(2 / 3, abs=0.03)
    assert result.clean_accuracy == 1 and result.success_rate == pytest.approx(1 / 3, abs=0.03)
    assert np.all(radio.psr_db(result) <= 6.0207) and not result.masked.any()


def test_the_clean_rate_is_through_the_same_noise():
    x = pairs(np.ones((200, LENGTH), complex))
    threat = Threat("l2", psr=-90, channel=Channel(noise=-10 * np.log10(2 * LENGTH)))
    result = tfadv.run(in_phase, x, attack="noise", threat=threat)
    assert result.clean_accuracy == pytest.approx(special.ndtr(1), abs=0.02)
    assert result.robust_accuracy == pytest.approx(result.clean_accuracy, abs=1e-3)


def test_masked_gradients_leave_samples_untested_under_a_channel():
    x = pairs(np.ones((4, LENGTH), complex))
    threat = Threat("l2", psr=-10, channel=Channel(phase=True))
    attack = tfadv.Auto(queries=80)
    with pytest.warns(UserWarning, match="untested|masked"):
        result = tfadv.run(lambda x: in_phase(tf.sign(x)), x, attack=attack, threat=threat)
    assert result.masked.all()


@pytest.mark.parametrize("attack", ["pgd", "auto"])
def test_a_band_leaves_only_what_lies_in_it(attack):
    weights = np.exp(2j * np.pi * 4 * TIME / LENGTH) + 3 * np.exp(2j * np.pi * 40 * TIME / LENGTH)

    def model(x):
        return tf.reduce_sum(x * pairs(weights), axis=(1, 2))[:, None] * [0.0, 1.0]

    gaps = np.float32([0.9, 1.1])  # In budgets, along the one tone that is in the band.
    x = pairs(np.outer(gaps, weights) * np.sqrt(LENGTH) / np.sum(abs(weights) ** 2))
    result = tfadv.run(model, x, attack=attack, threat=Threat("l2", 1, channel=Channel(band=0.2)))
    assert result.success.tolist() == [True, False]
    assert radio.out_of_band(result, (-0.1, 0.1)).max() < 1e-9


def test_the_occupied_band_is_found_under_noise():
    spectrum = np.fft.fft(radio.to_complex(rows(200, (512, 2))))
    spectrum *= (np.fft.fftfreq(512) > 0.1) & (np.fft.fftfreq(512) < 0.3)
    x = np.fft.ifft(spectrum) + 0.3 * radio.to_complex(rows(200, (512, 2), seed=1))
    np.testing.assert_allclose(radio.occupied_band(x), (0.1, 0.3), atol=0.005)


def test_the_receiver_errs_as_theory_says():
    frames = tfadv.data.generate_radio(960, 200, seed=5)
    quiet = reception(frames.x, frames.sent)
    assert len(quiet["ser"]) == 720 and quiet["ser"].max() == 0 and quiet["evm"].mean() < 0.005
    qpsk = frames.take(np.flatnonzero(frames.y == frames.classes.index("QPSK")))
    found = reception(qpsk.x + rows(len(qpsk), (1024, 2)), qpsk.sent)
    variance = (1 + qpsk.sent["roll_off"]) / 8  # Of each part, after the receiver's filter.
    miss = special.ndtr(-0.975 / np.sqrt(2 * variance))
    assert found["ser"].mean() == pytest.approx(np.mean(1 - (1 - miss) ** 2), rel=0.1)
    assert found["evm"].mean() == pytest.approx(np.sqrt(2 * variance).mean() / 0.975, rel=0.03)


@pytest.mark.parametrize("pca", [False, True])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_linear_models_universal_perturbation_is_its_weights(norm, pca):
    weights = np.float32([3, -1, 0.5, 2])
    x = 1 + 0.1 * rows(40, (4,))
    delta = tfadv.fit_universal(
        lambda x: x @ np.c_[0 * weights, weights], x, threat=Threat(norm, 0.5), pca=pca, steps=60
    )
    best = np.sign(weights) if norm == "linf" else weights / np.linalg.norm(weights)
    np.testing.assert_allclose(delta, -0.5 * best, atol=0.01)


def test_a_universal_perturbation_is_fitted_to_many_classes_with_small_margins():
    rng = np.random.default_rng(0)
    weights = np.float32(rng.normal(0, 0.01, (8, 24)))
    x = np.float32(rng.normal(size=(32, 8)))
    model = tfadv.Classifier(lambda x: x @ weights)
    threat = tfadv.Threat("linf", 0.3)
    delta = tfadv.fit_universal(model, x, threat=threat, steps=8)
    assert np.mean(model.predict(x + delta) != model.predict(x)) > 0.3


def test_a_universal_perturbation_has_its_power_and_layout():
    x = np.ones((8, LENGTH), np.complex64) * np.arange(1, 9, dtype=np.float32)[:, None]
    delta = tfadv.fit_universal(in_phase, x, psr=-10, channel=Channel(delay=9), steps=60)
    assert delta.shape == (LENGTH,) and delta.dtype == np.complex64
    np.testing.assert_allclose(delta, -np.sqrt(0.1 * radio.power(x).mean()), rtol=0.1)
    assert np.mean(abs(delta) ** 2) == pytest.approx(0.1 * radio.power(x).mean(), rel=1e-4)


def upper_half(x):
    """Class 1 while the upper half is the brighter."""
    lead = tf.reduce_mean(x[:, :6] - x[:, 6:], axis=(1, 2, 3))
    return lead[:, None] * [0.0, 1.0]


def lit(count):
    x = np.zeros((count, 12, 12, 1), np.uint8)
    x[:, :6, :6] = 200
    return x


def test_a_patch_is_one_square_at_random_places():
    def dark(x):
        return (tf.reduce_mean(x, axis=(1, 2, 3))[:, None] - 64) * [0.0, 1.0]

    x = np.full((30, 12, 12, 3), 50, np.uint8)
    patch = tfadv.fit_universal(dark, x, patch=4, steps=40)
    np.testing.assert_array_equal(patch, np.full((4, 4, 3), 255, np.uint8))
    attack = Universal(perturbation=patch, patch=4)
    result = tfadv.run(dark, x, attack=attack, threat=Threat("l0", 48))
    squares = [ndimage.find_objects(image[..., 0] // 255)[0] for image in result.adversarial]
    assert result.success.all() and np.all(result.distance == 48)
    assert all(a.stop - a.start == b.stop - b.start == 4 for a, b in squares)
    assert len({(a.start, b.start) for a, b in squares}) > 15


@pytest.mark.parametrize(("degrees", "accuracy"), [(30, 1), (60, 0)])
def test_the_worst_rotation_is_found(degrees, accuracy, tmp_path, blank_figures):
    """A lit quarter lies evenly in both halves after a turn of 45°."""
    options = {"rotation": degrees, "corruptions": True, "out": tmp_path / "run"}
    run = tfadv.evaluate(upper_half, lit(3), attacks="noise", eps=1, **options)
    assert [each["accuracy"] for each in run["distortions"]] == [accuracy] + [1] * 12
    lines = (tmp_path / "run/examples/worst-poses.csv").read_text().split()[1:]
    assert [float(line.split(",")[1]) for line in lines] == [60] * 3 * (1 - accuracy)


def test_an_image_channel_turns_the_clean_image_too():
    threat = Threat("linf", 10, channel=images.Channel(rotation=90))
    result = tfadv.run(upper_half, lit(20), attack="pgd", threat=threat)
    assert result.clean_accuracy == pytest.approx(0.75, abs=0.03)
    assert 0.55 < result.robust_accuracy < 0.74


def test_the_command_scores_other_frames_beside_the_control(command, in_a_folder, blank_figures):
    source = (
        "import tfadv, tensorflow as tf\n"
        "def frames(): return tfadv.data.generate_radio(48)\n"
        "def model(): return lambda x: tf.reduce_mean(x, 1) @ tf.ones((2, 24)) * tf.range(24.0)\n"
    )
    with open("own.py", "w") as file:
        file.write(source)
    flags = "--attack universal --steps 10 --psr -10 --channel delay=4,phase,band --no-labels"
    code, out, _ = command(
        "evaluate", "own.py:model", "own.py:frames", *flags.split(), "--out", "r"
    )
    with open("r/results.json") as file:
        run = json.load(file)
    ours, control = run["attacks"]
    assert code == 0 and "any phase" in out and run["rows"] == 24
    assert control["attack"] == "noise" and control["settings"]["band"] == run["band"]
    assert ours["radio"]["out_of_band"] < 1e-6 < ours["radio"]["clean_evm"] < ours["radio"]["evm"]
    assert np.load(f"r/{ours['perturbation']}").shape == (1024, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channel": "delay=-1"}, "delay in samples as a number of at least 0, received -1"),
        ({"channel": "delay"}, "delay in samples as a number"),
        ({"channel": "delay=x"}, "a number for the channel's delay"),
        ({"channel": "frequency=2"}, "from 0 to 0.5"),
        ({"channel": "band=0.3:0.1"}, "Expected a band"),
        ({"channel": "fading=0.5"}, "count of paths"),
        ({"channel": "delay=1,rotation=3"}, "Expected a channel such as"),
        ({"channel": "shift=12"}, "out of view"),
        ({"rotation": 200}, "from 0 to 180"),
        ({"attacks": Universal(patch=13)}, "larger than the images, which are 12 × 12"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        tfadv.evaluate(upper_half, lit(4), **options)


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        (Threat("linf", 0.1, channel=Channel(band=0.2)), "needs the norm l2"),
        (Threat("l2", 1, channel=Channel(delay=500)), "within a frame's 128 samples"),
        (Threat("l2", 1, channel=Channel(band=(0.001, 0.002))), "holds none of the frequencies"),
        (Threat("l2", 1, channel=images.Channel(rotation=5)), "needs images"),
        (Threat("l2", channel=Channel(phase=True)), "needs a budget"),
    ],
)
def test_a_channel_that_does_not_fit_is_refused(threat, message):
    with pytest.raises(InputError, match=message):
        tfadv.run(in_phase, rows(4, (LENGTH, 2)), attack="auto", threat=threat)
