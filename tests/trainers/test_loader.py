"""Reading batches back: from `admitted/`, and from the input of a run that has no copy."""

import gzip
import json
import random
import shutil
from pathlib import Path

import polars as pl
import pytest

from pipeline import FailureLimitExceeded, Gate, Policy, Refused, open_run
from pipeline.trainers import loader
from tests.support import ROOT, SAMPLE, admitted, read_jsonl, record, write_jsonl
from tests.trainers.support import chat, listed, ragged_records, tokens


@pytest.mark.parametrize("output", ["output.format=jsonl", "output.format=parquet", "output.payload=false"])
def test_ranks_together_get_every_record_once_from_any_start(cli, monkeypatch, output):
    monkeypatch.setattr(loader, "_JSON_CHUNK_BYTES", 20_000)
    cli("run", f"input.path={SAMPLE}", "output.dir=copy", "batch.size=5")
    cli("run", f"input.path={SAMPLE}", "output.dir=out", "batch.size=5", output)
    run = open_run("out")
    whole = admitted("copy")
    in_order = [name for batch in run.batches() for name in batch.records["trajectory_id"]]
    assert in_order == [each["trajectory_id"] for each in whole]
    assert set(next(run.batches()).records.columns) == set().union(*whole)
    for start in (0, 4, 10):
        ranks = [list(run.batches(rank, 4, start)) for rank in range(4)]
        assert all([batch.batch_id for batch in rank] == list(range(start, 10)) for rank in ranks)
        taken = sorted(name for rank in ranks for batch in rank for name in batch.records["trajectory_id"])
        assert taken == sorted(each["trajectory_id"] for each in whole if each["batch_id"] >= start)


def write_input(kind):
    """The same kind of rollouts in each kind of file."""
    rng = random.Random(0)
    records = [record(rng.random(), task=f"t{n % 7}", advantage=n, **tokens(2, rng.randint(1, 5))) for n in range(28)]
    folder = Path("in/step=3")
    folder.mkdir(parents=True)
    if kind in ("jsonl", "mixed"):
        write_jsonl(folder / "a.jsonl", ragged_records(rng))
    if kind in ("parquet", "mixed"):
        pl.DataFrame(records[:20]).write_parquet(folder / "b.parquet", row_group_size=6)
        pl.DataFrame(records[20:]).with_columns(extra=1).write_parquet(folder / "c.parquet")
    if kind == "array":
        (folder / "a.json").write_text(json.dumps(records, indent=2))
    if kind == "gzip":
        (folder / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    if kind == "csv":
        cells = [{k: json.dumps(v) if isinstance(v, list) else v for k, v in each.items()} for each in records]
        pl.DataFrame(cells).write_csv(folder / "a.csv")
    if kind == "importer":
        shutil.copy(ROOT / "tests/importers/fixtures/traces/traces.jsonl", folder)


@pytest.mark.parametrize("order", ["batch.shuffle_seed=null", "batch.shuffle_seed=1"])
@pytest.mark.parametrize("kind", ["jsonl", "parquet", "mixed", "array", "gzip", "csv", "importer"])
def test_batches_without_a_copy_equal_those_with_one(cli, kind, order):
    write_input(kind)
    for name, payload in (("copy", "true"), ("none", "false")):
        result = cli("run", "input.path=in", f"output.dir={name}", f"output.payload={payload}", "batch.size=2", order)
        assert result.code == 0, result
    for rank, world_size, start in [(0, 1, 0), (1, 2, 1)]:
        copied, direct = (list(open_run(name).batches(rank, world_size, start)) for name in ("copy", "none"))
        assert copied or start
        for expected, batch in zip(copied, direct, strict=True):
            assert batch.batch_id == expected.batch_id
            assert batch.records.schema == expected.records.schema
            assert batch.records.equals(expected.records)
            assert repr(batch.to_dicts()) == repr(expected.to_dicts())
            assert listed(batch.to_numpy()) == listed(expected.to_numpy())


def test_a_sweeps_job_loads_from_its_input(cli):
    cli("sweep", f"input.path={SAMPLE}", "output.dir=sweep", "recipe=dapo,rloo")
    cli("run", f"input.path={SAMPLE}", "output.dir=single", "recipe=rloo")
    assert [each for batch in open_run("sweep/1").batches() for each in batch.to_dicts()] == admitted("single")


def test_changed_input_is_refused_on_every_rank(run_of):
    run = open_run(run_of([record(1), record(0)], "output.payload=false"))
    write_jsonl("out.jsonl", read_jsonl("out.jsonl")[::-1])
    for rank in range(3):
        with pytest.raises(Refused, match=r"out\.jsonl has changed"):
            next(run.batches(rank, 3))


def test_runs_that_have_no_batches_to_give(run_of):
    with pytest.raises(FailureLimitExceeded, match=r"a\.jsonl:2"):
        open_run(run_of([record(), record(None)], "failure_limit.max_failures=0", name="a")).batches()
    gate = Gate(Policy(groups={"size": 1}), spool="spool")
    gate.submit([record()])
    gate.flush()
    with pytest.raises(Refused, match="written by a Gate"):
        open_run("spool").batches()
    assert list(open_run(run_of([record()], "where=false", name="c")).batches()) == []
    with pytest.raises(Refused, match="start=-1"):
        open_run("c").batches(start=-1)


def test_a_reader_never_gets_a_mix_of_two_runs(run_of):
    run = open_run(run_of([record(1)], "batch.size=2"))
    assert run.policy == Policy(batch={"size": 2})
    run_of([record(0)], "output.overwrite=true")
    with pytest.raises(Refused, match="replaced"):
        next(run.batches())


@pytest.mark.parametrize("payload", ["true", "false"])
def test_a_series_loads_and_exports_as_one_run(cli, payload):
    call = ("run", "input.path=in", "output.dir=series", "output.incremental=true", f"output.payload={payload}")
    for night, info in enumerate([{"a": 1}, {"a": 2}, {"b": 3}]):
        records = [
            record(n % 2, task=f"{night}-{n // 2}", info=info, messages=chat(f"u{night} a{n}")) for n in range(4)
        ]
        write_jsonl(f"in/{night}.jsonl", records)
        assert cli(*call, "batch.size=1", "where=false" if night == 1 else "where=true").code == 4 * (night == 1)
    batches = list(open_run("series").batches())
    assert [(batch.batch_id, batch.records["info"][0]) for batch in batches] == [
        (0, '{"a":1}'),
        (1, '{"a":1}'),
        (2, '{"b":3}'),
        (3, '{"b":3}'),
    ]
    assert cli("export", "series", "--to=sft").code == 0
    assert [(row["task_id"], row["messages"]) for row in read_jsonl("sft.jsonl")] == [
        (f"{night}-{n // 2}", chat(f"u{night} a{n}")) for night in (0, 2) for n in (1, 3)
    ]
    # A trainer that resumes needs nothing of the nights that it has done.
    Path("in/0.jsonl").unlink()
    shutil.rmtree("series/0/admitted", ignore_errors=True)
    assert [batch.records["task_id"][0] for batch in open_run("series").batches(start=3)] == ["2-1"]
