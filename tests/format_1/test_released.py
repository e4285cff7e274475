"""What format 1 wrote must open, whole, in every later release. Never regenerate these files."""

import shutil
from pathlib import Path

import pytest

from pipeline import FailureLimitExceeded, Gate, open_run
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


def stored(name, *, with_input=False):
    """A copy of a stored folder. `with_input` points it at the rollouts, as on the machine that made it."""
    shutil.copytree(HERE / name, name)
    if with_input:
        rollouts = shutil.copytree(HERE / "rollouts", Path("rollouts").absolute())
        for manifest in Path(name).rglob("manifest.json"):
            manifest.write_text(manifest.read_text().replace("/data/rollouts", str(rollouts)))
    return name


@pytest.mark.parametrize("name", ["sweep/1", "tripped", "parquet"])
@pytest.mark.parametrize("command", [("explain", "a1"), ("eval",), ("report",), ("sql", "from groups")])
def test_every_kind_of_run_answers_without_its_input(cli, name, command):
    assert cli(command[0], stored(name), *command[1:]).code == 0


def test_a_sweep_opens_and_its_winner_gets_its_payload(cli):
    sweep = open_run(stored("sweep", with_input=True))
    assert sweep.sql("select train_on_truncation, admitted from runs order by run").rows() == [(False, 3), (True, 4)]
    assert cli("report", "sweep").code == cli("diff", "sweep/0", "sweep/1").code == 0
    assert sweep.sql("select error from records where run = '0' and trajectory_id = 'b2'").item() == "sandbox lost"
    (from_input,) = open_run("sweep/1").batches()
    assert cli("export", "sweep/1", "--to=batches").code == 0
    (copied,) = open_run("sweep/1").batches()
    assert copied.to_dicts() == from_input.to_dicts()
    assert [each["messages"][1]["content"] for each in copied.to_dicts()] == ["4", "5", "Let me", "four"]


def test_the_command_that_made_a_sweep_still_finds_it(cli):
    stored("sweep", with_input=True)
    again = cli("sweep", "input.path=rollouts/chat.jsonl", "output.dir=sweep", "train_on_truncation=false,true")
    assert "2 had finished before" in again.out
    assert "An earlier version of Admit made 2 jobs" in again.out


JOB = ("run", "input.path=rollouts/chat.jsonl", "output.dir=sweep/0", "output.payload=false")


def test_a_repeated_run_says_that_an_earlier_version_made_it(cli):
    stored("sweep", with_input=True)
    assert "An earlier version of Admit made this run" in cli(*JOB).out
    assert open_run("sweep/0").manifest["format_version"] == 1


def test_a_differing_run_is_refused_with_the_earlier_version_as_a_possible_cause(cli):
    stored("sweep", with_input=True)
    assert "other settings, or one whose input an earlier version" in refusal(cli(*JOB, "batch.size=7"))


def test_with_overwrite_a_repeated_run_is_decided_again_once(cli):
    stored("sweep", with_input=True)
    before = open_run("sweep/0").manifest
    out = cli(*JOB, "output.overwrite=true").out
    assert "already there" not in out
    assert "earlier version" not in out
    after = open_run("sweep/0").manifest
    assert after["format_version"] == 2
    # A reader that outlives the swap must not take the new files for the old.
    assert after["files"]["decisions"][0]["name"] != before["files"]["decisions"][0]["name"]
    assert "already there" in cli(*JOB, "output.overwrite=true").out


def test_with_overwrite_a_repeated_sweep_is_decided_again(cli):
    stored("sweep", with_input=True)
    settings = ("input.path=rollouts/chat.jsonl", "output.dir=sweep", "train_on_truncation=false,true")
    assert "finished before" not in cli("sweep", *settings, "output.overwrite=true").out
    assert [open_run(f"sweep/{job}").manifest["format_version"] for job in (0, 1)] == [2, 2]


def test_without_its_input_a_record_is_refused_in_plain_words(cli):
    assert "chat.jsonl is gone" in refusal(cli("export", stored("sweep/0"), "--to=batches"))


def test_a_tripped_run_keeps_its_trip_and_gives_no_batches(cli):
    run = open_run(stored("tripped"))
    (trip,) = run.manifest["trips"]
    assert (trip["run_id"], trip["rule"], trip["trajectory_id"]) == ("night", "max_failures", "c2")
    assert run.decisions["decision"].to_list() == ["withheld"] * 2 + ["error"] * 3
    with pytest.raises(FailureLimitExceeded, match="max_failures"):
        next(run.batches())


def test_a_parquet_run_gives_its_batches_and_any_record(cli):
    run = open_run(stored("parquet", with_input=True))
    assert [batch.records["token_ids"].to_list() for batch in run.batches()] == [[[5, 6, 7], [5, 6, 8]], [[5, 6, 10]]]
    assert run.sql("select token_ids from records where decision = 'timeout'").item().to_list() == [5, 6, 9]
