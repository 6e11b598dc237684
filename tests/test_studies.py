"""Each paper's scripts, end to end at a small size."""

import json

import keras
import numpy as np
import pytest
from PIL import Image

import tfadv
from tfadv.classifier.pretrained.imagenet import ARCHITECTURES


def script(name):
    return tfadv.utils.usercode.find(f"{name}.py:main")


def test_radio_from_a_file_to_the_papers_table(tmp_path, monkeypatch):
    data, model = tmp_path / "frames.h5", tmp_path / "cnn.keras"
    script("datasets/radioml")(data, rows=120, snr=(20, 30))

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
    assert len(tfadv.Classifier(model).split.training_rows(tfadv.data.load(data))) == 84
    with pytest.raises(tfadv.InputError, match=r"new \.keras file"):
        script("train/radio")(model, data=data)
    assert tfadv.evaluate(model, data, attacks="noise", eps=0.1)["rows"] == 36

    script("evaluate/gc_bim")(tfadv.models.RADIO_CNN, data=data, out=tmp_path / "study", rows=24)
    found = json.loads((tmp_path / "study/results.json").read_text())
    table = found["models"]["radio_cnn"]["table"]
    assert (
        table["BIM"]["changed_share"] > 0.8
        and table["GC-BIM, 11.4% of points"]["changed_share"] < 0.115
    )
    assert {"trade-off.png", "radio_cnn-example.png", "radio_cnn-waveform.png"} < set(
        found["files"]
    )


def test_the_deception_study_on_a_generated_table(tmp_path, capsys):
    (tmp_path / "r.toml").write_text('frozen = ["feature1", "feature2", "feature3", "feature4"]')
    options = {"steps": 300, "limit": 24, "benign": "WWW", "rules": tmp_path / "r.toml"}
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


def test_the_pe_rtom_study_on_the_papers_models_from_local_weights(tmp_path):
    """The weights are random, with a bias that makes every model say class 7."""
    given, pixels = [], np.random.default_rng(0).integers(0, 256, (299, 299, 3), np.uint8)
    for name in ("vgg19", "resnet152", "inception_v4", "inception_resnet_v2"):
        model = ARCHITECTURES[name].build()
        model.layers[-1].bias.assign(1e3 * np.eye(1000)[7])
        model.layers[-1].kernel.assign(1e-3 * model.layers[-1].kernel)
        model.save_weights(path := tmp_path / f"{name}.weights.h5")
        given.append(f"{name}={path}")
    (folder := tmp_path / "{images}").mkdir()
    for name in "ab":
        Image.fromarray(pixels).save(folder / f"{name}.png")
    (folder / "labels.csv").write_text("image,label,author\na,7,Noise\nb,8,Noise\n")

    script("evaluate/pe_rtom")(folder, model=given, steps=1, out=tmp_path / "study")
    found = json.loads((tmp_path / "study/results.json").read_text())
    assert found["rows"] == 1 and found["sheet"]["credits"] == ["Noise"]
    assert {entry["source"] for entry in found["transfer"]} == {"resnet152", "inception_v4"}
    assert len(found["transfer"]) == 2 * 5 * 4 and found["methods"]["TIM"]["largest_linf"] == 8
    assert found["methods"]["PE&RTOM, budget around the enhanced image"]["largest_linf"] > 8
    assert {"perlin.png", "examples.pdf", "tables/transfer.tex"} < set(found["files"])
    for path in tmp_path.glob("*.h5"):
        path.unlink()
