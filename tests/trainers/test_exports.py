import json
import os
from pathlib import Path

import polars as pl
import pytest

from tests.support import SAMPLE, admitted, read_jsonl, record, refusal, write_jsonl
from tests.trainers.support import TOOLS, calling, chat

TASK = {"task_id": "q"}


def exported(cli, layout, *options):
    result = cli("export", "out", "--to", layout, *options)
    assert result.code == 0, result
    return read_jsonl(f"{layout}.jsonl"), result.out


@pytest.mark.parametrize("output", ["output.format=jsonl", "output.format=parquet", "output.payload=false"])
def test_each_layout(cli, run_of, output):
    records = [
        record(1, messages=chat("s u a t a1")),
        record(0.5, messages=chat("s u a2")),
        record(1, "TIMEOUT", messages=chat("s u a t a3")),
        record(1, messages=None),
    ]
    run_of(records, "train_on_timeout=true", output)
    rows, said = exported(cli, "sft")
    assert rows == [{"messages": chat("s u a t a1")} | TASK]
    assert "2 skipped: not a passing" in said
    assert "1 skipped: no messages" in said
    assert exported(cli, "dpo")[0] == [{"prompt": chat("s u a t"), "chosen": chat("a1"), "rejected": chat("a3")} | TASK]
    rows = exported(cli, "kto")[0]
    assert rows[0] == {"prompt": chat("s u"), "completion": chat("a t a1"), "label": True} | TASK
    assert [row["label"] for row in rows] == [True, False, False]


@pytest.mark.parametrize(
    ("better", "worse", "cause"),
    [
        (record(1, messages=chat("u1 a")), record(0, messages=chat("u2 a")), "no shared prompt"),
        (record(1, messages=chat("u a")), record(0, messages=chat("u a")), "same messages"),
        (record(1, messages=chat("u a1"), tools=TOOLS), record(0, messages=chat("u a2")), "no shared prompt"),
        (record(0.7, messages=chat("u a1")), record(0.699999988, messages=chat("u a2")), "no better or worse"),
        (record(None, "TIMEOUT", messages=chat("u a1")), record(-1, messages=chat("u a2")), "no better or worse"),
    ],
)
def test_pairs_that_cannot_be_used_are_counted(cli, run_of, better, worse, cause):
    result = cli("export", run_of([better, worse], "train_on_timeout=true"), "--to", "dpo")
    assert (result.code, cause in result.err, Path("dpo.jsonl").exists()) == (4, True, False)


def test_mapped_messages_and_half_an_emoji(cli, run_of):
    run_of([record(log={"turns": chat("u a\ud83d a\\ud83d")})], "input.columns.messages=log.turns")
    assert exported(cli, "sft")[0] == [{"messages": chat("u a\ufffd a\\ud83d")} | TASK]
    assert "input.columns.messages" in refusal(cli("export", run_of([record()], name="b"), "--to", "sft"))


def test_batches_for_a_sweeps_winner(cli):
    sweep = ("sweep", f"input.path={SAMPLE}", "output.dir=s", "recipe=dapo,rloo")
    cli(*sweep)
    cli("run", sweep[1], "output.dir=single", "recipe=rloo")
    assert (
        cli("export", "s/1", "--to", "batches", "--out", "copy").code
        == cli("export", "s/1", "--to", "batches").code
        == 0
    )
    assert admitted("s/1") == admitted("copy") == admitted("single")
    assert "2 had finished before" in cli(*sweep).out


def test_batches_are_refused_for_changed_input_or_a_tripped_run(cli, run_of):
    run_of([record(1)], "output.payload=false")
    write_jsonl("out.jsonl", [record(0)])
    assert "out.jsonl has changed" in refusal(cli("export", "out", "--to", "batches"))
    assert sorted(os.listdir("out")) == ["decisions", "manifest.json"]
    run_of([record(), record(None)], "failure_limit.max_failures=0", name="b")
    assert [cli("export", "b", "--to", layout).code for layout in ("batches", "sft")] == [3, 3]


