"""The manual's examples run: all those in Python, and the commands on model.keras."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import body, predict, rows, sequential

import tfadv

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
