"""Fixtures for the tests, and for the examples in docstrings."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tfadv import cli
from tfadv.cli.running import import_tensorflow_quietly

# XLA's own passes still run. Optimising its machine code as well doubles a small loop's compiling.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collectstart():
    """Where the tests run, and not in the process that only hands them out."""
    import_tensorflow_quietly()
    gc.set_threshold(100_000, 50, 100)  # Tracing makes many objects, and little garbage.


@pytest.fixture(autouse=True)
def _docstrings_in_graph_mode(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("graph_mode")


@pytest.fixture(scope="session")
def shared():
    """Real files that others made. They lie beside the checkout, and are no part of it."""
    folder = Path(__file__).parents[1] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real files in ../shared/data are absent")
    return folder


@pytest.fixture
def graph_mode(monkeypatch):
    """Neither compile nor optimise graphs, which is most of a small test's time.

    test_contract checks that each attack gives the same either way.
    """
    import tensorflow as tf

    monkeypatch.setattr("tfadv.graph.xla.suits_copy", lambda root: False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.fixture
def blank_figures(monkeypatch):
    """Lay no figure out, in a test that does not look at them."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    """Run `tfadv ...`, and return its exit code, output and error output."""

    def run(*arguments):
        code = cli.main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return run
