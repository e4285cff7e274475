"""`admitted/` in each format, from each format."""

import errno
import json
import math
import os
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.runs.payload import json_reading, json_writing, row_groups
from tests.support import admitted, decisions, manifest, record, write_jsonl


def write_parquet(path, records, **options):
    Path(path).parent.mkdir(exist_ok=True)
    pl.DataFrame(records).write_parquet(path, **options)


@pytest.mark.parametrize("shuffle", ["null", "1"])
@pytest.mark.parametrize("output", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("source", "files", "group_rows"),
    [("jsonl", 3, 0), ("parquet", 3, 10), ("parquet", 1, 600), ("parquet", 20, 99), ("mixed", 3, 10)],
)
def test_batch_order_across_many_shards(cli, monkeypatch, source, files, group_rows, output, shuffle):
    for module, name in (row_groups, "CHUNK_BYTES"), (json_reading, "_CHUNK_BYTES"):
        monkeypatch.setattr(module, name, 6000)
    monkeypatch.setattr("pipeline.runs.payload.admitted._JSON_FILE_BYTES", 200_000 if output == "parquet" else 20_000)
    monkeypatch.setattr("pipeline.engines.local.LocalEngine._executor", lambda self, in_python: self._threads)
    records = [
        record(n % 3, "ENV_DONE" if n % 5 else "STALE", f"t{n // 20}-{n % 4}", n=n, ids=[n] * (n % 4 + 1))
        for n in range(600)
    ]
    for number in range(files):
        part = records[number * 600 // files : (number + 1) * 600 // files]
        if source == "jsonl" or (source == "mixed" and number == 1):
            write_jsonl(f"in/{number}.jsonl", part)
        else:
            write_parquet(f"in/{number}.parquet", part, row_group_size=group_rows)
    result = cli("run", "input.path=in", "output.dir=out", f"output.format={output}", f"batch.shuffle_seed={shuffle}")
    assert result.code == 0, result
    order = decisions("out").with_row_index().drop_nulls("batch_id").sort("group_index", maintain_order=True)
    expected = [(records[n]["ids"], advantage) for n, advantage in order.select("index", "advantage").rows()]
    assert [(each["ids"], each["advantage"]) for each in admitted("out")] == expected
    assert len(manifest("out")["files"]["admitted"]) > 1


def test_json_to_parquet_loses_no_value(cli):
    exact = {
        "number": [1.0, 0.5],
        "long": [2**60, 1],
        "nested": [[{"a": 1, "b": None}], [{"a": 2, "b": "x"}]],
        "late": [None, "x"],
    }
    inexact = {"mixed": [1, "1"], "huge": [2**70, 1], "rounds": [2**60 + 1, 0.5], "ragged": [{"a": 1}, {"b": 1}]}
    inexact |= {"empty": [{}, {}], "half": ["\ud83d", "x"], "flag": [True, 1], "int_and_float": [1, 0.5]}
    write_jsonl("in.jsonl", [record(**{name: pair[n] for name, pair in (exact | inexact).items()}) for n in (0, 1)])
    assert "JSON text" in cli("run", "input.path=in.jsonl", "output.dir=out", "output.format=parquet").out
    assert manifest("out")["payload"]["json_text_fields"] == list(inexact)
    rows = admitted("out")
    assert {name: [row[name] for row in rows] for name in exact} == exact
    assert {name: [json.loads(row[name]) for row in rows] for name in inexact} == inexact


@pytest.mark.parametrize("changed", [0, 25, 59])
def test_json_to_parquet_fits_a_record_unlike_the_first(cli, monkeypatch, changed):
    monkeypatch.setattr(json_reading, "_CHUNK_BYTES", 2000)
    monkeypatch.setattr("pipeline.runs.payload.json_to_parquet._FIRST_BYTES", 2000)
    monkeypatch.setattr("pipeline.runs.payload.admitted._JSON_FILE_BYTES", 10_000)
    monkeypatch.setattr("pipeline.engines.local.LocalEngine._executor", lambda self, in_python: self._threads)
    records = [record(n % 2, token_ids=[n, 1], logprobs=[0, -1], note=n) for n in range(60)]
    records[changed] |= {"logprobs": [-0.5, -1], "note": "text"}
    records[changed - 8] |= {"rare": True}
    write_jsonl("in.jsonl", records)
    assert cli("run", "input.path=in.jsonl", "output.dir=out", "output.format=parquet").code == 0
    assert manifest("out")["payload"]["json_text_fields"] == ["note"]
    assert len({pq.read_schema(path) for path in Path("out/admitted").iterdir()}) == 1
    found = [(row["token_ids"], row["logprobs"], json.loads(row["note"]), row["rare"]) for row in admitted("out")]
    assert found == [(each["token_ids"], each["logprobs"], each["note"], each.get("rare")) for each in records]


RICH = {
    "at": [datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)],
    "blob": [b"\xff\x00"],
    "price": [Decimal("1.10")],
    "logprobs": pa.array([[-0.5, math.nan]], pa.list_(pa.float32())),
    "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
}


