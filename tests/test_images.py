"""Image folders, the pretrained models, ensembles and transfer."""

import csv
import json
import os

import keras
import numpy as np
import pytest
import safetensors.numpy
from helpers import body, predict, rows, sequential
from keras import layers
from PIL import Image

import tfadv
from tfadv import InputError
from tfadv.classifier.pretrained.imagenet import ARCHITECTURES
from tfadv.data import load

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures")

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)


def small(seed=0, classes=3):
    keras.utils.set_random_seed(seed)
    stack = layers.Rescaling(1 / 64, -2), layers.Conv2D(4, 3, 2), layers.Flatten()
    return sequential(*stack, layers.Dense(classes, "softmax"), shape=(16, 16, 3))


def write(folder, names, pixels=PIXELS):
    for name, each in zip(names, pixels, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(folder / name)
    return folder


def test_any_mode_and_size_is_read_as_keras_reads_it(tmp_path):
    write(tmp_path, ["b/x.png", "B/deep/y.png", "a10/z.png", "a9/w.png"])
    Image.fromarray(PIXELS[4]).convert("L").save(tmp_path / "b/grey.png")
    Image.fromarray(PIXELS[5]).convert("P").save(tmp_path / "b/palette.png")
    Image.fromarray(PIXELS[6]).convert("RGBA").resize((40, 23)).save(tmp_path / "b/alpha.PNG")
    Image.fromarray(PIXELS[7, ..., 0] * np.uint16(257)).save(tmp_path / "b/sixteen.png")
    (tmp_path / "empty").mkdir()
    theirs = keras.utils.image_dataset_from_directory(
        tmp_path, image_size=(16, 16), shuffle=False, verbose=False
    )
    x, y = next(iter(theirs))
    for stray in ("Thumbs.db", "b/._x.png", "notes.txt"):
        (tmp_path / stray).write_text("no image")
    data = load(tmp_path, image_shape=(16, 16, 3))
    assert data.classes == tuple(theirs.class_names) == ("B", "a10", "a9", "b", "empty")
    np.testing.assert_array_equal(data.y, y)
    np.testing.assert_allclose(data.x[:], x, atol=0.5)
    assert "skipped" in data.notes[0] and data.notes[0].endswith(": 3.")
    assert load(tmp_path).x.shape == (8, 299, 299, 3)


def test_cmyk_is_read_as_rgb(tmp_path):
    Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK").save(tmp_path / "one.JPG")
    np.testing.assert_allclose(load(tmp_path).x[0], np.full((16, 16, 3), (200, 40, 90)), atol=3)


def test_a_missing_class_folder_needs_names(tmp_path):
    write(tmp_path, ["cat/1.png", "dog/2.png"])
    with pytest.raises(InputError, match="names 2 classes and the model has 3"):
        tfadv.evaluate(small(), tmp_path, attacks="noise", eps=1)
    named = tfadv.Classifier(small(), classes=["ant", "dog", "cat"])
    assert tfadv.evaluate(named, tmp_path, attacks="noise", eps=1).verdicts[0].y.tolist() == [2, 1]


@pytest.mark.parametrize("cut", [0, 20, 400])
def test_an_unreadable_image_is_named(tmp_path, cut, command):
    folder = write(tmp_path / "data", ["a/1.png", "b/broken.png", "c/3.png"])
    (folder / "b/broken.png").write_bytes((folder / "b/broken.png").read_bytes()[:cut])
    small().save(tmp_path / "m.keras")
    code, _, error = command("evaluate", tmp_path / "m.keras", folder, "--out", tmp_path / "run")
    assert code == 2 and "broken.png" in error and error.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_an_image_of_enormous_dimensions_is_refused(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 12000 12000 255 ")
    with pytest.raises(InputError, match=r"huge\.ppm.*exceeds limit"):
        load(tmp_path)
    for name, side in (("a.png", 5), ("b.png", 6)):  # Other sizes first, so it is read later.
        Image.new("RGB", (side, side)).save(tmp_path / name)
    with pytest.raises(InputError, match=r"huge\.ppm.*exceeds limit"):
        load(tmp_path).x[:]


@pytest.mark.parametrize(
    ("text", "y", "classes"),
    [
        ("file,label\nimg/007.png,2\nimg/b.png,0\n", [2, 0], None),
        ("\ufeffImageId;TrueLabel;Author\r\n007;3;A\r\nb;1;B\r\n", [2, 0], None),
        ("id,breed\r\nimg\\007.png,pug\r\nimg\\b.png,collie\r\n", [1, 0], ("collie", "pug")),
        ("ImageId,PredictionString\n007,n02 1 2 3 4\nb,n01 5 6 7 8\n", [1, 0], ("n01", "n02")),
    ],
)
def test_a_csv_of_labels(tmp_path, text, y, classes):
    write(tmp_path, ["img/007.png", "img/b.png", "img/unlisted.png"])
    (tmp_path / "labels.csv").write_bytes(text.encode())
    data = load(tmp_path)
    assert (data.y.tolist(), data.classes) == (y, classes)
    np.testing.assert_array_equal(data.x[:], PIXELS[:2])


def test_a_csv_that_names_a_missing_image(tmp_path):
    write(tmp_path, ["a.png", "b.png"])
    (tmp_path / "labels.csv").write_text("file,label\na.png,0\nb.png,1\ngone.png,1\n")
    with pytest.raises(InputError, match=r"'gone\.png' names no image"):
        load(tmp_path)


def test_a_folder_of_tables_may_hold_a_figure(tmp_path):
    write(tmp_path, ["plot.png"])
    (tmp_path / "flows.csv").write_text("a,b,label\n1,2,x\n3,4,y\n")
    assert load(tmp_path).column_names == ["a", "b"]


def test_examples_are_scored_as_the_saved_pngs_on_every_model(tmp_path, command):
    source, target, run = tmp_path / "source.keras", tmp_path / "=target.keras", tmp_path / "run"
    small(0).save(source), small(1).save(target)
    y = predict(small(0), PIXELS)
    folder = write(tmp_path / "data", [f"{i}.bmp" for i in range(12)])
    (folder / "y.csv").write_text(
        "file,label\n" + "".join(f"{i}.bmp,{k}\n" for i, k in enumerate(y))
    )
    options = "--attack", "pertom", "--eps", "7.9", "--transfer", target, "--out", run
    assert command("evaluate", source, folder, *options)[0] == 0

    files = (run / f"examples/pertom-linf-7.9/{i}.bmp.png" for i in range(12))
    saved = np.stack([np.asarray(Image.open(file)) for file in files])
    assert abs(saved.astype(int) - PIXELS).max() == 7
    (entry,) = json.loads((run / "results.json").read_text())["attacks"]
    assert 0 < entry["success_rate"] == np.mean(predict(small(0), saved) != y)
    right = predict(small(1), PIXELS) == y
    rate = np.mean(predict(small(1), saved)[right] != y[right])
    assert entry["transfer"][0]["success_rate"] == rate
    with (run / "tables/transfer.csv").open() as file:
        head, row = csv.reader(file)
    assert head[3:] == [source.name, f"'{target.name}"] and row[-1] == f"{rate:.1%}"


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda y: y + 1, "count from 1"), (lambda y: y - 1, "background class")],
)
def test_labels_that_are_one_off(change, cause):
    x = rows(60)
    model = sequential(*body(1001))
    y = predict(model, x)
    keep = (y > 0) & (y < 1000)
    with pytest.warns(UserWarning, match=cause):
        tfadv.run(model, x[keep], change(y[keep]), attack="noise", threat=tfadv.Threat("linf", 0.1))


