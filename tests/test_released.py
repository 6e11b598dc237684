"""What users stored with earlier releases opens. The folders were written by those releases."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfadv
from tfadv import Classifier, InputError

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "released-0.3.0", tmp_path / "stored")


@pytest.mark.parametrize("name", ["flows.keras", "classifier"])
def test_a_saved_model_and_an_export(stored, name):
    model, data = Classifier(stored / name), tfadv.data.load(stored / "flows.arff")
    np.testing.assert_allclose(model.logits(data), np.load(stored / "logits.npy"), atol=1e-6)
    assert model.classes == ("web", "mail")
    assert model.split.training_rows(data).tolist() == list(range(12))


def test_a_run_folder_and_its_examples(stored):
    before = json.loads((stored / "table-run/results.json").read_text())
    page = tfadv.report(stored / "table-run").read_text(encoding="utf-8")
    assert "91.7% of 12 samples, and on 25.0% under pgd" in page and "standard deviations" in page
    assert json.loads((stored / "table-run/results.json").read_text()) == before
    examples = stored / "table-run/examples/pgd-linf-0.5.npz"
    run = tfadv.evaluate(stored / "flows.keras", examples, attacks="noise", eps=0)
    assert run["clean_accuracy"] == 0.25


def test_a_stopped_run_is_redone_with_a_note(stored):
    options = {"attacks": "pgd", "eps": 0.5, "shard_rows": 6}
    files = stored / "flows.keras", stored / "flows.arff"
    run = tfadv.evaluate(*files, out=stored / "stopped", **options)
    assert "its shards are redone" in run["notes"][-1]
    fresh = tfadv.evaluate(*files, **options)
    np.testing.assert_array_equal(run.verdicts[0].distance, fresh.verdicts[0].distance)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": "many"}, r"Expected `int`, got `str` - at `\$.rows`"),
        ({"attacks": []}, "hold no attack"),
        ({"format": 2}, "newer tfadv"),
    ],
)
def test_damaged_or_newer_results_are_refused(stored, change, message):
    path = stored / "table-run/results.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        tfadv.report(path.parent)


def test_damaged_metadata_is_named(stored):
    (stored / "classifier/assets.extra/tfadv.json").write_text('{"format": 1, "classes": 3}')
    with pytest.raises(InputError, match=r"tfadv\.json in .* is damaged"):
        Classifier(stored / "classifier")
