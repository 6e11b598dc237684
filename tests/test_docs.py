"""The manual's Python and commands run, page by page, and its links lead somewhere.

A block marked `python` is run, and so is each line of a block with no language, at a small size and
on files that are made here. A block marked `py` is saved if its first line names a file, and
output goes in one marked `text`. So a new command fails until it works on those files, or is listed
in `NOT_RUN`. CI follows the pages in a step of its own, `pytest -m manual`.
"""

import dataclasses
import json
import re
import shlex
import shutil
from pathlib import Path

import joblib
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import body, predict, rows, sequential
from keras import layers
from PIL import Image
from sklearn import compose, ensemble, pipeline, preprocessing

import tfadv
from tfadv.cli.running import new_app, run_app

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures", "in_a_folder")

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)

# These pages record how their figures were measured, which takes hours.
MEASUREMENTS = "speed.md", "strength.md"
NOT_RUN = {
    r"python3 -m venv ": ".ci/run installs the project, and runs the tests and the demo.",
    r"python evaluate/": "test_studies.py runs each paper's study.",
    r"python datasets/imagenet\.py ": "It needs the paper's four pretrained models.",
    r"python benchmarks/": "Benchmarks are not tested.",
    r"tfadv .* --(workers|scheduler) ": "test_runs.py starts both kinds of Dask cluster.",
}


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def is_run(words):
    return not any(re.match(pattern, " ".join(words)) for pattern in NOT_RUN)


def shrunk(words):
    """The command, with less work in place of its own. A gate keeps its samples, or would fail."""
    has_gate = any(word.startswith("--min-") for word in words)
    less = {
        "evaluate": {"--limit": 24 if has_gate else 4, "--steps": 3},
        "harden": {"--limit": 8, "--steps": 40},
        "train/moore.py": {"--steps": 30},
        "train/radio.py": {"--epochs": 1},
        "datasets/radioml.py": {"--rows": 24},
    }.get(words[1], {})
    if words[1] == "evaluate" and has_gate:
        del less["--steps"]  # A gate would run Auto a second time, at its full strength.
    if words[1] == "evaluate" and "own.py:forest" in words:
        less["--queries"] = 20
    if "--prove" in words:
        less["--prove"] = 1
    words = [*words, *["--no-weak-features"] * (words[1] == "harden")]
    for option, value in less.items():
        place = words.index(option) if option in words else len(words)
        words[place : place + 2] = option, str(value)
    return words


# What the pages take for the reader's own files


def arrays():
    """Samples far enough from the boundary for the manual's gates to pass."""
    model = sequential(*body()[1:], shape=(16, 2))
    x = 10 * rows(48)
    for name in ("model", "plain"):
        model.save(f"{name}.keras")
    for name in ("test", "train"):
        np.savez(f"{name}.npz", x=x, y=predict(model, x))


def earlier_runs():
    tfadv.evaluate("model.keras", "test.npz", attacks="noise", eps=0.1, out="runs/model")
    for name in ("plain", "hardened"):
        shutil.copytree("runs/model", f"runs/{name}")


def shipped_model():
    keras.utils.set_random_seed(0)
    model = sequential(layers.Flatten(), layers.Dense(2), shape=(5, 5, 1))
    model.save("twin.keras")
    Path("shipped.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    x = np.random.default_rng(0).random((8, 5, 5, 1), np.float32)
    np.savez("test.npz", x=x, y=predict(model, x))


def radio_model():
    """A small one stands in for the embedded CNN, with scores as far apart as a trained one's."""
    keras.utils.set_random_seed(0)
    stack = layers.Conv1D(2, 3, strides=64), layers.Flatten(), layers.Dense(24)
    model = sequential(*stack, shape=(1024, 2))
    model.set_weights([5 * weights for weights in model.get_weights()])
    Path("tfadv/models").mkdir(parents=True)
    model.save("tfadv/models/radio_cnn.keras")
    model.save("radio.keras")
    Path("frames.py").write_text(
        "import tfadv\n\ndef frames():\n    return tfadv.data.generate_radio(48)\n"
    )
    return model


def radio_frames():
    frames = tfadv.data.generate_radio(24)
    frames = dataclasses.replace(frames, y=predict(radio_model(), frames.x))
    for name in ("frames.h5", "GOLD_XYZ_OSC.0001_1024.hdf5"):
        tfadv.data.write_radioml(Path(name), [frames], generated=True)


def photos():
    """A folder that has a pretrained model's name is opened in its place."""
    keras.utils.set_random_seed(0)
    stack = layers.Rescaling(1 / 255), layers.AveragePooling2D(8), layers.Flatten()
    model = sequential(*stack, layers.Dense(2), shape=(40, 40, 3))
    model.save("photos.keras")
    for name in ("resnet50", "inception_v4"):
        model.save(name, zipped=False)
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 40, 40, 3))):
        for top in ("photos", "sample"):
            (folder := Path(top, "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(pixels)).save(folder / f"{number}.png")


def flows():
    """Some of NSL-KDD's columns. The service tells the class best, and dst_bytes well enough."""
    rng, count = np.random.default_rng(0), 2400
    is_bad = np.arange(count) % 4 == 0
    table = pd.DataFrame(
        {
            "duration": rng.integers(0, 100, count),
            "service": np.where(is_bad, "telnet", rng.choice(["http", "smtp"], count)),
            "src_bytes": rng.integers(0, 5000, count),
            "dst_bytes": rng.lognormal(7 - 3 * is_bad, 1).astype(int),
            "class": np.where(is_bad, "anomaly", "normal"),
        }
    )
    kinds = {"service": "{http,smtp,telnet}", "class": "{anomaly,normal}"}
    header = "".join(f"@attribute {name} {kinds.get(name, 'real')}\n" for name in table)
    for name, part in (
        ("KDDTest+", table),
        ("entry01", table[:100]),
        ("entry02", table[100:200]),
        ("other", table[200:300]),
    ):
        text = f"@relation flows\n{header}@data\n{part.to_csv(header=False, index=False)}"
        Path(f"{name}.arff").write_text(text)
    table[:200].to_csv("iscx-tor-10s.csv", index=False)
    return table


def models_of_flows():
    table = flows()
    y = table.pop("class")
    numbers = ["duration", "src_bytes", "dst_bytes"]
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), numbers), (preprocessing.OneHotEncoder(), ["service"])
    )
    forest = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(2, random_state=0))
    joblib.dump(forest.fit(table, y), "forest.joblib")
    joblib.dump(columns, "transformer.joblib")
    keras.utils.set_random_seed(0)
    sequential(layers.Dense(2), shape=(6,)).save("dense.keras")
    inputs = {name: keras.Input((1,), name=name) for name in numbers}
    scores = layers.Dense(2)(layers.Concatenate()(list(inputs.values())))
    keras.Model(inputs, scores).save("named-inputs.keras")


