"""A new rule or estimator is one file: docs/architecture.md's examples work when put into a copy of the package."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, manifest, record, write_jsonl


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    for name in ("pipeline", "configs"):
        shutil.copytree(ROOT / name, folder / name)
    page = (ROOT / "docs/architecture.md").read_text()
    for path, source in re.findall(r"`(pipeline/stages/\S+\.py)`:\n\n```python\n(.*?)```", page, re.DOTALL):
        (folder / path).write_text(source)

    def admit(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "pipeline", *arguments], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    write_jsonl(folder / "in.jsonl", [record(reward, output_tokens=n) for n, reward in enumerate([1, 1, 0, 0])])
    summary = admit("run", "input.path=in.jsonl", "output.dir=out", "advantage.estimator=sign")
    return folder, summary, admit


def test_a_new_rule_decides_and_is_explained(extended):
    folder, summary, admit = extended
    assert manifest(folder / "out")["decisions"] == {"silent": 1, "admitted": 3}
    assert "wrote nothing" in summary
    assert "wrote nothing" in admit("explain", "out", "in.jsonl:1")


def test_a_new_estimator_can_be_chosen(extended):
    _, _, admit = extended
    printed = admit("sql", "out", "select advantage::int as a from admitted", "--format", "csv")
    assert printed.split() == ["a", "1", "-1", "-1"]