def test_messages_saved_as_python_text_are_named_as_the_cause(cli, run_of):
    run_of([record(messages=str([{"role": "assistant", "content": "4"}]))])
    assert "not JSON" in cli("export", "out", "--to=sft").err


def test_a_row_has_tools_reasoning_and_arguments_as_objects_but_no_logging_fields(cli, run_of):
    logged = calling('{"a": 1, "b": 0.5}') | {"reasoning": "Add.", "cost": 0.01, "timestamp": "noon"}
    run_of([record(tools=TOOLS, messages=[*chat("u"), logged, *chat("t a")])])
    [row] = exported(cli, "sft")[0]
    assert row["messages"][1] == calling({"a": 1, "b": 0.5}) | {"reasoning_content": "Add."}
    assert json.loads(row["tools"]) == TOOLS


def test_arguments_in_a_tables_structs_gain_no_keys(cli):
    calls = [calling({"terms": [1, 2]}), calling({"path": "x"})]
    pl.DataFrame([record(messages=[*chat("u"), call]) for call in calls]).write_parquet("in.parquet")
    cli("run", "input.path=in.parquet", "output.dir=out")
    assert [row["messages"][1] for row in exported(cli, "sft")[0]] == calls


def test_an_attempt_passes_by_its_training_reward(cli, run_of):
    judged = [record(1 - n, reward_components={"judge": n}, messages=chat(f"u a{n}")) for n in (0, 1)]
    run_of([*judged, record(1, "TIMEOUT", messages=chat("u a2"))], "+reward.weights={judge:1}", "train_on_timeout=true")
    assert [row["label"] for row in exported(cli, "kto")[0]] == [False, True, False]
    assert [row["label"] for row in exported(cli, "kto", "--min-reward=0")[0]] == [True, True, False]


def test_identical_conversations_are_written_once_whatever_their_call_ids(cli, run_of):
    conversations = [[*chat("u"), calling({"a": a}, call_id)] for a, call_id in [(1, "x"), (1, "y"), (2, "x")]]
    run_of([record(task=n, messages=messages) for n, messages in enumerate(conversations)])
    rows, said = exported(cli, "sft")
    assert [row["task_id"] for row in rows] == ["0", "2"]
    assert "1 skipped: the same conversation" in said


def test_a_task_is_capped_within_its_environment(cli, run_of):
    replies = ["a0", "a0", "a1", "a2"]
    run_of([record(environment=name, messages=chat(f"u{name} {reply}")) for name in "xy" for reply in replies])
    rows, said = exported(cli, "sft", "--max-per-task=2")
    assert [row["messages"] for row in rows] == [chat("ux a0"), chat("ux a1"), chat("uy a0"), chat("uy a1")]
    assert "2 skipped: over --max-per-task" in said
    assert "1 or more" in refusal(cli("export", "out", "--to=sft", "--max-per-task=0"))


def test_a_conversation_may_end_on_a_call_but_not_go_on_past_an_unanswered_one(cli, run_of):
    run_of([record(messages=[*chat("u"), calling({}), *rest]) for rest in ([], chat("a"))])
    rows, said = exported(cli, "sft")
    assert [len(row["messages"]) for row in rows] == [2]
    assert "1 skipped: a conversation that goes on past an unanswered tool call" in said


def test_in_a_large_file_a_row_of_a_new_shape_moves_up(cli, run_of, monkeypatch):
    monkeypatch.setattr("pipeline.trainers.exports.writer._BYTES_IN_ORDER", 1)
    plain = [record(task=n, messages=chat(f"u a{n}")) for n in range(3)]
    run_of([*plain, record(task=3, messages=[*chat("u"), calling({})], tools=TOOLS)])
    assert [row["task_id"] for row in exported(cli, "sft")[0]] == ["0", "3", "1", "2"]


def test_arguments_keep_their_order_inside_a_field_that_is_stored_as_text(cli, run_of):
    messages = [*chat("u"), calling({"b": 1, "a": 2})]
    run_of([record(log={"turns": messages})], "input.columns.messages=log.turns", "output.format=parquet")
    assert json.dumps(exported(cli, "sft")[0][0]["messages"]) == json.dumps(messages)
