"""Groups, batches and errors in a live gate."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pipeline import Gate, Policy, Refused, Starved, open_run
from pipeline.live.gate.intake import Intake
from tests.gate.support import decided, gate_of, stream, tasks
from tests.support import record


def test_records_have_the_columns_of_admitted(run_of):
    records = [record(1, advantage="mine", ids=[1, 2]), record(0, advantage="yours", ids=[3])]
    (live,) = gate_of().submit([each | {"ids": np.array(each["ids"])} for each in records])
    assert live.records.equals(next(open_run(run_of(records)).batches()).records)


@pytest.mark.parametrize("policy", [{}, {"batch": {"shuffle_seed": 1}}, {"input": {"order_by": "at"}}])
def test_settings_that_a_stream_cannot_meet(policy):
    with pytest.raises(Refused, match="shuffle_seed|order_by" if policy else r"groups\.size"):
        Gate(Policy(**policy))


def test_staleness_is_checked_at_hand_over():
    gate = gate_of(1, 2, staleness={"max_lag": 1})
    gate.set_step(0)
    assert gate.submit([record(task="old", policy_step=0)]) == []
    gate.set_step(2)
    assert tasks(gate.submit([record(task=task, policy_step=2) for task in "ab"])) == [["a", "b"]]
    assert gate.metrics()["off_policy"] == 1


def test_late_repeated_pending_and_invalid_records_are_accounted_for():
    gate = gate_of()
    a, b, c = (record(reward, trajectory_id=name, step=0) for name, reward in zip("abc", (1, 0, 1), strict=True))
    assert gate.submit([a | {"status": "finalizing"}, b, b, "junk"]) == []
    (batch,) = gate.submit([a])
    assert batch.records["trajectory_id"].to_list() == ["b", "a"]
    assert gate.submit([a, c]) == gate.flush() == []
    metrics = gate.metrics()
    assert decided(gate) == {
        "invalid": 1,
        "duplicate": 3,
        "remainder": 1,
        "admitted": 2,
    }
    assert [metrics[name] for name in ("records", "late", "repeated", "held")] == [7, 1, 2, 0]


def test_a_task_sampled_twice_under_one_key_is_pointed_out():
    with pytest.warns(UserWarning, match="step or group_id"):
        assert len(gate_of().submit([record(step=1)] * 4)) == 1


def test_bad_input_is_refused_and_no_batch_is_lost():
    gate = gate_of()
    with pytest.raises(Refused, match="on_conflict"):
        gate.submit([record(1, trajectory_id="a"), record(0, trajectory_id="a"), record(1)])
    assert gate.submit([])[0].records["reward"].to_list() == [0, 1]
    with pytest.raises(Refused, match="OOM"):
        gate_of().submit([record(1, "OOM")] * 2)
    with pytest.raises(Refused, match="output_tokens"):
        gate_of(penalty={"length": {"weight": 1}}).submit([record(), record()])


def test_a_wait_is_bounded_in_time_and_in_records(clock):
    gate = gate_of(options={"max_wait_seconds": 30})
    assert gate.submit([record()]) == []
    clock.now += 29
    assert gate.submit([]) == []
    clock.now += 1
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
    records = [each | {"loss_mask": [0, 1, 1, 1]} for each in stream(random.Random(1), 60, 4)]
    with ThreadPoolExecutor(8) as pool:
        batches = [
            batch for some in pool.map(lambda each: gate.submit([each]), records) for batch in some
        ] + gate.flush()
    assert sorted(batch.batch_id for batch in batches) == list(range(20))
    expected = sorted(each["trajectory_id"] for each in records if each["termination_reason"] != "STALE")
    assert sorted(i for batch in batches for i in batch.records["trajectory_id"]) == expected


def test_an_id_is_the_same_text_whatever_its_neighbours_are():
    (batch,) = gate_of().submit([record(task=7), record(task="7")])
    assert [each["task_id"] for each in batch.to_dicts()] == [7, "7"]


def test_a_record_that_outwaits_a_group_closes_it_in_its_own_call():
    gate = gate_of(3, options={"max_wait_records": 2})
    returned = [tasks(gate.submit([record(task=task)])) for task in "xabc"]
    assert returned == [[], [], [], [["x"]]]
    assert gate.metrics()["timed_out_groups"] == 1


def test_a_task_with_no_step_trains_in_every_epoch_but_a_repeat_does_not():
    gate = gate_of()
    for epoch in "abc":
        repeat = [record(0, trajectory_id="a0")] if epoch == "c" else []
        (batch,) = gate.submit([*repeat, *(record(n, trajectory_id=f"{epoch}{n}") for n in (0, 1))])
        assert batch.records["trajectory_id"].to_list() == [f"{epoch}0", f"{epoch}1"]
    assert decided(gate) == {"duplicate": 1, "admitted": 6}


def test_a_straggler_of_a_short_group_is_not_taken_for_the_next_epoch():
    gate = gate_of()
    gate.submit([record(0.1)], close=True)
    (batch,) = gate.submit([record(0.2), record(0.3), record(0.4)])
    assert batch.records["reward"].to_list() == [0.3, 0.4]
    assert gate.metrics()["late"] == 1


def test_records_that_name_no_task_are_refused_at_once_and_cost_no_batch():
    gate = gate_of(batch=2)
    gate.submit([record(), record()])
    with pytest.raises(Refused, match=r"records:3 .* task_id"):
        gate.submit([record(task=None)])
    assert gate.submit([record(None, "ERROR", None)]) == []
    assert tasks(gate.submit([record(task="b")] * 2)) == [["q", "q", "b", "b"]]
    assert decided(gate) == {"invalid": 1, "error": 1, "admitted": 4}
    assert len(gate_of(1).submit([record(task=None)] * 2)) == 2


def test_retries_keep_places_open_up_to_their_number():
    gate = gate_of(3, options={"retries": 2})
    assert gate.submit([record(None, "ERROR", step=7), record(task="other", step=7)]) == []
    assert gate.wanted() == [{"step": 7, "task_id": "q", "missing": 1}]
    assert gate.submit([record(1, "STALE", step=7), record(0, step=7)]) == []
    assert gate.wanted()[0]["missing"] == 2
    assert gate.submit([record(None, step=7)]) == []
    assert gate.wanted()[0]["missing"] == 1
    (batch,) = gate.submit([record(1, step=7)])
    assert batch.records["reward"].to_list() == [0, 1]
    assert gate.wanted() == []


def test_a_retry_may_keep_the_id_of_the_attempt_that_failed():
    gate = gate_of(options={"retries": 1})
    crash = record(None, "ERROR", trajectory_id="a")
    assert gate.submit([crash, crash, record(0, trajectory_id="b")]) == []
    (batch,) = gate.submit([record(1, trajectory_id="a")])
    assert batch.records["trajectory_id"].to_list() == ["b", "a"]
    assert gate.metrics()["failures"] == 1


def test_an_included_crash_is_not_retried():
    gate = gate_of(options={"retries": 1}, train_on_error=True)
    assert len(gate.submit([record(None, "ERROR"), record()])) == 1


def test_a_gate_starves_on_the_very_group_and_goes_on():
    gate = gate_of(batch=64, options={"max_rejected_groups": 3}, train_on_zero_advantage=False)
    for task, rewards in enumerate([(1, 1), (1, 1), (0, 1), (1, 1), (1, 1)]):
        assert gate.submit([record(reward, task=task) for reward in rewards]) == []
    with pytest.raises(Starved, match=r"3 groups.*zero_advantage"):
        gate.submit([record(task="last")] * 2)
    gate.submit([record(task="more")] * 2)
    assert tasks(gate.flush()) == [[2, 2]]


@pytest.mark.parametrize(("batch", "groups"), [(1, 1000), (150, 1500)])
def test_starving_takes_a_thousand_groups_or_ten_batches(batch, groups):
    flat = [record(task=number) for number in range(groups)]
    gate = gate_of(1, batch, train_on_zero_advantage=False)
    gate.submit(flat[1:], close=True)
    with pytest.raises(Starved):
        gate.submit(flat[:1])
    assert gate_of(1, batch, {"max_rejected_groups": None}, train_on_zero_advantage=False).submit(flat) == []


def test_a_closed_step_gives_all_its_decisions_in_one_frame():
    frames = []
    gate = gate_of(batch=64, options={"on_decision": frames.append})
    (batch,) = gate.submit([record(task="a"), "junk", record(None, "ERROR", "b"), record(0, task="a")], close=True)
    (frame,) = frames
    assert frame["decision"].to_list() == ["admitted", "invalid", "error", "admitted"]
    assert frame["advantage"].drop_nulls().to_list() == batch.records["advantage"].to_list()


def test_a_callback_may_call_the_gate_and_its_error_loses_no_batch():
    def fail_once(frame):
        if gate.metrics()["batches"] == 1:
            raise OSError("log full")

    gate = gate_of(1, options={"on_decision": fail_once})
    with pytest.raises(OSError, match="log full"):
        gate.submit([record(task="a")])
    assert tasks(gate.submit([record(task="b")])) == [["a"], ["b"]]


def test_polling_settles_rejected_groups_and_discarded_ones_are_not_admitted():
    gate = gate_of(batch=3, train_on_zero_advantage=False)
    gate.submit([record(1, task="flat"), record(1, task="flat"), record(0), record(1)])
    assert gate.submit([]) == []
    assert decided(gate) == {"zero_advantage": 2}
    gate.discard()
    assert decided(gate) == {"zero_advantage": 2, "remainder": 2}
    assert gate.flush() == []


def test_early_in_a_stream_a_few_bad_records_are_not_yet_a_rate():
    gate = gate_of(1, 500)
    gate.submit([*(record(task=number) for number in range(30)), *["junk"] * 10])
    with pytest.raises(Refused, match="11 of 41"):
        gate.submit(["junk"])


def test_a_first_group_that_only_crashed_need_not_have_every_field():
    gate = gate_of(penalty={"length": {"weight": 1}}, reward={"weights": {"tests": 1}})
    assert gate.submit([{"task_id": "q", "termination_reason": "ERROR"}] * 2) == []
    assert decided(gate) == {"error": 2}


@pytest.mark.parametrize("options", [{"retries": -1}, {"max_rejected_groups": 0}, {"on_decision": []}])
def test_an_option_that_makes_no_sense_is_named(options):
    with pytest.raises(Refused, match=next(iter(options))):
        gate_of(options=options)


def test_short_groups_are_flushed_in_the_order_of_their_last_records():
    gate = gate_of(3)
    gate.submit([record(task=task) for task in "aba"])
    assert tasks(gate.flush()) == [["b"], ["a", "a"]]


def test_empty_text_is_no_id_even_if_no_record_has_another():
    gate = gate_of()
    with pytest.raises(Refused, match="task_id"):
        gate.submit([record(task="")] * 2)


@pytest.mark.parametrize("batch", [{"size": 10}, {"size": 64, "max_tokens": 400}])
def test_records_are_read_about_once_a_batch(batch, monkeypatch):
    reads = []
    read = Intake.read
    monkeypatch.setattr(Intake, "read", lambda *arguments: reads.append(1) or read(*arguments))
    gate = Gate(Policy(groups={"size": 4}, batch=batch))
    interleaved = [record(task=number % 40, output_tokens=10) for number in range(160)]
    assert [row for row, each in enumerate(interleaved, 1) for _ in gate.submit([each])] == [130, 140, 150, 160]
    assert len(reads) == 5
