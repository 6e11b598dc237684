"""Each paper's scripts, end to end at a small size."""

import json

import keras
import numpy as np
import pytest

import tfadv


def script(name):
    return tfadv.usercode.find(f"{name}.py:main")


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
    script("evaluate/deception")(out=tmp_path / "study", steps=300, limit=200, benign="WWW")
    assert "generated flows" in capsys.readouterr().out
    found = json.loads((tmp_path / "study/results.json").read_text())
    assert len([name for name in found["files"] if name.endswith(".png")]) == 6
    model = tfadv.Classifier(tmp_path / "study/lenet5.keras")
    saved = tfadv.data.load(tmp_path / "study/deepfool.csv").labelled_as(model.classes)
    assert found["attacks"]["DeepFool"]["gfr"] == np.mean(model.predict(saved.x) != saved.y) >= 0.99
