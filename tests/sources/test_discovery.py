import os
from pathlib import Path

import pytest

from tests.support import decisions, manifest, record, refusal, write_jsonl


@pytest.fixture
def tree(cli):
    for name in ("part-10", "part-2", "step_3/a", ".hidden/b"):
        write_jsonl(f"in/{name}.jsonl", [record()])
    Path("in/notes.txt").write_text("not rollouts")
    Path("in/config.json").write_text('{\n "api_key": "secret"\n}')
    os.symlink("part-2.jsonl", "in/latest.jsonl")


@pytest.mark.parametrize(
    ("path", "sources"),
    [
        ("in/", ["part-2.jsonl", "part-10.jsonl", "step_3/a.jsonl"]),
        ("in/part-*.jsonl", ["part-2.jsonl", "part-10.jsonl"]),
        ("in/**/a.jsonl", ["step_3/a.jsonl"]),
        ("in/step_3/a.jsonl", ["a.jsonl"]),
        ("[in/step_3,in/part-10.jsonl,in/step_3/a.jsonl]", ["part-10.jsonl", "step_3/a.jsonl"]),
    ],
)
def test_sources_in_natural_order(cli, tree, path, sources):
    assert cli("run", f"input.path={path}", "output.dir=out").code == 0
    assert decisions("out")["source"].to_list() == sources


def test_what_is_passed_over_is_listed_and_run_folders_are_not_input(cli, tree):
    cli("run", "input.path=in", "output.dir=in/first")
    assert cli("run", "input.path=in", "output.dir=in/first").code == 0
    cli("run", "input.path=in", "output.dir=out")
    assert manifest("out")["records"] == 3
    assert set(manifest("out")["passed_over"]) == {"first", "notes.txt", "config.json", "latest.jsonl"}


def test_path_fields(cli, tree):
    pattern = r"input.path_fields=(?P<kind>step)_(?P<step>\d+)"
    cli("run", "input.path=in/step_3", "output.dir=out", pattern)
    assert decisions("out").select("step", "kind").row(0) == (3, "step")
    assert "doesn't match part-2.jsonl" in refusal(cli("run", "input.path=in", "output.dir=other", pattern))


@pytest.mark.parametrize(
    ("path", "cause"),
    [("inn", "Did you mean in?"), ("in/*.csv", "matches no file"), ("in/*.txt", "holds no rollout files")],
)
def test_a_path_without_rollouts_is_refused(cli, tree, path, cause):
    assert cause in refusal(cli("run", f"input.path={path}", "output.dir=out"))