def test_an_ensemble_averages_logits_and_matches_classes_by_name():
    first = tfadv.Classifier(small(0), classes="abc")
    second = tfadv.Classifier(small(1), classes="cab")
    both = tfadv.Classifier([first, second])
    expected = (first.logits(PIXELS) + second.logits(PIXELS)[:, [1, 2, 0]]) / 2
    np.testing.assert_allclose(both.logits(PIXELS), expected, atol=1e-5)
    result = tfadv.run([first, second], PIXELS, attack="mifgsm", threat=tfadv.Threat("linf", 16))
    assert result.success_rate == 1
    data = tfadv.data.Dataset(x=PIXELS, y=result.y, classes=both.classes)
    moved = tfadv.transfer(result, second, data)
    assert [both.classes[k] for k in moved.prediction] == [
        second.classes[k] for k in second.predict(result.adversarial)
    ]
    with pytest.raises(InputError, match="same classes"):
        tfadv.Classifier([small(), small(classes=4)]).logits(PIXELS)


def test_an_ensemble_of_tables_in_different_scalings():
    flows = tfadv.data.generate_flows(50, columns=9)
    flows = flows.take(np.flatnonzero(~np.isnan(flows.x).any(axis=1)))
    members = []
    for scaling, image in (("log", False), ("minmax", True)):
        encoding = tfadv.TableEncoding.fit(flows, scaling=scaling, image=image)
        model = sequential(layers.Flatten(), layers.Dense(12), shape=encoding.shape)
        members.append(tfadv.Classifier(model, encoding=encoding))
    expected = np.mean([member.logits(flows.x) for member in members], axis=0)
    np.testing.assert_allclose(tfadv.Classifier(members).logits(flows.x), expected, atol=1e-4)


