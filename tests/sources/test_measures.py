"""Built-in measures and users' own, from every kind of input."""

import json
import os
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from pipeline import Gate, Policy, admit
from pipeline.sources import scan
from pipeline.sources.json.lines import decoder_for
from pipeline.sources.request import request_for
from tests.sources.writers import WRITERS, as_arrow
from tests.support import admitted, decisions, record, refusal, write_jsonl

BUILT_IN = ["turns", "tool_calls", "sequence_tokens", "repetition"]
CALL = {"id": "c", "type": "function", "function": {"name": "ls", "arguments": "{}"}}


def turn(role, content, calls=None):
    return {"role": role, "content": content, "tool_calls": calls}


RECORDS = [
    # The user's words don't count, and of the model's five 4-grams the last repeats the first.
    record(1, task="a", chat=[turn("user", "x x x x x x"), turn("assistant", "a b c d a b c d")]),
    # A turn can repeat an earlier one.
    record(
        0, task="b", chat=[turn("assistant", "a b c", [CALL]), turn("tool", "ok"), turn("assistant", "a b c", [CALL])]
    ),
    record(1, task="c", token_ids=[7] * 3 + [1] * 5, loss_mask=[0] * 3 + [1] * 5),
    record(1, task="d", sequences=[{"prompt_ids": [1, 2], "completion_ids": [3] * length} for length in (1, 3)]),
    record(0, task="e"),
]
MEASURED = [(1, 0, None, 0.2), (2, 2, None, 0.5), (None, None, 8, 0.5), (None, None, 5, 0.0), (None,) * 4]
POLICY = Policy(measures=BUILT_IN, input={"columns": {"messages": "chat"}})

FUNCTIONS = """
import os
import numpy

def size(record):
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
        calls.write(f"{os.getpid()}\\n")
    return numpy.int32(len(record.pop("text")))

def last_reply(record):
    return record["messages"].pop()["content"]

def length(record):
    return len(record["messages"])

def shouts(record):
    return record["text"].isupper()

def lang(record):
    return record["lang"]

def picky(record):
    if record["text"] == "b":
        raise KeyError("answer")
    return {"a": float("nan"), "c": [1]}.get(record["text"], 0.5)
"""


@pytest.fixture
def functions(cli):
    Path("mine.py").write_text(FUNCTIONS)


@pytest.mark.parametrize("kind", WRITERS)
def test_built_in_measures_of_files(cli, kind):
    WRITERS[kind](f"in.{kind}", RECORDS)
    measures = f"measures=[{','.join(BUILT_IN)}]"
    cli("run", f"input.path=in.{kind}", "output.dir=out", measures, "input.columns.messages=chat")
    assert decisions("out").select(BUILT_IN).rows() == MEASURED


@pytest.mark.parametrize("convert", [list, as_arrow, pd.DataFrame])
def test_built_in_measures_in_memory(convert):
    assert admit(convert(RECORDS), POLICY).select(BUILT_IN).rows() == MEASURED


def test_an_importers_records_are_measured(cli):
    row = {"prompt": [turn("user", "Q")], "completion": [turn("assistant", "A")], "reward": 1.0, "example_id": 0}
    write_jsonl("in/results.jsonl", [row | {"task": "default", "stop_condition": "max_turns_reached"}])
    cli("run", "input.path=in", "output.dir=out", "measures=[turns]")
    assert decisions("out")["turns"].to_list() == [1]


def test_without_measures_no_conversation_is_parsed():
    line = json.dumps(record(messages=[turn("user", "Q")])).encode()
    assert "messages" not in decoder_for(request_for([Policy(measures=["sequence_tokens"])])).decode(line)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_users_function_sees_the_whole_record_and_changes_nothing(cli, functions, kind):
    Path("in/lang=en").mkdir(parents=True)
    WRITERS[kind](f"in/lang=en/a.{kind}", [record(text="hi"), record(text="HEY")])
    cli("run", "input.path=in", "output.dir=out", "measures=[mine.py:size,mine.py:shouts,mine.py:lang]")
    assert decisions("out").select("size", "shouts", "lang").rows() == [(2, False, "en"), (3, True, "en")]
    assert [each["text"] for each in admitted("out")] == ["hi", "HEY"]


