"""Each paper's scripts, end to end at a small size."""

import dataclasses
import json

import keras
import numpy as np
import pytest
from helpers import predict, sequential
from keras import layers
from PIL import Image

import tfadv

pytestmark = pytest.mark.usefixtures("graph_mode")

FOLDERS = "enhanced", "tim", "ditim", "pertom", "pertom-centred"


def script(name):
    return tfadv.utils.usercode.find(f"{name}.py:main")


@pytest.mark.usefixtures("blank_figures")
def test_radio_from_a_file_to_the_papers_table(tmp_path, monkeypatch):
    data, model = tmp_path / "frames.h5", tmp_path / "cnn.keras"
    script("datasets/radioml")(data, rows=48, snr=(20, 30))

    epochs = []

    def count(self, epoch, logs=None):
        epochs.append(epoch)
        if epochs == [0, 1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(keras.callbacks.History, "on_epoch_begin", count)
    with pytest.raises(KeyboardInterrupt):
        script("train/radio")(model, data=data, epochs=2)
    script("train/radio")(model, data=data, epochs=2)
    assert epochs == [0, 1, 1]
    assert len(tfadv.Classifier(model).split.training_rows(tfadv.data.load(data))) == 34
    with pytest.raises(tfadv.InputError, match=r"new \.keras file"):
        script("train/radio")(model, data=data)
    assert tfadv.evaluate(model, data, attacks="noise", eps=0.1)["rows"] == 14

    stack = layers.Conv1D(4, 3, activation="relu"), layers.MaxPool1D(2), layers.Flatten()
    small = sequential(*stack, layers.Dense(24, "softmax"), shape=(1024, 2))
    small.compile("adam", "sparse_categorical_crossentropy")
    frames = tfadv.data.load(data)
    small.fit(frames.x[:], frames.y, 48, epochs=20, verbose=0)
    tfadv.models.save(small, tmp_path / "small.keras", classes=frames.classes)
    options = {"data": data, "out": tmp_path / "study", "rows": 12, "psr": (-20, -10)}
    script("evaluate/gc_bim")(tmp_path / "small.keras", **options)
    found = json.loads((tmp_path / "study/results.json").read_text())
    table = found["models"]["small"]["table"]
    assert (
        table["BIM"]["changed_share"] > 0.8
        and table["GC-BIM, 11.4% of points"]["changed_share"] < 0.115
    )
    assert {"trade-off.png", "small-example.png", "small-waveform.png"} < set(found["files"])


def test_the_deception_study_on_a_generated_table(tmp_path, capsys, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Auto(tfadv.Auto):
        steps: int = 20
        queries: int = 50

    monkeypatch.setitem(tfadv.attacks.ATTACKS, "auto", Auto)
    flows = tfadv.data.generate_flows(1000, columns=9)
    monkeypatch.setattr(tfadv.data, "generate_flows", lambda rows: flows)
    (tmp_path / "r.toml").write_text('frozen = ["feature1", "feature2", "feature3", "feature4"]')
    options = {"steps": 160, "limit": 24, "benign": "WWW", "rules": tmp_path / "r.toml"}
    script("evaluate/deception")(out=tmp_path / "study", **options)
    assert "generated flows" in capsys.readouterr().out
    found = json.loads((tmp_path / "study/results.json").read_text())
    assert len([name for name in found["files"] if name.endswith(".png")]) == 6
    success = found["future"]["success"]
    assert np.all(np.less_equal(success["LeNet-5: Auto, with rules"], success["LeNet-5: Auto"]))
    assert found["future"]["impossible"]["DeepFool"][0] > 0.9
    model = tfadv.Classifier(tmp_path / "study/lenet5.keras")
    saved = tfadv.data.load(tmp_path / "study/deepfool.csv").labelled_as(model.classes)
    assert found["attacks"]["DeepFool"]["gfr"] == np.mean(model.predict(saved.x) != saved.y) >= 0.99


def test_the_pe_rtom_study_reports_what_each_model_says_of_the_saved_images(tmp_path):
    """Three small models that partly share their weights, so that only some examples transfer."""
    rng, models = np.random.default_rng(0), {}
    common = rng.normal(size=(300, 2))
    for name in ("first", "second", "third"):
        stack = layers.Rescaling(1 / 255, -0.5), layers.AveragePooling2D(29), layers.Flatten()
        models[name] = sequential(*stack, layers.Dense(2), shape=(299, 299, 3))
        models[name].set_weights([common + rng.normal(0, 0.7, common.shape), np.zeros(2)])
        models[name].save(tmp_path / f"{name}.keras")
    images = rng.integers(40, 216, (10, 10, 10, 3), np.uint8).repeat(30, 1).repeat(30, 2)[:, 1:, 1:]
    y = predict(models["first"], np.float32(images))
    (folder := tmp_path / "{images}").mkdir()
    for number, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    lines = [f"{number}.png,{label},Noise" for number, label in enumerate(y)]
    (folder / "labels.csv").write_text("\n".join(["image,label,author", *lines]))

    given = [str(tmp_path / f"{name}.keras") for name in models]
    options = {"source": ["first"], "eps": 4, "steps": 2, "out": (study := tmp_path / "study")}
    script("evaluate/pe_rtom")(folder, model=given, **options)
    found = json.loads((study / "results.json").read_text())
    agreed = np.flatnonzero(
        np.all([predict(m, np.float32(images)) == y for m in models.values()], 0)
    )
    assert found["rows"] == len(agreed) < 10 and set(found["sheet"]["credits"]) == {"Noise"}
    methods = dict(zip(found["methods"], FOLDERS, strict=True))
    for entry in found["transfer"]:
        saved = study / "examples/first" / methods[entry["method"]]
        examples = np.float32([Image.open(saved / f"{number}.png") for number in agreed])
        fooled = predict(models[entry["target"]], examples) != y[agreed]
        assert entry["success_rate"] == fooled.mean()
    assert (
        len(found["transfer"]) == 5 * 3 and len({e["success_rate"] for e in found["transfer"]}) > 2
    )
    assert found["methods"]["TIM"]["largest_linf"] == 4
    assert found["methods"]["PE&RTOM, budget around the enhanced image"]["largest_linf"] > 4
    assert {"perlin.png", "examples.pdf", "tables/transfer.tex"} < set(found["files"])
