"""The manual's examples run: all those in Python, and the commands on model.keras."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import body, predict, rows, sequential

import tfadv
from tfadv.cli.running import new_app, run_app

pytestmark = pytest.mark.usefixtures("graph_mode", "blank_figures")

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLES = [
    pytest.param(code, id=name)
    for name, text in PAGES.items()
    for code in re.findall(r"```python\n(.*?)```", text, re.S)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "example"})


def test_the_api_reference_is_that_of_the_docstrings():
    written = tfadv.utils.usercode.call(f"{ROOT}/docs/write_api.py:text")
    assert written == PAGES["api.md"], "Run python docs/write_api.py."


def test_commands(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := sequential(*body())).save("model.keras")
    np.savez("test.npz", x=rows(), y=predict(model, rows()))
    lines = re.findall(
        r"^tfadv (\w+ (?:model\.keras|runs/)[^#\n]*)", "\n".join(PAGES.values()), re.M
    )
    assert len(lines) >= 6
    for line in lines:
        if line.startswith("report"):
            for name in line.split()[1:]:
                Path(name).exists() or shutil.copytree("runs/model", name)
        assert command(*line.split())[0] == 0, line


def test_the_detectors_four_commands(command, shared, in_a_folder):
    """On an eighth of the rows, with few steps."""
    header, _, rows = (shared / "flows/KDDTest+.arff").read_text().partition("@data\n")
    Path("KDDTest+.arff").write_text(f"{header}@data\n" + "\n".join(rows.split()[::8]))
    block = PAGES["detectors.md"].split("```")[1].replace("\\\n", " ")
    train, rules, evaluate, harden = map(shlex.split, block.strip().splitlines())
    script = tfadv.utils.usercode.find(f"{ROOT / train[1]}:main")
    assert run_app(new_app("train", default_command=script), [*train[2:], "--steps", "100"]) == 0
    assert command(*rules[1:])[0] == 0
    small = ["--limit", "30", "--no-weak-features"]
    assert "malicious samples" in command(*evaluate[1:], *small)[1]
    assert command(*harden[1:], *small, "--steps", "150")[0] == 0
    before, after = (
        json.loads(Path(f"hard-report/{name}/results.json").read_text())["attacks"][0]
        for name in ("before", "after")
    )
    assert after["robust_accuracy"] > before["robust_accuracy"]