@pytest.mark.parametrize(
    "name", [name for name, entry in ARCHITECTURES.items() if entry.repository]
)
def test_the_downloadable_models_give_timms_logits(shared, name):
    try:
        model = tfadv.models.pretrained(name)
    except InputError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    reference, data = np.load(shared / "imagenet/reference_logits.npz"), load(shared / "imagenet")
    assert [os.path.basename(f)[:-4] for f in data.files[:8]] == reference["image_ids"].tolist()
    expected = reference[ARCHITECTURES[name].repository.removeprefix("timm/")]
    np.testing.assert_allclose(model.logits(data.x[:2]), expected[:2], atol=1e-3)
    assert np.mean(expected.argmax(axis=1) == data.y[:8]) >= 0.75


@pytest.mark.parametrize("name", ["vgg19", "resnet152"])
def test_the_keras_models_are_built_and_fed_as_keras_applications_does(name):
    module = {"vgg19": keras.applications.vgg19, "resnet152": keras.applications.resnet}[name]
    build = getattr(module, {"vgg19": "VGG19", "resnet152": "ResNet152"}[name])
    assert ARCHITECTURES[name].build.func is build
    expected = module.preprocess_input(keras.ops.image.resize(np.float32(PIXELS), (224, 224)))
    found = ARCHITECTURES[name].preprocess(keras.ops.convert_to_tensor(PIXELS, "float32"))
    np.testing.assert_allclose(found, expected, atol=1e-2)


def test_local_keras_weights(tmp_path):
    (theirs := tfadv.models.resnet(18)).save_weights(path := tmp_path / "random.weights.h5")
    ours = tfadv.Classifier(f"resnet18={path}").model
    assert all(map(np.array_equal, ours.get_weights(), theirs.get_weights(), strict=True))


def test_a_failed_download_or_a_wrong_file_is_an_error(tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="Cannot download the weights of resnet18: no route"):
        tfadv.Classifier("resnet18")
    safetensors.numpy.save_file({"fc.bias": np.zeros(1000, "f4")}, tmp_path / "part.safetensors")
    with pytest.raises(InputError, match=r"lacks conv1\.weight"):
        tfadv.Classifier(f"resnet18={tmp_path}/part.safetensors")
    # Once the hub's cache holds the file, nothing is asked of the hub.
    cache = tmp_path / "models--timm--resnet18.a1_in1k"
    (pinned := cache / "snapshots" / ARCHITECTURES["resnet18"].revision).mkdir(parents=True)
    (tmp_path / "part.safetensors").rename(pinned / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks conv1\.weight"):
        tfadv.Classifier("resnet18")
    with pytest.raises(InputError, match="among 'vgg19'"):
        tfadv.models.pretrained("vgg16")
