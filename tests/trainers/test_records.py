"""`batch.records` and `batch.to_dicts()` are exact."""

import json
import pickle
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
import pytest

from pipeline import Gate, Policy, open_run
from pipeline.vocabulary import ADDED_COLUMNS
from tests.support import record
from tests.trainers.support import calling, chat


def test_no_object_gains_a_key_and_no_number_changes_type(batch_of):
    records = [
        record(1.0, messages=[*chat("u"), calling({"a": 1, "b": 2})], n=1, nested={"a": 1}, big=2**70, odd=[1]),
        record(0.5, messages=[*chat("u"), calling({"b": 0.5, "c": None})], n=0.7, nested={"a": 0.5}, big=1, odd="x"),
    ]
    batch = batch_of(records)
    assert [list(each)[-5:] for each in batch.to_dicts()] == [list(ADDED_COLUMNS)] * 2
    assert json.dumps([dict(list(each.items())[:-5]) for each in batch.to_dicts()]) == json.dumps(records)
    for name in ("messages", "n", "nested", "big", "odd"):
        assert repr([json.loads(text) for text in batch.records[name]]) == repr([each[name] for each in records])
    assert batch.records["reward"].to_list() == [1, 0.5]


def test_every_share_has_the_whole_batchs_columns(batch_of):
    batch = batch_of([record(1, n=1, token_ids=[1], only_here=True), record(0, n="x", token_ids=[2])])
    shares = [batch.share(rank, 3).records for rank in range(3)]
    assert [share.schema for share in shares] == [batch.records.schema] * 3
    assert pl.concat(shares).equals(batch.records)


@pytest.mark.parametrize("output", ["output.format=jsonl", "output.format=parquet", "output.payload=false"])
def test_a_field_has_one_type_in_every_batch(run_of, output):
    early = [record(task=n, info={"a": 1}, steady={"a": 1}, logprobs=[0]) for n in range(3)]
    late = record(task=3, info={"b": 1}, steady={"a": 2}, logprobs=[-0.5], new=1)
    run = open_run(run_of([*early, late], "batch.size=1", output))
    frames = [batch.records for batch in run.batches()] + [next(run.batches(start=3)).records]
    assert all(frame.schema == frames[0].schema for frame in frames)
    assert frames[0].select("info", "steady", "logprobs", "new").row(0) == ('{"a":1}', {"a": 1}, [0.0], None)


def test_keys_that_vary_by_task_make_one_text_column_and_no_wide_struct(run_of):
    run = open_run(run_of([record(task=n, tests={f"test_{n}_{k}": True for k in range(20)}) for n in range(500)]))
    assert {batch.records.schema["tests"] for batch in run.batches()} == {pl.String}


@pytest.mark.parametrize("last", [-0.7, 1e-7, 1e30, float("-inf"), None])
def test_token_lists_are_read_exactly(run_of, last):
    records = [record(task=0, token_ids=[1, 2], logprobs=[0, -1])] * 99
    records += [record(task=0, token_ids=[2**40], logprobs=[last]), record(task=1)]
    [batch] = open_run(run_of(records)).batches()
    assert batch.records.select("token_ids", "logprobs").rows()[-3:] == [
        ([1, 2], [0, -1]),
        ([2**40], [last]),
        (None, None),
    ]


@dataclass
class Picture:
    pixels: bytes


def test_python_values_are_handed_over_as_they_came():
    values = {"pictures": [Picture(b"x")], "array": np.arange(2), "day": date(2026, 1, 2), "top": {np.int64(7): -0.1}}
    [batch] = Gate(Policy(groups={"size": 2}, batch={"size": 1})).submit([record(1, advantage=7, **values), record(0)])
    first = batch.to_dicts()[0]
    assert {name: first[name] for name in ("pictures", "day", "top")} == {
        name: values[name] for name in ("pictures", "day", "top")
    }
    assert isinstance(first["array"], np.ndarray)
    assert first["input_advantage"] == 7
    row = batch.share(0, 2).records.row(0, named=True)
    assert (row["pictures"], row["array"], row["day"]) == ([Picture(b"x")], [0, 1], "2026-01-02")
    assert pickle.loads(pickle.dumps(batch)).records["pictures"][0] == [Picture(b"x")]