FILES = {
    "README.md": [arrays],
    "channels.md": [radio_frames, photos],
    "deception.md": [flows],
    "gc-bim.md": [radio_frames],
    "harden.md": [arrays, flows, radio_model],
    "models.md": [models_of_flows, shipped_model],
    "pe-rtom.md": [photos],
    "proofs.md": [arrays],
    "runs.md": [arrays, earlier_runs],
    "tutorial-detector.md": [flows],
    "tutorial-radio.md": [radio_model],
}


def steps(page):
    """The page's Python blocks and its commands, in their order."""
    for language, block in BLOCK.findall(PAGES[page]):
        if language in ("python", "py"):
            yield language, block
        elif language in ("", "sh", "bash", "shell", "console") and page.name not in MEASUREMENTS:
            yield from (("command", words) for words in commands(block) if is_run(words))


def follow(page, command, files=None):
    """Do what the page says. Returns what the commands printed."""
    for make in files or FILES.get(page.name, ()):
        make()
    printed = ""
    for kind, step in steps(page):
        if kind == "python":
            exec(step, {"__name__": "example"})
        elif kind == "command":
            printed += run(step, command)
        elif named := re.match(r"# (\w+\.py)\n", step):
            Path(named[1]).write_text(step)
    return printed


def run(words, command):
    assert words[0] in ("tfadv", "python"), f"Nothing runs `{shlex.join(words)}`."
    words = [str(path) for word in shrunk(words) for path in sorted(Path().glob(word)) or [word]]
    if words[0] == "tfadv":
        code, printed, errors = command(*words[1:])
        assert code == 0, f"{shlex.join(words)}\n{printed}{errors}"
        return printed
    script = tfadv.utils.usercode.find(f"{ROOT / words[1]}:main")
    assert run_app(new_app(words[1], default_command=script), words[2:]) == 0, shlex.join(words)
    return ""


@pytest.mark.manual
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(steps(page)) and page.name != "tutorial-detector.md"],
    ids=lambda page: page.name,
)
def test_a_page_can_be_followed(page, command):
    follow(page, command)


@pytest.mark.manual
def test_the_detectors_tutorial_ends_with_a_better_detector(command):
    assert "malicious samples" in follow(ROOT / "docs/tutorial-detector.md", command)
    before, after = (
        json.loads(Path(f"hard-report/{name}/results.json").read_text())["attacks"][0]
        for name in ("before", "after")
    )
    assert after["robust_accuracy"] > before["robust_accuracy"]


@pytest.mark.manual
def test_the_detectors_tutorial_runs_on_an_eighth_of_nsl_kdd(command, shared):
    def real_flows():
        header, _, lines = (shared / "flows/KDDTest+.arff").read_text().partition("@data\n")
        Path("KDDTest+.arff").write_text(f"{header}@data\n" + "\n".join(lines.split()[::8]))

    printed = follow(ROOT / "docs/tutorial-detector.md", command, [real_flows])
    assert "malicious samples" in printed
    assert tfadv.Classifier("hard.keras").threshold is not None


def test_the_api_reference_is_that_of_the_docstrings():
    written = tfadv.utils.usercode.call(f"{ROOT}/docs/write_api.py:text")
    assert written == PAGES[ROOT / "docs/api.md"], "Run python docs/write_api.py."


def anchors(text):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(text):
    return re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text))


def test_every_link_leads_to_its_file_and_heading():
    broken = []
    for page, text in PAGES.items():
        for name, anchor in links(text):
            path = (page.parent / name).resolve() if name else page
            if not path.exists() or (anchor and anchor not in anchors(path.read_text("utf-8"))):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken


def test_the_readme_leads_to_every_page():
    linked = {ROOT / name for name, _ in links(PAGES[ROOT / "README.md"])}
    assert linked >= set(ROOT.glob("docs/*.md"))
