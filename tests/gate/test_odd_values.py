"""A gate owns what it takes, hands it over as it came, and lets no record cost another."""

import threading
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from pydantic import BaseModel

from pipeline import Gate, Refused
from tests.gate.support import gate_of
from tests.support import record

Point = namedtuple("Point", "x y")
Colour = Enum("Colour", "RED")


@dataclass(frozen=True, slots=True)
class Step:
    tools: list


class Usage(BaseModel):
    tokens: int


class Unprintable:
    def __str__(self):
        raise RuntimeError("half \ud83d")


def fragile(record):
    return 1 / record["level"]


VALUES = [
    {np.int64(7): -0.1, (1, 2): None, "@": ["set", []]},
    (1, [2.0, {3}]),
    10**30,
    float("inf"),
    "half \ud83d",
    b"\x00\xff",
    datetime(2030, 1, 2, 3, 4, tzinfo=UTC),
    date(2030, 1, 2),
    timedelta(days=1, microseconds=1),
    Decimal("0.10"),
    UUID(int=7),
    Path("a/b"),
    np.float32(0.1),
    np.arange(4, dtype=np.uint8).reshape(2, 2),
    np.array([[1], "a"], dtype=object),
    Point(1, 2),
    Colour.RED,
    Step(["search"]),
    Usage(tokens=3),
]


def handed_over(value, *, saved):
    gate = gate_of()
    gate.submit([record(odd=value)])
    if saved:
        gate.save("state")
        gate = Gate.restore("state")
    (batch,) = gate.submit([record(0)])
    assert batch.records.height == 2
    return batch.to_dicts()[0]["odd"]


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_is_handed_over_as_it_came(cli, value, saved):
    back = handed_over(value, saved=saved)
    assert (type(back), repr(back)) == (type(value), repr(value))


def test_an_image_survives_a_restore(cli):
    image = Image.new("RGB", (2, 3), "teal")
    assert handed_over(image, saved=True) == image


def test_a_handle_is_not_copied_and_a_save_says_that_it_is_lost(cli):
    lock = threading.Lock()
    assert handed_over(lock, saved=False) is lock
    with pytest.warns(UserWarning, match=r"lock that can't be saved.* as text"):
        assert "lock" in handed_over(lock, saved=True)


def test_a_value_that_holds_itself_costs_no_batch_and_no_save(cli):
    loop = []
    loop.append(loop)
    with pytest.warns(UserWarning, match="list that can't be saved"):
        assert "list" in handed_over(loop, saved=True)


def test_a_saved_class_is_never_imported_or_called(cli):
    gate = gate_of()
    gate.submit([record(odd=Step([]))])
    gate.save("state")
    saved = Path("state").read_text()
    Path("state").write_text(saved.replace(Step.__module__, "colorsys_of_a_stranger"))
    with pytest.raises(Refused, match="import it before"):
        Gate.restore("state")
    Path("state").write_text(saved.replace(Step.__module__, "subprocess").replace("Step", "Popen"))
    with pytest.raises(Refused, match="not a class of plain data"):
        Gate.restore("state")


def test_the_caller_may_reuse_all_that_it_submitted():
    gate = gate_of(3)
    gate.submit([record(0)])
    given = record(ids=[1], messages=[{"content": "a"}], array=np.zeros(1), step_taken=Step([]))
    gate.submit([given])
    given["reward"] = 0
    given["ids"].append(2)
    given["messages"][0]["content"] = "b"
    given["array"] += 1
    given["step_taken"].tools.append("late")
    kept = gate.flush()[0].to_dicts()[1]
    assert [kept[name] for name in ("training_reward", "ids", "messages")] == [1, [1], [{"content": "a"}]]
    assert (kept["array"][0], kept["step_taken"]) == (0, Step([]))


@pytest.mark.parametrize("table", [pl.DataFrame, lambda columns: pd.DataFrame(columns, copy=False)])
def test_the_caller_may_reuse_the_arrays_behind_a_table(table):
    gate = gate_of(3)
    rewards = np.array([1.0, 0.5])
    gate.submit(table({"task_id": ["q"] * 2, "termination_reason": ["ENV_DONE"] * 2, "reward": rewards}))
    rewards[:] = 0
    assert gate.flush()[0].records.select("reward", "training_reward").rows() == [(1, 1), (0.5, 0.5)]


@pytest.mark.parametrize(
    ("policy", "sound", "odd", "detail"),
    [
        ({"where": "level > 1"}, 3, "N/A", "where can't be applied to its level, which is 'N/A'"),
        ({"where": "level > 1"}, 3, [2], "where can't be applied to its level"),
        ({"where": "level > 1 and task_id != '7' and reward_components.x is null"}, 3, "N/A", "its level"),
        ({"rules": {"hard": "level"}}, True, 7, "rules.hard"),
        ({"where": "cast(level as int) > 1"}, "3", "high", "where can't be applied"),
        ({"reward": {"formula": "reward * level"}}, 1, "N/A", "reward.formula"),
        ({"input": {"keep": ["level"], "ending_when": {"error": "level < 0"}}}, 3, "N/A", "input.ending_when.error"),
        ({"penalty": {"terms": {"depth": "level"}}}, 0.5, -1, "penalty.terms.depth is -1"),
        ({"measures": [f"{__name__}:fragile"]}, 1, 0, "ZeroDivisionError"),
        ({}, 1, Unprintable(), "reading it raised RuntimeError"),
    ],
)
@pytest.mark.parametrize("position", [0, 3])
def test_a_record_that_cannot_be_judged_is_invalid_and_the_others_train(policy, sound, odd, detail, position):
    frames = []
    gate = gate_of(2, 2, {"on_decision": frames.append}, **{"input": {"keep": ["level"]}} | policy)
    records = [record(n % 2, task=n // 2, level=odd if n == position else sound) for n in range(10)]
    batches = [batch for each in records for batch in gate.submit([each])]
    assert gate.metrics()["open_groups"] == isinstance(odd, Unprintable)
    batches += gate.flush()
    invalid = pl.concat(frames, how="vertical_relaxed").filter(decision="invalid")
    assert sum(map(len, batches)) == 9
    assert invalid["row"].to_list() == [position + 1]
    assert detail in invalid["detail"][0]


def test_a_whole_group_that_cannot_be_judged_leaves_no_gap():
    gate = gate_of(1, 2, where="level > 1", input={"keep": ["level"]})
    batches = gate.submit([record(task=task, level=level) for task, level in zip("abc", (2, "x", 2), strict=True)])
    assert batches[0].records.select("task_id", "group_index").rows() == [("a", 0), ("c", 1)]


def test_an_expression_that_fits_no_record_is_refused_before_any_is_taken():
    with pytest.raises(Refused, match="Ids are text"):
        gate_of(where="task_id = 7")


def test_a_formula_may_name_a_component_that_only_later_records_have():
    gate = gate_of(1, reward={"formula": "coalesce(reward_components.tests, reward)"})
    assert gate.submit([record(0.5)])[0].records["training_reward"].to_list() == [0.5]


def test_a_record_whose_measure_raises_can_be_retried():
    gate = gate_of(options={"retries": 1}, measures=[f"{__name__}:fragile"])
    assert gate.submit([record(level=0, trajectory_id="a"), record(level=1)]) == []
    assert gate.wanted() == [{"task_id": "q", "missing": 1}]
    assert len(gate.submit([record(level=1, trajectory_id="a")])[0]) == 2
