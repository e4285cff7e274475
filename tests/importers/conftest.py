import shutil
from itertools import count

import pytest

from tests.importers.support import FIXTURES, Imported
from tests.support import admitted, decisions, manifest


@pytest.fixture
def run(cli):
    """`admit run` on a path, which must succeed."""
    numbers = count()

    def call(path, *settings):
        folder = f"runs/{next(numbers)}"
        result = cli("run", f"input.path={path}", f"output.dir={folder}", *settings)
        assert result.code == 0, result
        return Imported(decisions(folder), admitted(folder), manifest(folder))

    return call


@pytest.fixture
def copy(tmp_path):
    """A fixture folder that a test may change."""
    return lambda name, to="input": shutil.copytree(FIXTURES / name, tmp_path / to)
