"""Saving and restoring a gate, and its spool."""

from pathlib import Path

import pytest

from pipeline import FailureLimitExceeded, Gate, Policy, Refused, open_run
from pipeline.live.gate import spool
from tests.gate.support import gate_of, tasks
from tests.support import manifest, record, write_jsonl


def test_a_restored_spool_forgets_what_came_after_the_save(cli):
    gate = gate_of(1, options={"spool": "run"})
    gate.submit([record(task="a")])
    gate.save("state")
    gate.submit([record(task="lost")])
    gate.flush()
    gate = Gate.restore("state")
    gate.submit([record(task="b")])
    gate.flush()
    assert cli("sql", "run", "select task_id from admitted", "--format=csv").out.split() == ["task_id", "a", "b"]
    assert len(list(Path("run/decisions").iterdir())) == len(open_run("run").manifest["files"]["decisions"])
    assert cli("report", "run").code == cli("eval", "run").code == 0
    with pytest.raises(Refused, match="not empty"):
        gate_of(options={"spool": "run"})
    with pytest.raises(Refused, match="damaged"):
        Gate.restore(write_jsonl("other", [{}]))


def test_restoring_changes_nothing_and_only_one_gate_goes_on_with_a_spool(cli):
    gate = gate_of(1, options={"spool": "run"})
    for name in "ab":
        gate.submit([record(task=name)])
        gate.save(name)
    Gate.restore("a")
    Gate.restore("b").flush()
    assert open_run("run").manifest["records"] == 2
    with pytest.raises(Refused, match="Another gate"):
        gate.flush()


def test_a_restore_keeps_the_time_waited_but_adds_none(cli, clock):
    gate = gate_of(options={"max_wait_seconds": 60})
    gate.submit([record()])
    clock.now += 40
    gate.save("state")
    clock.now += 1000
    gate = Gate.restore("state")
    clock.now += 19
    assert gate.submit([]) == []
    clock.now += 1
    assert tasks(gate.submit([])) == [["q"]]


def test_a_spool_is_written_unasked_after_a_minute_or_enough_decisions(cli, clock, monkeypatch):
    monkeypatch.setattr(spool, "ROWS_A_FILE", 3)
    gate = gate_of(1, options={"spool": "run"})
    written = []
    for seconds in (0, 0, 0, 59, 2, 0):
        clock.now += seconds
        gate.submit([record()])
        written.append(manifest("run")["records"])
    assert written == [0, 0, 3, 3, 5, 5]


def test_a_spools_mean_weighs_each_record_alike(cli):
    gate = gate_of(1, options={"spool": "run"})
    gate.submit([record(1), record(0.5), record(0, "TIMEOUT"), record(0.5)])
    gate.flush()
    gate.submit([record(0)])
    gate.flush()
    assert manifest("run")["mean_training_reward"] == pytest.approx(0.5)


def test_a_spool_keeps_arrival_order_unless_too_many_decisions_wait(cli, monkeypatch):
    monkeypatch.setattr(spool, "MOST_WAITING", 3)
    gate = gate_of(options={"spool": "run"})
    gate.submit([record(task="straggler")])
    for task, written in (("a", 0), ("b", 4)):
        gate.submit([record(task=task)] * 2)
        gate.write_spool()
        assert open_run("run").decisions.height == manifest("run")["records"] == written


def test_untrained_batches_come_back_first_and_are_not_counted_again(cli):
    gate = gate_of()
    batches = gate.submit([record(n % 2, task=n // 2) for n in range(7)])
    gate.save("state", untrained=batches[1:])
    restored = Gate.restore("state")
    again = restored.submit([record(task=3)])
    assert [batch.batch_id for batch in again] == [1, 2, 3]
    assert [batch.to_dicts() for batch in again[:2]] == [batch.to_dicts() for batch in batches[1:]]
    assert restored.metrics()["admitted"] == 8
    assert len(gate.flush()) == 1


def test_a_tripped_gate_gives_back_its_untrained_batches_and_then_raises(cli):
    gate = gate_of(1, failure_limit={"max_failures": 0})
    batches = gate.submit([record()])
    with pytest.raises(FailureLimitExceeded):
        gate.submit([record(None)])
    gate.save("state", untrained=batches)
    restored = Gate.restore("state")
    assert len(restored.flush()) == 1
    with pytest.raises(FailureLimitExceeded):
        restored.submit([record()])


def test_a_restore_runs_no_code_that_only_the_file_names(cli):
    Path("mine.py").write_text("open('imported', 'w').close()\ndef size(record):\n    return len(record)\n")
    gate_of(1, measures=["turns"]).save("state")
    Path("state").write_text(Path("state").read_text().replace('"turns"', '"mine.py:size"'))
    with pytest.raises(Refused, match=r"code=\['mine.py:size'\]"):
        Gate.restore("state")
    assert not Path("imported").exists()
    assert len(Gate.restore("state", code=["mine.py:size"]).submit([record()])) == 1


def test_the_policy_may_change_at_a_restore_only_when_nothing_is_held(cli):
    gate = gate_of(staleness={"max_lag": 0})
    gate.set_step(5)
    gate.submit([record(policy_step=5)])
    gate.save("holding")
    gate.flush()
    gate.save("empty")
    changed = Policy(groups={"size": 1}, batch={"size": 1}, staleness={"max_lag": 1})
    with pytest.raises(Refused, match="still holds records"):
        Gate.restore("holding", policy=changed)
    assert len(Gate.restore("holding", policy=gate.policy).flush()) == 1
    (batch,) = Gate.restore("empty", policy=changed).submit([record(policy_step=4), record(policy_step=3)])
    assert batch.batch_id == 1


def test_a_newer_state_asks_for_an_upgrade(cli):
    with pytest.raises(Refused, match="Upgrade Admit"):
        Gate.restore(write_jsonl("state", [{"format_version": 99}]))


def test_a_state_stops_growing_when_every_step_is_a_new_run(cli, monkeypatch):
    monkeypatch.setattr("pipeline.live.gate.failure_tracker._REMEMBERED_SCOPES", 3)
    gate = gate_of(options={"remembered_groups": 3})
    sizes = []
    for step in range(10, 20):
        gate.submit([record(run_id=step, trajectory_id=n) for n in range(20)], close=True)
        gate.save("state")
        sizes.append(Path("state").stat().st_size)
    assert sizes[-1] < sizes[4] + 20


def test_a_restored_gate_may_start_a_new_spool_and_bear_more_rejections(cli):
    gate = gate_of(1, options={"spool": "old", "max_rejected_groups": 2})
    gate.submit([record(task="a")])
    gate.save("state")
    gate = Gate.restore("state", spool="new", max_rejected_groups=None)
    gate.submit([*[record(1, "STALE")] * 3, record(task="b")])
    gate.flush()
    assert [open_run(run).decisions["row"].to_list() for run in ("old", "new")] == [[1], [2, 3, 4, 5]]
    assert manifest("new")["batches"] == 1
    with pytest.raises(Refused, match="not the folder"):
        Gate.restore("state", spool="new")


@pytest.mark.parametrize("url", ["s3://bucket/state", "gs://bucket/state"])
def test_a_state_s_url_is_not_taken_for_a_local_folder(cli, url):
    for use in (gate_of(1).save, Gate.restore):
        with pytest.raises(Refused, match="is a URL"):
            use(url)
    assert not any(Path().iterdir())
