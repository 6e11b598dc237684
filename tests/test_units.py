"""A budget means one thing, and a scale or an order that does not fit stops the run."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import rows, sequential
from keras import layers
from PIL import Image
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import tfadv
from tfadv import Classifier, InputError, Threat

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures", "in_a_folder")

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
LEVELS = np.r_[96:128, 129:161]  # Each image's grey level. The boundary is at 128.25.
PIXELS = np.uint8(LEVELS)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)
BRIGHT = np.int64(LEVELS > 128)
AT_8_LEVELS = np.mean(abs(LEVELS - 128.25) > 8)


def dense(weights, bias=None, *first, shape=None):
    weights = np.float32(weights)
    model = sequential(*first, layers.Dense(weights.shape[1]), shape=shape or weights.shape[:1])
    model.layers[-1].set_weights([weights, np.zeros(weights.shape[1]) if bias is None else bias])
    return model


def brightness(gain=1 / 255, offset=0.0, shape=(8, 8, 3)):
    """Bright or dark, for input that is `gain * pixel + offset`."""
    slope = np.broadcast_to(1 / np.float64(gain), shape).ravel()
    shift = np.mean(np.broadcast_to(offset / np.float64(gain), shape)) + 128.25
    weights = np.c_[0 * slope, slope / slope.size]
    return dense(weights, np.array([0, -shift]), layers.Flatten(), shape=shape)


def folder(root, pixels=PIXELS):
    for i, (image, y) in enumerate(zip(pixels, BRIGHT, strict=True)):
        (root / "images" / str(y)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / "images" / str(y) / f"{i:02}.png")
    return root / "images"


def robust(model, data, **options):
    run = tfadv.evaluate(model, data, **{"attacks": "fgsm", **options})
    return run["attacks"][-1]["robust_accuracy"]


def test_u1_an_l2_budget_under_one_grey_level(tmp_path):
    with pytest.raises(InputError, match=r"did you mean 127\.5"):
        robust(brightness(1), folder(tmp_path), norm="l2", eps=0.5)


def test_u2_8_over_255_is_8_grey_levels_whatever_the_range(tmp_path):
    normalised = np.float32((PIXELS / 255 - MEAN) / STD)
    plain = brightness(1 / 255 / STD, -MEAN / STD)
    told = Classifier(plain, mean=MEAN, std=STD)
    signed = brightness(1 / 127.5, -1)
    for model, data, options in [
        (brightness(1), folder(tmp_path), {}),
        (brightness(), (np.float32(PIXELS / 255), BRIGHT), {}),
        (Classifier(brightness(), input_range=(0, 1)), tmp_path / "images", {}),
        (told, (PIXELS, BRIGHT), {}),
        (told, (normalised, BRIGHT), {}),
        (Classifier(plain, mean=MEAN * 255, std=STD * 255), (normalised, BRIGHT), {}),
        (Classifier(signed, input_range=(-1, 1)), (PIXELS / 127.5 - 1, BRIGHT), {}),
        (signed, (PIXELS / 127.5 - 1, BRIGHT), {"bounds": (-1, 1)}),
    ]:
        assert robust(model, data, eps="8/255", **options) == AT_8_LEVELS
    found = tfadv.run(told, normalised, BRIGHT, attack="fgsm", threat=Threat("linf", "8/255"))
    np.testing.assert_allclose(abs(found.adversarial - normalised) * STD * 255, 8, rtol=1e-4)
    with pytest.raises(InputError, match="--mean and --std"):
        robust(plain, (normalised, BRIGHT), eps="8/255")
    with pytest.raises(InputError, match="Expected pixels in 0–1 or 0–255, or else"):
        robust(told, (normalised * 9, BRIGHT), eps="8/255")


def test_u3_training_and_export_take_grey_levels_too(tmp_path):
    model, threat = Classifier(brightness(), input_range=(0, 1)), Threat("linf", "8/255")
    tfadv.export(model, "attack", attack="fgsm", threat=threat, data=PIXELS)
    loaded = tf.saved_model.load("attack")
    change = loaded.attack(PIXELS, BRIGHT, 0).numpy().astype(int) - PIXELS
    assert np.all(abs(change) == 8)
    tfadv.export(model, "model", data=PIXELS)
    assert robust("model", (PIXELS, BRIGHT), eps="8/255") == AT_8_LEVELS
    trainer = tfadv.AdversarialTraining(model, threat=threat, attack="fgsm")
    trainer.compile(
        "sgd", lambda y, z: 0 * z, metrics=["sparse_categorical_accuracy"], jit_compile=False
    )
    history = trainer.fit(PIXELS, BRIGHT, batch_size=64, verbose=0).history
    assert history["sparse_categorical_accuracy"] == [AT_8_LEVELS]


@pytest.mark.parametrize(
    ("model", "option"),
    [
        (lambda: brightness(), "--input-range 0 1"),
        (lambda: brightness(1 / 127.5, -1), "--input-range -1 1"),
    ],
)
def test_u4_a_scale_that_fits_far_better_stops_the_run(tmp_path, command, model, option):
    model().save("m.keras")
    arguments = "evaluate", "m.keras", folder(tmp_path), "--attack", "fgsm", "--eps", "8/255"
    code, _, error = command(*arguments)
    assert (
        code == 2 and f"but on 100.0% with {option}." in error and not list(tmp_path.glob("runs/*"))
    )
    code, output, _ = command(*arguments, *option.split())
    assert code == 0 and f"{AT_8_LEVELS:.1%} under fgsm at an L∞ budget of 8/255 = 8 in" in output
    assert command(*arguments, "--input-range", 0, 255)[0] == 0


def test_u4_mean_and_std_on_the_command_line(tmp_path, command):
    brightness(1 / 255 / STD, -MEAN / STD).save("m.keras")
    options = "--attack", "fgsm", "--eps", "8/255", "--json", "--mean", *MEAN, "--std"
    _, output, _ = command("evaluate", "m.keras", folder(tmp_path), *options, "0.229,0.224,0.225")
    assert json.loads(output)["attacks"][0]["robust_accuracy"] == AT_8_LEVELS


@pytest.mark.parametrize(
    ("shape", "preprocess"),
    [
        ((8, 8), None),
        ((3, 8, 8), None),
        ((1, 8, 8), None),
        ((8, 8, 4), None),
        ((8, 8, 1), lambda x: x + 0),
        ((6, 6, 1), lambda x: x + 0),
        ((8, 8, 1), lambda x: tf.reduce_mean(tf.ensure_shape(x, (None, 8, 8, 3)), 3, True)),
    ],
)
def test_u4_a_folder_is_read_to_fit_the_model(tmp_path, shape, preprocess):
    pixels = np.concatenate([PIXELS, PIXELS[..., :1]], axis=3) if shape[-1] == 4 else PIXELS
    model = Classifier(brightness(1, shape=shape), preprocess=preprocess)
    assert robust(model, folder(tmp_path, pixels), eps="8/255") == AT_8_LEVELS


def flows(count=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(0, [0.2, 1, 2], (count, 3)), columns=["a", "b", "c"])
    return frame.assign(proto=rng.choice(["icmp", "tcp", "udp"], count))


@pytest.mark.parametrize("how", ["standard", "minmax", "layer"])
def test_u5_a_table_is_measured_in_the_models_own_scaling(how):
    frame = flows().drop(columns="proto")
    scaler = (MinMaxScaler if how == "minmax" else StandardScaler)().fit(frame)
    score = scaler.transform(frame) @ [1, -1, 1]
    score -= (shift := np.median(score))
    weights, bias = np.c_[np.zeros(3), [1, -1, 1]], np.array([0, -shift])
    model = Classifier(dense(weights, bias), preprocess=scaler)
    if how == "layer":
        model = dense(weights, bias, layers.Normalization(mean=scaler.mean_, variance=scaler.var_))
    frame["label"] = np.int64(score > 0)
    eps = 0.03 if how == "minmax" else 0.2
    expected = np.mean(abs(score[:40]) > 3 * eps)
    assert 0 < expected < 1
    assert robust(model, frame, rows=range(40), eps=eps) == expected
    assert robust(model, frame[:40], eps=eps) == expected
    tfadv.export(model, "saved", data=frame)
    assert robust("saved", frame[:40], eps=eps) == expected


def test_u5_spreads_are_saved_and_can_be_given_again(command):
    frame = flows().drop(columns="proto").assign(flag=0)
    frame["label"] = np.int64(frame["c"] > 1)
    frame.to_csv("all.csv", index=False)
    frame[:40].to_csv("some.csv", index=False)
    dense(np.c_[np.zeros(4), [0, 0, 1, 1000]], np.array([0, -1])).save("m.keras")
    first = tfadv.evaluate("m.keras", "all.csv", attacks="fgsm", eps=0.03, rows=range(40), out="a")
    expected = np.mean(abs(frame["c"][:40] - 1) > 0.03 * frame["c"].std(ddof=0))
    assert first["attacks"][0]["robust_accuracy"] == expected > 0  # So the flag is no lever.
    assert first["spreads"] == pytest.approx(frame.drop(columns="label").std(ddof=0).to_dict())
    assert robust("m.keras", "some.csv", eps=0.03) != expected
    for scale in ("all.csv", first["spreads"]):
        assert robust("m.keras", "some.csv", eps=0.03, scale=scale) == expected
    options = "--attack", "fgsm", "--eps", 0.03, "--scale", "a", "--json"
    output = command("evaluate", "m.keras", "some.csv", *options)[1]
    assert json.loads(output)["attacks"][0]["robust_accuracy"] == expected


def test_u6_a_scalers_names_settle_columns_and_categories():
    frame = flows()
    cells = pd.get_dummies(frame, dtype=float)
    scaler, weights = StandardScaler().fit(cells), rows(6, (3,))
    model = Classifier(dense(weights), preprocess=scaler)
    frame["label"] = (scaler.transform(cells) @ weights).argmax(axis=1)
    other = frame[frame["proto"] != "icmp"].assign(extra=1.5).iloc[:, ::-1]
    run = tfadv.evaluate(model, other, attacks="fgsm", eps=0.1)
    assert run["clean_accuracy"] == 1 and not run["warnings"]
    with pytest.raises(InputError, match="lacks the model's columns 'b'"):
        tfadv.evaluate(model, other.drop(columns="b"))


def test_u6_a_guessed_coding_is_stated():
    frame = flows().query("proto != 'icmp'")
    run = tfadv.evaluate(dense(rows(4, (2,))), frame, label="", attacks="fgsm", eps=0.1)
    assert "is a guess" in run["warnings"][0] and "'tcp=0', 'udp=1'" in run["warnings"][0]


@pytest.mark.parametrize("names", [["benign", "dos", "probe", "u2r", "r2l"], [0, 2, 3, 1, 4]])
def test_u6_a_class_order_that_fits_far_better_stops_the_run(command, names):
    x = rows(200, (5,))
    dense(np.eye(5)).save("m.keras")
    pd.DataFrame(x).assign(label=np.array(names)[x.argmax(axis=1)]).to_csv("t.csv", index=False)
    arguments = "evaluate", "m.keras", "t.csv", "--attack", "fgsm", "--eps", 0.1, "--json"
    option = f"--classes {','.join(map(str, names))}"
    code, _, error = command(*arguments)
    assert code == 2 and f"100.0% with {option}." in error
    assert json.loads(command(*arguments, *shlex.split(option))[1])["clean_accuracy"] == 1


def test_u6_a_class_that_the_model_misses_is_no_other_order():
    x = np.float32(np.eye(3)[[0] * 60 + [1] * 30])
    assert robust(lambda x: x, (x, [0] * 30 + [2] * 30 + [1] * 30), eps=0.1) == 2 / 3


def test_u8_pnr_is_the_same_after_a_trip_through_npz():
    frames = tfadv.data.generate_radio(8, snr_db=10)
    np.savez("frames.npz", x=frames.x, snr=frames.snr)
    model = dense(rows(2048, (3,)), None, layers.Flatten(), shape=(1024, 2))
    for data in (frames, "frames.npz"):
        run = tfadv.evaluate(model, data, attacks="fgsm", pnr=-3, labels=False)
        assert run["attacks"][0]["radio"]["psr_db"] == pytest.approx(-3 - 10 * np.log10(11), 1e-4)
        assert "power / (1 + SNR)" in " ".join(run["notes"])
    run = tfadv.evaluate(model, frames, attacks="mifgsm", psr=[-30, -10], labels=False)
    assert [e["radio"]["psr_db"] for e in run["attacks"]] == pytest.approx([-30, -10], abs=0.1)


def test_u9_training_rows_are_skipped_in_any_file():
    frame = flows().assign(label=0)
    data = tfadv.data.load(frame)
    encoding = tfadv.TableEncoding.fit(data)
    split = tfadv.models.Split.of(data, np.arange(240))
    tfadv.models.save(dense(rows(6, (2,))), "m.keras", encoding=encoding, split=split)
    no_icmp = frame["proto"] != "icmp"
    for other, left in [
        (frame[1:], 60),
        (frame.iloc[::-1, ::-1], 60),
        (frame[no_icmp], no_icmp[240:].sum()),
    ]:
        other.to_csv("t.csv", index=False)
        assert tfadv.evaluate("m.keras", "t.csv", attacks="noise", eps=0)["rows"] == left
    x = rows(20)
    split = tfadv.models.Split.of(tfadv.data.load(x), np.arange(15))
    assert split.training_rows(tfadv.data.load(x[10:].astype(float))).tolist() == list(range(5))


def test_u10_two_classes_with_one_name():
    x, names = rows(30, (3,)), ["crane", "crane", "dog"]
    model, y = Classifier(lambda x: x, classes=names), x.argmax(axis=1)
    for data in ((x, y), {"x": x, "y": y, "classes": names}):
        run = tfadv.evaluate(model, data, attacks="noise", eps=0)
        counts = {name: group["rows"] for name, group in run["attacks"][0]["by_class"].items()}
        assert counts == dict(zip(["crane (0)", "crane (1)", "dog"], np.bincount(y), strict=True))
        assert run["clean_accuracy"] == 1
    with pytest.raises(InputError, match="all named 'crane'"):
        tfadv.evaluate(model, (x, np.array(names)[y]))


def test_u4_swapped_classes_are_not_blamed_on_the_scale():
    with pytest.raises(InputError, match="with --classes 1,0"):
        robust(brightness(), (PIXELS / 255, 1 - BRIGHT), eps="8/255")


def test_u4_a_model_that_is_as_accurate_on_255_times_its_input(shared):
    digits = np.load(shared / "truth/mnist-200.npz")
    data = np.uint8(np.rint(digits["x"][:40] / digits["x"].max() * 255)), digits["y"][:40]
    model = shared / "truth/mnist-cnn-a-adv.keras"
    run = tfadv.evaluate(model, data, attacks="noise", eps=1)
    assert "Give --input-range 0 1" in run["warnings"][0]
    told = Classifier(model, input_range=(0, 1))
    assert not tfadv.evaluate(told, data, attacks="noise", eps=1)["warnings"]
    with pytest.raises(InputError, match="Write 510/255 for 2 in 0–1"):
        tfadv.evaluate(told, data, norm="l2", eps=2)
