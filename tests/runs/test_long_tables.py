"""Long tables are coded, sliced and streamed to save memory. None of that may show in the result."""

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.runs import decisions as decision_files
from pipeline.stages import columns, groups, validation
from tests.support import SAMPLE, admitted, decisions, manifest, read_jsonl, write_jsonl

SETTINGS = (
    "train_on_truncation=true", "penalty.length.weight=0.1", "where=environment != 'math' or task_id > 'math-2'",
    "advantage.keep_in_baseline=[timeout]", "batch.max_tokens=30000", "batch.shuffle_seed=3",
)  # fmt: skip


def test_a_long_table_is_decided_like_a_short_one(cli, monkeypatch):
    records = read_jsonl(SAMPLE)
    write_jsonl("in/a.jsonl", records[:300])
    write_jsonl("in/b.jsonl", records[300:])
    cli("run", "input.path=in", "output.dir=short", *SETTINGS)
    limits = [(columns, "SLICE"), (groups, "SLICE"), (validation, "_LONG_TABLE")]
    for module, name in (*limits, (decision_files, "_ROWS_PER_FILE"), (decision_files, "_WORTH_PYARROW")):
        monkeypatch.setattr(module, name, 100)
    monkeypatch.setattr("pipeline.sources.scan._OPENING", 1 << 30)
    cli("run", "input.path=in", "output.dir=long", *SETTINGS)
    assert decisions("long").equals(decisions("short"))
    assert admitted("long") == admitted("short")
    assert manifest("long")["cautions"] == manifest("short")["cautions"]
    types = {field.type for field in pq.read_table("long/decisions").schema}
    assert types - {pa.large_string()} == {pa.string(), pa.int64(), pa.float64(), pa.bool_()}
    counts = (cli("sql", run, "select sum(row), sum(batch_id) from decisions").out for run in ("long", "short"))
    assert len(set(counts)) == 1