@pytest.mark.parametrize("convert", [list, pl.DataFrame])
def test_a_function_that_fails_costs_only_that_record(functions, convert):
    policy = Policy(measures=["mine.py:picky"], input={"max_invalid_rate": 1})
    decided = admit(convert([record(text=text) for text in "abcd"]), policy)
    assert decided["decision"].to_list() == ["admitted", "invalid", "invalid", "admitted"]
    assert decided["picky"].to_list() == [None, None, None, 0.5]
    assert decided["detail"][1] == "the measure picky failed with KeyError: 'answer'"
    assert "returned a list" in decided["detail"][2]


def test_what_a_function_changes_reaches_neither_another_nor_the_trainer(cli, functions):
    records = [record(messages=[turn("user", "Q"), turn("assistant", "A")])]
    write_jsonl("in.jsonl", records)
    cli("run", "input.path=in.jsonl", "output.dir=out", "measures=[mine.py:last_reply,mine.py:length]")
    assert decisions("out").select("last_reply", "length").rows() == [("A", 2)]

    policy = Policy(measures=["mine.py:last_reply"], groups={"size": 1}, batch={"size": 1})
    admit(records, policy)
    (batch,) = Gate(policy).submit(records)
    assert len(records[0]["messages"]) == len(batch.to_dicts()[0]["messages"]) == 2


def test_a_gate_applies_a_rule_on_a_measure(functions):
    gate = Gate(Policy(measures=["mine.py:size"], rules={"short": "size < 3"}, groups={"size": 3}))
    batches = [batch for text in ("a", "long", "b") for batch in gate.submit([record(text=text)])] + gate.flush()
    assert [each["text"] for each in batches[0].to_dicts()] == ["a", "b"]


def test_a_sweep_works_a_measure_out_once_and_a_failure_costs_only_its_own_job(cli, functions):
    write_jsonl("in.jsonl", [record(text=text) for text in "abd"])
    lists = "measures=[mine.py:size],[mine.py:size,mine.py:picky],[]"
    assert cli("sweep", "input.path=in.jsonl", "output.dir=out", lists).code == 0
    assert [decisions(f"out/{job}")["decision"][1] for job in range(3)] == ["admitted", "invalid", "admitted"]
    assert "size" not in decisions("out/2")
    assert len(Path("calls").read_text().split()) == 3


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_measures_run_in_the_workers(cli, functions, monkeypatch, kind):
    monkeypatch.setattr(scan, "_WORTH_PROCESSES", 0)
    monkeypatch.setattr(scan, "_OPENING", scan.BLOCK)
    for name in "ab":
        WRITERS[kind](f"{name}.{kind}", [record(text=name * 2)])
    cli("run", f"input.path=*.{kind}", "output.dir=out", "measures=[mine.py:size]", "workers=2")
    assert decisions("out")["size"].to_list() == [2, 2]
    assert str(os.getpid()) not in Path("calls").read_text().split()


def test_a_function_that_does_not_exist_is_refused(cli, functions):
    write_jsonl("in.jsonl", [record()])
    assert "Did you mean size?" in refusal(cli("run", "input.path=in.jsonl", "output.dir=out", "measures=mine.py:sise"))


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(("later", "code"), [([], 2), (None, 2), ([turn("assistant", "B")], 0)])
def test_a_bare_grade_is_told_from_a_rollout(cli, kind, later, code):
    copies = [
        record(0, trajectory_id="a", messages=[turn("assistant", "A")]),
        record(1, trajectory_id="a", messages=later),
    ]
    WRITERS[kind](f"in.{kind}", copies)
    assert cli("run", f"input.path=in.{kind}", "output.dir=out", "input.on_conflict=latest").code == code
