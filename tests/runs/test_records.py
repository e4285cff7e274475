"""Any record can be fetched from a run, from every kind of input, for as long as that is unchanged."""

import gzip
import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from pipeline import Gate, Policy, Refused
from pipeline.runs import input_entries
from pipeline.runs.decisions import scan_decisions
from pipeline.runs.folder import open_folder
from pipeline.runs.payload import json_reading, row_groups
from pipeline.runs.payload.plan import in_batch_order
from pipeline.runs.records import Place, RecordReader
from tests.support import ROOT, admitted, manifest, read_jsonl, record, refusal, write_jsonl

RECORDS = [
    record(n % 2, "ENV_DONE" if n % 5 else "STALE", f"t{n // 4}", text=f"é{n}" * (n % 7 + 1)) for n in range(200)
]
WRITERS = {
    "jsonl": write_jsonl,
    "jsonl.gz": lambda path, records: Path(path).write_bytes(gzip.compress(write_jsonl("plain", records).read_bytes())),
    "json": lambda path, records: Path(path).write_text(json.dumps(records, indent=1)),
    "parquet": lambda path, records: pl.DataFrame(records).write_parquet(path, row_group_size=7),
    "csv": lambda path, records: pl.DataFrame(records).write_csv(path),
}
INPUTS = [*((kind, kind) for kind in WRITERS), ("parquet", "csv"), ("jsonl", "parquet"), ("json", "jsonl")]


