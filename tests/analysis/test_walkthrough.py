"""The commands of docs/own-rules.md run, and print what the page says."""

import re
import runpy
import shlex
import sys
from pathlib import Path

from tests.support import ROOT


def test_the_page_is_true(cli, monkeypatch):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/own-rules.md").read_text(), re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python", "text"}
    printed = ""
    for language, block in blocks:
        if language == "python":
            Path("hack.py").write_text(block)
        elif language == "text":
            assert [line for line in block.splitlines() if line not in printed.splitlines()] == [], printed
        else:
            for program, *arguments in map(shlex.split, block.splitlines()):
                if program == "python":
                    monkeypatch.setattr(sys, "argv", arguments)
                    runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
                else:
                    code, printed, error = cli(*arguments)
                    assert code == 0, error
