"""Values, ids and duplicates."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pipeline import Policy, Refused, admit
from tests.support import record

GRADES = [(0, 0.0), (True, 1.0), (False, 0.0), (" 0.5 ", 0.5), ("1e-1", 0.1), ("TRUE", 1.0), (np.float32(0.25), 0.25)]
GRADES += [(value, None) for value in (None, "", "NA", "NaN", "-inf", "Infinity", float("nan"), float("inf"))]


def test_grades_alone_and_mixed():
    assert admit([record(given) for given, _ in GRADES])["reward"].to_list() == [read for _, read in GRADES]
    for given, read in GRADES:
        assert admit([record(given)]).select("reward", "decision").row(0) == (
            read,
            "ungraded" if read is None else "admitted",
        )


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("reward", "good"),
        ("reward", [1]),
        ("reward", {"a": 1}),
        ("step", "first"),
        ("step", 1.5),
        ("output_tokens", -1),
    ],
)
def test_a_value_of_the_wrong_kind_costs_its_record(field, value):
    table = admit([record(step=1, output_tokens=2), record() | {field: value}])
    assert table["decision"].to_list() == ["admitted", "invalid"]
    assert table["detail"][1].startswith(f"{field} is not")
    assert admit([record() | {field: value}])["decision"].to_list() == ["invalid"]


def test_ids_are_text():
    long = 10**29 + 1
    table = admit([record(task=task) for task in (7, "7", 7.0, "007", long, long + 1, 0.5)])
    assert table["task_id"].to_list() == ["7", "7", "7", "007", str(long), str(long + 1), "0.5"]
    assert table["group_index"].to_list() == [0, 0, 0, 1, 2, 3, 4]


def test_an_objects_key_order_does_not_split_its_group():
    records = [record(prompt={"a": 1, "b": 2}), record(prompt={"b": 2, "a": 1})]
    assert admit(records, {"groups": {"by": ["prompt"]}})["group_index"].to_list() == [0, 0]


def test_key_parts_do_not_run_together():
    assert admit([record(task="a", environment="bc"), record(task="ab", environment="c")])["group_index"].to_list() == [
        0,
        1,
    ]


def test_every_kind_of_table_gives_the_same_decisions():
    records = [
        record(1.0, task=1, meta={"level": 2}),
        record(None, task=None, meta={"level": 3}),
        record(0.0, task=1, meta=None),
    ]
    policy = Policy(input={"keep": ["meta.level"]})
    expected = admit(records, policy)
    assert expected["meta.level"].to_list() == [2, 3, None]
    for table in (pl.DataFrame(records), pl.DataFrame(records).to_arrow(), pd.DataFrame(records)):
        assert admit(table, policy).equals(expected)


def test_no_records_give_an_empty_table_with_every_column():
    assert admit([]).schema == admit([record()]).schema


def test_the_invalid_rate_is_a_strict_bound():
    assert admit([record()] * 198 + [record("bad")] * 2).height == 200
    with pytest.raises(Refused, match=r"2 of 199 .* records:198, reward is not a number: bad.*max_invalid_rate"):
        admit([record()] * 197 + [record("bad")] * 2)


@pytest.mark.parametrize(
    ("copies", "survivor"),
    [
        ([record(), record()], 1),
        ([record(), record(None, None, status="running")], 0),
        ([record(None, "SANDBOX_LOST"), record()], 0),
        ([record(None, "STALE", status="running"), record()], 1),
        ([record(None, "MAX_STEPS"), record(None, "STALE"), record()], 1),
        ([record(), record(None, "TIMEOUT")], 1),
    ],
)
def test_which_copy_survives(copies, survivor):
    table = admit([copy | {"trajectory_id": "a"} for copy in copies])
    assert (table["decision"] != "duplicate").arg_true().to_list() == [survivor]
    assert f"records:{survivor + 1}" in table["detail"].drop_nulls()[0]


def test_one_id_in_another_place_or_an_invalid_copy_is_no_duplicate():
    records = [
        record(trajectory_id="a", step=1),
        record(trajectory_id="a", step=2),
        record("?", trajectory_id="a", step=2),
    ]
    assert admit([*records, record(), record()])["decision"].to_list() == [
        "admitted",
        "admitted",
        "invalid",
        "admitted",
        "admitted",
    ]


@pytest.mark.parametrize("other", [record(0, output_tokens=5), record(1, output_tokens=6)])
def test_conflicting_copies(other):
    records = [each | {"trajectory_id": "a"} for each in (record(1, output_tokens=5), other)]
    with pytest.raises(Refused, match=r"records:1 and records:2 .*on_conflict=latest.*keep_all"):
        admit(records)
    assert admit(records, Policy(input={"on_conflict": "latest"}))["decision"].to_list() == ["duplicate", "admitted"]
    assert admit(records, Policy(input={"on_conflict": "keep_all"}))["decision"].to_list() == ["admitted", "admitted"]


@pytest.mark.parametrize(
    "times",
    [
        [10, 9, None, 9.5],
        ["10", "9", "NA", "9.5"],
        [10, 9, "", 9.5],
        ["2026-01-01T10:00:00Z", "2026-01-01T11:00:00+05:00", None, "2026-01-01T07:00:00Z"],
    ],
)
def test_order_by_replaces_arrival_order(times):
    assert admit([record(at=time) for time in times], Policy(input={"order_by": "at"}))["row"].to_list() == [2, 4, 1, 3]


def test_mapped_and_kept_fields():
    records = [
        {"out": {"why": "completed", "scores": [0.5, 0.25]}, "step": "warm-up", "decision": "x", "training_run_id": 3}
    ]
    columns = {"termination_reason": "out.why", "reward": "out.scores.1", "step": False}
    table = admit(records, Policy(input={"columns": columns, "keep": ["decision"]}))
    assert table.select("reward", "step", "run_id", "input_decision", "decision").row(0) == (
        0.25,
        None,
        "3",
        "x",
        "admitted",
    )


@pytest.mark.parametrize(
    ("settings", "missing"),
    [
        ({"input": {"keep": ["level"]}}, "level"),
        ({"input": {"order_by": "at"}}, "at"),
        ({"input": {"columns": {"task_id": "problem"}}}, "problem"),
        ({"groups": {"by": ["model"]}}, "model"),
        ({"where": "model = 'a'"}, "model"),
        ({"staleness": {"max_lag": 1}}, "policy_step"),
        ({"penalty": {"length": {"weight": 1}}}, "output_tokens"),
        ({"batch": {"max_tokens": 9}}, "output_tokens"),
        ({"reward": {"weights": {"style": 1}}}, "style"),
    ],
)
def test_a_setting_without_its_field_is_refused(settings, missing):
    with pytest.raises(Refused, match=missing):
        admit([record()], Policy(**settings))


def test_a_field_exists_even_as_null():
    policy = Policy(penalty={"length": {"weight": 1}})
    assert admit([record(output_tokens=None)], policy)["shaped_reward"].to_list() == [1]
