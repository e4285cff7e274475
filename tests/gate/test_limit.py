"""The failure limit in a live gate."""

import pytest

from pipeline import FailureLimitExceeded, open_run
from tests.gate.support import gate_of, tasks
from tests.support import manifest, record


def test_the_limit_trips_on_its_record_and_stays_tripped(tmp_path):
    gate = gate_of(batch=500, options={"spool": tmp_path / "run"})
    for number in range(199):
        assert gate.submit([record(1, "ERROR" if number >= 150 else "ENV_DONE", number // 2)]) == []
    for call in (
        lambda: gate.submit([record(1, "ERROR", 99)]),
        lambda: gate.submit([record(task="new")] * 2),
        gate.flush,
    ):
        with pytest.raises(FailureLimitExceeded, match="records:200"):
            call()
    assert open_run(tmp_path / "run").manifest["decisions"] == {"error": 50, "withheld": 152}


def test_a_total_counts_failures_that_have_left_the_window():
    gate = gate_of(1, failure_limit={"max_failures": 1, "window": 3, "max_rate": 1})
    gate.submit([record(None, task="x")])
    gate.submit([record(task=number) for number in range(9)])
    with pytest.raises(FailureLimitExceeded, match="2 of the first 11"):
        gate.submit([record(None, task="y")])


def test_a_short_run_is_judged_at_flush():
    gate = gate_of(batch=64)
    gate.submit([record(None if number < 10 else 1, task=number // 2) for number in range(20)])
    with pytest.raises(FailureLimitExceeded, match="records:20"):
        gate.flush()


def test_drop_run_goes_on_with_the_sound_runs():
    gate = gate_of(1, failure_limit={"max_failures": 0, "on_trip": "drop_run"})
    assert tasks(
        gate.submit([record(None, run_id="a"), record(task="x", run_id="a"), record(task="y", run_id="b")])
    ) == [["y"]]


def test_closing_a_step_does_not_judge_a_short_run():
    gate = gate_of(batch=64)
    assert len(gate.submit([record(None if n < 10 else 1, task=n // 2) for n in range(20)], close=True)) == 1


def test_a_new_run_id_for_every_group_does_not_escape_the_limit(tmp_path):
    gate = gate_of(4, 64, {"spool": tmp_path / "run"})
    with pytest.raises(FailureLimitExceeded, match=r"short runs.*records:100,.*100 x ERROR: sandbox \* is gone"):
        for number in range(200):
            gate.submit([record(None, "ERROR", run_id=number // 4, error=f"sandbox sb-{number} is gone")])
    assert [cause["count"] for cause in manifest(tmp_path / "run")["failure_causes"]] == [100]


def test_runs_that_grew_long_do_not_hide_the_short_ones():
    gate = gate_of(1, 500)
    for count in (19, 1):
        gate.submit([record(task=number, run_id=run) for run in "abc" for number in range(count)], close=True)
    gate.submit([record(None, "ERROR", run_id=run) for run in range(20)])
    with pytest.raises(FailureLimitExceeded, match="20 of the last 20"):
        gate.flush()


def test_drop_run_withholds_a_dead_environment_and_stops_when_all_are():
    gate = gate_of(1, failure_limit={"window": 8, "max_rate": 1, "on_trip": "drop_run"})
    web, math = (record(environment=name) for name in ("web", "math"))
    gate.submit([web | {"reward": None}, math] * 8)
    assert [batch.records["environment"][0] for batch in gate.submit([web, math])] == ["math"]
    with pytest.raises(FailureLimitExceeded):
        gate.submit([math | {"reward": None}] * 8)


def test_drop_run_withholds_short_runs_until_one_is_long_enough_to_judge():
    gate = gate_of(1, failure_limit={"window": 4, "on_trip": "drop_run"})
    gate.submit([record(run_id="long")] * 4)
    assert gate.submit([record(None, run_id=run) for run in range(4)]) == []
    assert [len(gate.submit([record(run_id="new")])) for _ in range(4)] == [0, 0, 0, 1]
