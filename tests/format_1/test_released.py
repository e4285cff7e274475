"""What format 1 wrote must open, whole, in every later release. Never regenerate these files."""

import shutil
from pathlib import Path

import pytest

from pipeline import Gate, open_run
from tests.support import record, refusal

HERE = Path(__file__).parent


@pytest.fixture
def run(cli):
    return shutil.copytree(HERE / "run", "run")


def test_the_run_folder_opens_whole(run):
    opened = open_run(run)
    assert opened.decisions["decision"].to_list() == ["admitted", "admitted", "admitted", "error", "admitted"]
    batches = [batch.records.select("trajectory_id", "training_reward").rows() for batch in opened.batches()]
    assert batches == [[("a1", 1), ("a2", 0)], [("b1", 0), ("b3", 0.5)]]
    assert opened.sql("select messages[2].content from admitted").to_series().to_list() == ["4", "5", "Let me", "four"]
    assert opened.policy.train_on_truncation


@pytest.mark.parametrize(
    "command", [("explain", "b1"), ("eval",), ("report",), ("diff", "run"), ("export", "--to=dpo")]
)
def test_every_command_reads_it(cli, run, command):
    assert cli(command[0], run, *command[1:]).code == 0


def test_the_gate_state_goes_on():
    (batch,) = Gate.restore(HERE / "gate.json").submit(
        [record(1, task="a", trajectory_id="a1"), record(1, task="b", trajectory_id="b4")]
    )
    assert batch.records["trajectory_id"].to_list() == ["a1", "a2", "b3", "b4"]


def test_a_newer_format_asks_for_an_upgrade(cli, run):
    manifest = Path(run, "manifest.json")
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 99'))
    assert "Upgrade Admit" in refusal(cli("eval", run))