@pytest.fixture(autouse=True)
def small_chunks(cli, monkeypatch):
    monkeypatch.setattr(row_groups, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(json_reading, "_CHUNK_BYTES", 20_000)


def run_on(cli, kinds, *settings):
    os.makedirs("in", exist_ok=True)
    WRITERS[kinds[0]](f"in/a.{kinds[0]}", RECORDS[:100])
    WRITERS[kinds[1]](f"in/b.{kinds[1]}", RECORDS[100:])
    result = cli("run", "input.path=in", "output.dir=out", "output.payload=false", *settings)
    assert result.code == 0, result
    return open_folder("out")


def as_records(chunks):
    return [each for chunk in chunks for each in (map(json.loads, chunk) if type(chunk) is list else chunk.to_dicts())]


@pytest.mark.parametrize("kinds", INPUTS, ids="+".join)
def test_any_records_come_back_in_the_order_asked_for(cli, kinds):
    run = run_on(cli, kinds)
    rows = scan_decisions(run).with_row_index().collect().sample(150, seed=0, shuffle=True)
    places = [Place(*place) for place in rows.select("source", "row").head(9).rows()]
    with RecordReader(run) as reader:
        assert reader.fetch(places * 2) == [RECORDS[number] for number in rows["index"][:9]] * 2
        assert as_records(reader.stream(rows)) == [RECORDS[number] for number in rows["index"]]
        paths = reader.copy(rows, "copied")
    read = read_jsonl if paths[0].endswith("jsonl") else lambda path: pl.read_parquet(path).to_dicts()
    assert [each for path in paths for each in read(path)] == [RECORDS[number] for number in rows["index"]]


@pytest.mark.parametrize("kinds", INPUTS, ids="+".join)
def test_records_read_or_exported_by_stored_decisions_equal_the_jobs_own(cli, kinds):
    run = run_on(cli, kinds, "batch.shuffle_seed=3")
    cli("run", "input.path=in", "output.dir=direct", "batch.shuffle_seed=3")
    with RecordReader(run) as reader:
        rows = in_batch_order(scan_decisions(run).collect())
        assert as_records(reader.stream(rows, added=True)) == admitted("direct")
    assert cli("export", "out", "--to=batches", "--out", "exported").code == 0
    assert admitted("exported") == admitted("direct")
    assert manifest("exported")["key"] == manifest("direct")["key"]


def test_odd_lines(cli):
    lines = [b'\xef\xbb\xbf{"reward": NaN, "advantage": 1}', b"", b"no JSON", b'{"reward": "high"}', b'{"a": "\xff"}']
    Path("in.jsonl").write_bytes(b"\r\n".join([*lines, b"{ }", b'{"reward": 1, "a": {"cut": 1}']))
    cli("run", "input.path=in.jsonl", "output.dir=out", "input.default_reason=ENV_DONE", "input.max_invalid_rate=1")
    with RecordReader(open_folder("out")) as reader:
        first, *others = reader.fetch(Place("in.jsonl", row) for row in (1, 3, 4, 5, 6, 7))
        assert json.dumps(first) == '{"reward": NaN, "advantage": 1}'
        assert others == [None, {"reward": "high"}, None, {}, None]
        with pytest.raises(Refused, match=r"no record at in\.jsonl:2"):
            reader.fetch([Place("in.jsonl", 2)])


def test_an_importers_records(cli):
    shutil.copytree(ROOT / "tests/importers/fixtures/harbor/job", "job")
    cli("run", "input.path=job", "output.dir=out")
    run = open_folder("out")
    decisions = scan_decisions(run).collect()
    with RecordReader(run) as reader:
        records = reader.fetch(Place(*place) for place in decisions.select("source", "row").rows())
    assert [each["trajectory_id"] for each in records] == decisions["trajectory_id"].to_list()
    assert any(each.get("messages") for each in records)


def edit_and_hide_it(path):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(b'{"TASK')
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet"])
@pytest.mark.parametrize("change", [os.unlink, edit_and_hide_it, lambda path: os.truncate(path, 1 << 20)])
def test_a_changed_input_costs_only_its_own_records(cli, kind, change):
    with RecordReader(run_on(cli, (kind, kind))) as reader:
        assert reader.fetch([Place(f"a.{kind}", 1)]) == RECORDS[:1]
        change(f"in/a.{kind}")
        with pytest.raises(Refused, match=rf"a\.{kind} (is gone|has changed)"):
            reader.fetch([Place(f"a.{kind}", 1)])
        assert reader.fetch([Place(f"b.{kind}", 1)]) == RECORDS[100:101]
    assert f"a.{kind}" in refusal(cli("export", "out", "--to=batches"))


def test_a_change_while_streaming_is_refused(cli):
    run = run_on(cli, ("jsonl", "jsonl"))
    with RecordReader(run) as reader:
        chunks = reader.stream(scan_decisions(run).collect())
        next(chunks)
        edit_and_hide_it("in/b.jsonl")
        with pytest.raises(Refused, match=r"b\.jsonl has changed"):
            list(chunks)


def test_a_file_is_hashed_only_if_it_was_touched_and_then_once(cli, monkeypatch):
    run = run_on(cli, ("jsonl", "jsonl"))
    hashed = []
    block_hashes = input_entries.scan.block_hashes

    def noting(files, engine):
        hashed.extend(file.source for file in files)
        return block_hashes(files, engine)

    monkeypatch.setattr(input_entries.scan, "block_hashes", noting)
    os.utime("in/b.jsonl")
    with RecordReader(run) as reader:
        for _ in range(2):
            assert reader.fetch([Place("a.jsonl", 2), Place("b.jsonl", 1)]) == [RECORDS[1], RECORDS[100]]
    assert hashed == ["b.jsonl"]


def test_a_spool_says_that_it_keeps_no_records():
    gate = Gate(Policy(groups={"size": 1}), spool="spool")
    gate.submit([record()])
    gate.flush()
    with pytest.raises(Refused, match="written by a Gate"):
        RecordReader(open_folder("spool"))


def test_code_is_part_of_the_key_and_an_export_runs_none_of_it(cli):
    write_jsonl("in.jsonl", RECORDS)
    Path("mine.py").write_text("def size(record):\n    return len(record['text'])\n")
    run = ("run", "input.path=in.jsonl", "output.dir=out", "measures=[mine.py:size]", "where=size > 3")
    assert cli(*run, "output.payload=false").code == cli(*run, "output.payload=false").code == 0
    Path("mine.py").write_text("open('imported', 'w')\nsize = len\n")
    assert cli("export", "out", "--to=batches").code == 0
    assert not os.path.exists("imported")
    assert min(len(each["text"]) for each in admitted("out")) == 4
    Path("mine.py").write_text("def size(record):\n    return 4\n")
    assert "another version of mine.py:size" in refusal(cli(*run, "output.payload=false"))


def test_a_field_from_the_input_folders_own_name_is_part_of_the_key(cli):
    write_jsonl("in/a.jsonl", RECORDS)
    cli("run", "input.path=in", "output.dir=out")
    os.rename("in", "step=3")
    assert "holds a run with other" in refusal(cli("run", "input.path=step=3", "output.dir=out"))


@pytest.mark.parametrize("incremental", ["true", "false"])
def test_an_output_in_unknown_storage_is_refused(cli, incremental):
    write_jsonl("in.jsonl", RECORDS)
    result = cli("run", "input.path=in.jsonl", "output.dir=gs://bucket/out", f"output.incremental={incremental}")
    assert "not a local path or an s3:// URL" in refusal(result)
    assert os.listdir() == ["in.jsonl"]
