"""The Python blocks of docs/trainers.md."""

import re

from tests.support import ROOT

PAGE = ROOT / "docs/trainers.md"


def blocks():
    """Each block's source, with blank lines in front so that a traceback gives its line on the page."""
    text = PAGE.read_text()
    found = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def run(block, names):
    exec(compile(block, PAGE, "exec"), names)
    return names
