import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import FailureLimitExceeded, Gate, Policy, Refused, admit, open_run
from pipeline.vocabulary import ADDED_COLUMNS, DECISIONS
from tests.rules.strategies import POLICIES
from tests.support import record, write_jsonl


def gate_of(size=2, batch=1, options=None, **policy):
    return Gate(Policy(groups={"size": size}, batch={"size": batch}, **policy), **options or {})


def tasks(batches):
    return [batch.records["task_id"].to_list() for batch in batches]


def stream(rng, groups, size):
    records = []
    for number in sorted(range(groups * size), key=lambda number: number + rng.uniform(0, 4 * size)):
        reason = rng.choices(["ENV_DONE", "MAX_STEPS", "TIMEOUT", "ERROR", "STALE"], [12, 2, 1, 1, 1])[0]
        grade = rng.choice([0.0, 1.0, rng.random()])
        fields = {
            "output_tokens": rng.randint(0, 120),
            "reward_components": {"x": grade},
            "policy_step": rng.randint(0, 3),
        }
        records.append(record(grade, reason, f"t{number // size}", trajectory_id=str(number), step=3, **fields))
    return records


@settings(max_examples=25)
@given(POLICIES, st.sampled_from([list, pl.DataFrame, pd.DataFrame]), st.integers(0, 999))
def test_batches_equal_the_jobs_however_records_are_cut(policy, kind, seed):
    rng, config = random.Random(seed), policy.model_dump()
    config["batch"]["shuffle_seed"] = None
    policy = Policy(**config | {"groups": {"size": 4}, "staleness": {"max_lag": 2}})
    records, batches, at = stream(rng, 12, 4), [], 0
    with tempfile.TemporaryDirectory() as folder:
        gate = Gate(policy, spool=f"{folder}/run")
        while at < len(records):
            batches += gate.submit(kind(records[at : (at := at + rng.choice([1, 1, 3, 30]))]))
            if rng.random() < 0.1:
                gate.save(f"{folder}/state")
                gate = Gate.restore(f"{folder}/state")
        batches += gate.flush()
        spooled = open_run(f"{folder}/run").decisions
    table = admit(records, policy)
    expected = (
        table.drop_nulls("batch_id").sort("group_index", maintain_order=True).select("trajectory_id", *ADDED_COLUMNS)
    )
    assert [row for batch in batches for row in batch.records.select(expected.columns).rows()] == expected.rows()
    assert [batch.batch_id for batch in batches] == expected["batch_id"].unique(maintain_order=True).to_list()
    assert spooled.drop("group_key").equals(table.drop("group_key"))


def test_a_batch_comes_with_the_record_that_completes_it():
    records, policy = (
        stream(random.Random(0), 60, 4),
        Policy(groups={"size": 4}, batch={"size": 5}, train_on_zero_advantage=False),
    )
    gate = Gate(policy)
    arrived = [number for number, each in enumerate(records, 1) for _ in gate.submit([each])]
    table = admit(records, policy).with_columns(closes=pl.col("row").max().over("group_key"))
    assert arrived == table.filter(pl.col("group_index") % 5 == 4)["closes"].unique().sort().to_list()


def test_records_have_the_columns_of_admitted(run_of):
    records = [record(1, advantage="mine", ids=[1, 2]), record(0, advantage="yours", ids=[3])]
    (live,) = gate_of().submit([each | {"ids": np.array(each["ids"])} for each in records])
    assert live.records.equals(next(open_run(run_of(records)).batches()).records)


@pytest.mark.parametrize("policy", [{}, {"batch": {"shuffle_seed": 1}}, {"input": {"order_by": "at"}}])
def test_settings_that_a_stream_cannot_meet(policy):
    with pytest.raises(Refused, match="shuffle_seed|order_by" if policy else r"groups\.size"):
        Gate(Policy(**policy))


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


def test_staleness_is_checked_at_hand_over():
    gate = gate_of(1, 2, staleness={"max_lag": 1})
    gate.set_step(0)
    assert gate.submit([record(task="old", policy_step=0)]) == []
    gate.set_step(2)
    assert tasks(gate.submit([record(task=task, policy_step=2) for task in "ab"])) == [["a", "b"]]
    assert gate.metrics()["off_policy"] == 1


def test_late_repeated_pending_and_invalid_records_are_accounted_for():
    gate, (a, b, c) = (
        gate_of(),
        (record(reward, trajectory_id=name) for name, reward in zip("abc", (1, 0, 1), strict=True)),
    )
    assert gate.submit([a | {"status": "finalizing"}, b, b, "junk"]) == []
    (batch,) = gate.submit([a])
    assert batch.records["trajectory_id"].to_list() == ["b", "a"]
    assert gate.submit([a, c]) == gate.flush() == []
    metrics = gate.metrics()
    assert {name: metrics[name] for name in DECISIONS if metrics[name]} == {
        "invalid": 1,
        "duplicate": 3,
        "remainder": 1,
        "admitted": 2,
    }
    assert [metrics[name] for name in ("records", "late", "repeated", "held")] == [7, 1, 2, 0]


def test_a_task_sampled_twice_under_one_key_is_pointed_out():
    with pytest.warns(UserWarning, match="step or group_id"):
        assert len(gate_of().submit([record()] * 4)) == 1


def test_bad_input_is_refused_and_no_batch_is_lost():
    gate = gate_of()
    with pytest.raises(Refused, match="on_conflict"):
        gate.submit([record(1, trajectory_id="a"), record(0, trajectory_id="a"), record(1)])
    assert gate.submit([])[0].records["reward"].to_list() == [0, 1]
    with pytest.raises(Refused, match="OOM"):
        gate_of().submit([record(1, "OOM")] * 2)
    with pytest.raises(Refused, match="output_tokens"):
        gate_of(penalty={"length": {"weight": 1}}).submit([record(), record()])


def test_a_wait_is_bounded_in_time_and_in_records():
    gate = gate_of(options={"max_wait_seconds": 0.3})
    assert gate.submit([record()]) == []
    time.sleep(0.3)
    assert tasks(gate.submit([])) == [["q"]]
    gate = gate_of(options={"max_wait_records": 3})
    assert tasks(gate.submit([record(task=task) for task in "xaabb"])) == [["a", "a"], ["x"], ["b", "b"]]


def test_closed_groups_are_forgotten_in_the_end():
    gate = gate_of(1, options={"remembered_groups": 2})
    assert tasks(gate.submit([record(task=task, trajectory_id=task) for task in "abcca"])) == [
        ["a"],
        ["b"],
        ["c"],
        ["a"],
    ]


def test_threads_share_a_gate():
    gate = gate_of(4, 3, train_on_error=True, train_on_timeout=True, train_on_truncation=True)
    records = stream(random.Random(1), 60, 4)
    with ThreadPoolExecutor(8) as pool:
        batches = [
            batch for some in pool.map(lambda each: gate.submit([each]), records) for batch in some
        ] + gate.flush()
    assert sorted(batch.batch_id for batch in batches) == list(range(20))
    expected = sorted(each["trajectory_id"] for each in records if each["termination_reason"] != "STALE")
    assert sorted(i for batch in batches for i in batch.records["trajectory_id"]) == expected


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


def test_an_id_is_the_same_text_whatever_its_neighbours_are():
    assert tasks(gate_of().submit([record(task=7), record(task="7")])) == [["7", "7"]]
