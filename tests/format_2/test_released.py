"""What format 2 wrote must open, whole, in every later release. Never regenerate these files."""

import shutil
from pathlib import Path

import pytest

from pipeline import open_run
from tests.support import record, write_jsonl

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def stored(cli):
    """Copies of the stored folders, which point at their rollouts as on the machine that made them."""
    for name in ("rollouts", "run", "series"):
        shutil.copytree(HERE / name, name)
    for manifest in Path().rglob("manifest.json"):
        manifest.write_text(manifest.read_text().replace("/data/", f"{Path.cwd()}/"))


def ids_by_batch(run, start=0):
    return [batch.records["trajectory_id"].to_list() for batch in open_run(run).batches(start=start)]


def test_the_run_opens_whole():
    run = open_run("run")
    assert ids_by_batch("run") == [["a1", "a2"], ["b1", "b2"], ["c1"], ["d2"]]
    assert run.decisions.filter("included").select("trajectory_id", "reward", "training_reward").rows() == [
        ("b1", 1, 0)
    ]
    assert run.sql("select messages[2].content from records where decision = 'error'").item() == "4"
    assert run.policy.train_on_truncation


def test_the_series_opens_whole():
    assert ids_by_batch("series") == [["a1", "a2"], ["b1", "b2"], ["d2"]]
    assert open_run("series").manifest["decisions"] == {"pending": 2, "error": 1, "admitted": 5}
    assert open_run("series").sql("select count(*), count(messages) from records").row(0) == (8, 7)


def test_the_series_goes_on(cli):
    write_jsonl("rollouts/3.jsonl", [record(0, task="c", trajectory_id="c2"), record(1, task="a", trajectory_id="a1")])
    settings = ("train_on_truncation=true", "batch.size=1", "groups.size=2")
    assert cli("run", "input.path=rollouts", "output.dir=series", "output.incremental=true", *settings).code == 0
    assert ids_by_batch("series", start=3) == [["c1", "c2"]]
    assert open_run("series").manifest["decisions"] == {"duplicate": 2, "error": 1, "admitted": 7}


@pytest.mark.parametrize("run", ["run", "series"])
@pytest.mark.parametrize(
    "command", [("explain", "b1", "--messages"), ("eval",), ("report",), ("diff", "run"), ("export", "--to=dpo")]
)
def test_every_command_reads_it(cli, run, command):
    assert cli(command[0], run, *command[1:]).code == 0
