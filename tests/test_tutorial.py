"""The tutorial runs and prints what it says, and the Python reference names what the package has."""

import inspect
import re
import shlex

import pytest

import pipeline
from tests.support import ROOT


def test_the_tutorial_is_true(cli, capsys):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    names, printed = {}, ""
    for language, block in blocks:
        if language == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        elif language == "sh":
            for _, *arguments in map(shlex.split, block.splitlines()):
                code, printed, error = cli(*arguments)
                assert code == 0, error
        else:
            assert [line for line in block.splitlines() if line not in printed.splitlines()] == [], printed


@pytest.mark.parametrize("name", ["Batch", "Gate", "Recorder", "Run"])
def test_the_reference_gives_each_method_with_its_real_arguments(name):
    page = (ROOT / "docs/python.md").read_text()
    section = page.split(f"\n## {name}\n")[1].split("\n## ")[0]
    methods = re.findall(r"^\| `(\w+)\((.*?)\)`", section, re.MULTILINE)
    assert methods
    for method, arguments in methods:
        parameters = inspect.signature(getattr(getattr(pipeline, name), method)).parameters
        named = [argument.partition("=")[0] for argument in arguments.split(", ") if argument[:1] not in ("", "*")]
        assert set(named) <= set(parameters), method


def test_the_reference_names_everything_public():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in pipeline.__all__ if f"`{name}" not in page] == []
