import os
from pathlib import Path

import pytest

from tests.support import SAMPLE, admitted, read_jsonl, record, refusal, write_jsonl

ROLES = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}


def chat(turns):
    return [{"role": ROLES[turn[0]], "content": turn} for turn in turns.split()]


def exported(cli, layout):
    result = cli("export", "out", "--to", layout)
    assert result.code == 0, result
    return read_jsonl(f"{layout}.jsonl"), result.out


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_each_layout(cli, run_of, format):
    records = [
        record(1, messages=chat("s u a t a1")),
        record(0.5, messages=chat("s u a2")),
        record(1, "TIMEOUT", messages=chat("s u a t a3")),
        record(1, messages=None),
    ]
    run_of(records, "train_on_timeout=true", f"output.format={format}")
    rows, said = exported(cli, "sft")
    assert rows == [{"messages": chat("s u a t a1")}]
    assert "2 skipped: not a passing" in said
    assert "1 skipped: no messages" in said
    assert exported(cli, "dpo")[0] == [{"prompt": chat("s u a t"), "chosen": chat("a1"), "rejected": chat("a3")}]
    rows = exported(cli, "kto")[0]
    assert rows[0] == {"prompt": chat("s u"), "completion": chat("a t a1"), "label": True}
    assert [row["label"] for row in rows] == [True, False, False]


@pytest.mark.parametrize(
    ("better", "worse", "cause"),
    [
        (record(1, messages=chat("u1 a")), record(0, messages=chat("u2 a")), "no shared prompt"),
        (record(1, messages=chat("u a")), record(0, messages=chat("u a")), "same messages"),
        (record(0.7, messages=chat("u a1")), record(0.699999988, messages=chat("u a2")), "no better or worse"),
        (record(None, "TIMEOUT", messages=chat("u a1")), record(-1, messages=chat("u a2")), "no better or worse"),
    ],
)
def test_pairs_that_cannot_be_used_are_counted(cli, run_of, better, worse, cause):
    result = cli("export", run_of([better, worse], "train_on_timeout=true"), "--to", "dpo")
    assert (result.code, cause in result.err, Path("dpo.jsonl").exists()) == (4, True, False)


def test_mapped_messages_and_half_an_emoji(cli, run_of):
    run_of([record(log={"turns": chat("u a\ud83d a\\ud83d")})], "input.columns.messages=log.turns")
    assert exported(cli, "sft")[0] == [{"messages": chat("u a\ufffd a\\ud83d")}]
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
