import pytest
from hypothesis import settings

from pipeline.cli.main import main
from tests.support import SHARED, Result, write_jsonl

settings.register_profile("admit", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("admit")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Call `admit` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        code = main([str(argument) for argument in arguments])
        return Result(code, *capsys.readouterr())

    return call


@pytest.fixture
def real():
    """Public result files, which are not part of the project."""
    if not (SHARED / "real").is_dir():
        pytest.skip("the public result files are not here")
    return SHARED / "real"


@pytest.fixture
def run_of(cli):
    """Run some records into a folder, and return its name."""

    def run(records, *settings, name="out"):
        write_jsonl(f"{name}.jsonl", records)
        result = cli("run", f"input.path={name}.jsonl", f"output.dir={name}", *settings)
        assert result.code != 2, result
        return name

    return run
