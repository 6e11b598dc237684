from pathlib import Path

import pytest
from hypothesis import settings

from tfadv import cli
from tfadv.utils import startup

startup.import_tensorflow()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real files that others made. They lie beside the checkout, and are no part of it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real files in ../shared/data are absent")
    return folder


@pytest.fixture
def command(capsys):
    """Run `tfadv ...`, and return its exit code, output and error output."""

    def run(*arguments):
        code = cli.main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return run