def test_parquet_values_survive_in_both_formats(cli):
    pq.write_table(
        table := pa.table({"termination_reason": ["ENV_DONE"], "reward": [1], "advantage": [3], **RICH}), "in.parquet"
    )
    cli("run", "input.path=in.parquet", "output.dir=same")
    copied = pq.read_table("same/admitted")
    assert repr(copied.select(list(RICH)).to_pylist()) == repr(table.select(list(RICH)).to_pylist())
    cli("run", "input.path=in.parquet", "output.dir=json", "output.format=jsonl")
    (row,) = admitted("json")
    assert (
        json.dumps([row[name] for name in RICH])
        == '["2026-01-02T03:04:05+00:00", "/wA=", "1.10", [-0.5, NaN], {"a": 1}]'
    )
    assert row["input_advantage"] == copied["input_advantage"][0].as_py() == 3


@pytest.mark.parametrize("copies", [1, 10])
def test_tables_whose_columns_and_types_differ(cli, copies):
    for copy in range(copies):
        write_parquet(f"in/a{copy}.parquet", [record(1, task=7, x=1, y=2**60 + 1, z={"a": 1})])
        write_parquet(f"in/b{copy}.parquet", [record(0.7, task="7", x="one", y=0.5, z={"b": 1}, late=True)])
    assert cli("run", "input.path=in", "output.dir=out").code == 0
    assert manifest("out")["payload"]["json_text_fields"] == ["task_id", "x", "y", "z"]
    first, *_, last = admitted("out")
    assert [first[name] for name in ("reward", "x", "y", "z", "late")] == [1, "1", str(2**60 + 1), '{"a":1}', None]
    assert [last[name] for name in ("reward", "x", "y", "z", "late", "group_index")] == [
        0.7,
        '"one"',
        "0.5",
        '{"b":1}',
        True,
        0,
    ]


def cannot_map(path):
    raise OSError(errno.ENODEV, "No such device")


@pytest.mark.parametrize("way", ["short", "mapped", "unmappable", "partial writes"])
def test_every_way_of_copying_keeps_each_lines_bytes(cli, monkeypatch, way):
    if way == "unmappable":
        monkeypatch.setattr(json_writing, "_map", cannot_map)
    if way == "partial writes":
        monkeypatch.setattr(os, "writev", lambda descriptor, pieces: os.write(descriptor, b"".join(pieces[:9])[:1777]))
    text = "é}" * (5 if way == "short" else 500)
    opened = [json.dumps(record(n % 2, task=n % 7, n=n, text=text), ensure_ascii=False)[:-1] for n in range(600)]
    forms = ["%s}\n", "%s}\r\n", "%s} \t\n\n", "\ufeff%s}\n"] * 75
    forms[50] = "no brace\n\ufeffnor here\n%s}\n"
    for name, part in (("a", opened[:300]), ("b", opened[300:])):
        Path(f"{name}.jsonl").write_bytes("".join(map(str.__mod__, forms, part)).rstrip().encode())
    assert cli("run", "input.path=*.jsonl", "output.dir=out", "batch.shuffle_seed=1").code == 0
    (path,) = Path("out/admitted").iterdir()
    assert sorted(line.rpartition(',"training_reward"')[0] for line in path.read_text().splitlines()) == sorted(opened)
    assert len(admitted("out")) == 600
