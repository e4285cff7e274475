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


def test_a_file_is_read_once_by_its_own_path(cli):
    write_jsonl("in/monday/deep/a.jsonl", [record()])
    write_jsonl("outside/b.jsonl", [record()])
    Path("in/a").mkdir()
    links = {"a/latest": "../monday", "gone": "nowhere", "up": "..", "x": "../outside", "y": "../outside"}
    for link, target in links.items():
        os.symlink(target, f"in/{link}")
    os.link("in/monday/deep/a.jsonl", "in/tuesday.jsonl")
    cli("run", "input.path=[in,in/y]", "output.dir=out")
    assert decisions("out")["source"].to_list() == ["monday/deep/a.jsonl", "x/b.jsonl"]
    assert manifest("out")["passed_over"]["y/b.jsonl"] == "the same file as x/b.jsonl"


@pytest.mark.parametrize(("path", "records"), [("_in", 1), ("_in/**/*.jsonl", 1), ("_in/_t*/*", 2), ("_in/_tmp", 2)])
def test_a_folder_that_starts_with_an_underscore_is_read_only_if_named(cli, path, records):
    write_jsonl("_in/_a.jsonl", [record()])
    write_jsonl("_in/_tmp/0/a.jsonl", [record(), record()])
    cli("run", f"input.path={path}", "output.dir=out")
    assert manifest("out")["records"] == records


@pytest.mark.parametrize("name", ["rollout.json", "rollouts.pkl"])
def test_unrecognised_files_are_refused_and_empty_ones_are_not(cli, name):
    write_jsonl("in/empty.jsonl", [])
    Path("in/_SUCCESS").touch()
    assert cli("run", "input.path=in", "output.dir=a").code == 4
    for number in range(5):
        Path(f"in/{number}{name}").write_text('{"result": {"passed": true}}')
    message = refusal(cli("run", "input.path=in", "output.dir=b"))
    assert f"0{name} (not a" in message
    assert "and 2 more" in message


@pytest.mark.parametrize("key", ["input.path", "output.dir"])
@pytest.mark.parametrize("url", ["gs://bucket/a", "hf://datasets/a"])
def test_an_unknown_scheme_is_refused(cli, key, url):
    write_jsonl("in.jsonl", [record()])
    given = {"input.path": "in.jsonl", "output.dir": "out", key: url}
    assert "s3://" in refusal(cli("run", *map("=".join, given.items())))
    assert os.listdir() == ["in.jsonl"]


def test_a_broken_link_to_an_input_is_named(cli):
    write_jsonl("in/a.jsonl", [record()])
    os.symlink("unmounted/b.jsonl", "in/b.jsonl")
    assert "b.jsonl is a link to unmounted/b.jsonl" in refusal(cli("run", "input.path=in"))
