"""Valid Parquet is read, whatever types and encodings it has."""

import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Gate, Policy, admit, open_run
from pipeline.sources import tables
from tests.support import admitted, decisions, record, refusal

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
INDIA = pa.timestamp("us", tz="+05:30")
LONG = "1234567890123456789012345678901234567890.25"
# By name: a type, a value in it, and the value that is handed over.
COLUMNS = {
    "offset": (INDIA, NOON, NOON),
    "nested_offset": (pa.list_(pa.struct({"at": INDIA})), [{"at": NOON}], [{"at": NOON}]),
    "wide_decimal": (pa.decimal256(50, 2), Decimal(LONG), LONG),
    "narrow_decimal": (pa.decimal256(10, 2), Decimal("1.50"), Decimal("1.50")),
    "decimal_in_map": (pa.map_(pa.string(), pa.decimal256(50, 2)), [("a", Decimal(LONG))], {"a": LONG}),
    "list_view": (pa.list_view(pa.int32()), [1, 2], [1, 2]),
    "map": (pa.map_(pa.string(), pa.int32()), [("a", 1)], {"a": 1}),
    "duration": (pa.duration("s"), timedelta(seconds=3), timedelta(seconds=3)),
    "half": (pa.float16(), 1.5, 1.5),
    "json": (pa.json_(), "{}", "{}"),
    "uuid": (pa.uuid(), uuid.UUID(int=7).bytes, uuid.UUID(int=7).bytes),
    "fixed_list": (pa.list_(pa.int8(), 2), [1, 2], [1, 2]),
}


def table_with(*names):
    table = pa.Table.from_pylist([record(1.0), record(0.0)])
    for name in names:
        dtype, value, _ = COLUMNS[name]
        table = table.append_column(name, pa.array([value, None], dtype))
    return table


def assert_handed_over(batches, names):
    first, second = (each for batch in batches for each in batch.to_dicts())
    assert {name: first[name] for name in names} == {name: COLUMNS[name][2] for name in names}
    assert {second[name] for name in names} == {None}


@pytest.mark.parametrize("name", COLUMNS)
def test_each_type_reaches_the_trainer_and_can_be_kept(cli, name):
    pq.write_table(table_with(name), "in.parquet")
    assert cli("run", "input.path=in.parquet", "output.dir=out", f"input.keep=[{name}]").code == 0
    assert decisions("out")[name].is_null().to_list() == [False, True]
    assert_handed_over(open_run("out").batches(), [name])


def test_all_types_without_a_copy_as_json_and_in_sql(cli):
    pq.write_table(table_with(*COLUMNS), "in.parquet")
    cli("run", "input.path=in.parquet", "output.dir=out", "output.payload=false")
    assert_handed_over(open_run("out").batches(), COLUMNS)
    assert cli("sql", "out", "select max(wide_decimal) d from records", "--format=csv").out.split() == ["d", LONG]
    cli("run", "input.path=in.parquet", "output.dir=json", "output.format=jsonl")
    assert datetime.fromisoformat(admitted("json")[0]["offset"]) == NOON


def test_many_small_files(cli, monkeypatch):
    monkeypatch.setattr(tables, "_MANY_FILES", 2)
    for name in "ab":
        pq.write_table(table_with("offset"), f"{name}.parquet")
    cli("run", "input.path=*.parquet", "output.dir=out")
    assert decisions("out")["decision"].to_list() == ["admitted"] * 4


def test_tables_in_memory():
    table = table_with(*COLUMNS)
    assert admit(table, Policy(input={"keep": list(COLUMNS)}))["offset"][0] == NOON
    gate = Gate(Policy(groups={"size": 2}))
    assert_handed_over(gate.submit(table) + gate.flush(), COLUMNS)
    frame = pd.DataFrame([record(at=pd.Timestamp("2026-01-01T17:30+05:30"), other=[1, "a"])])
    assert admit(frame, Policy(input={"keep": ["at"]}))["at"][0] == NOON


@pytest.mark.parametrize("encoding", ["BYTE_STREAM_SPLIT", "DELTA_BYTE_ARRAY"])
def test_an_encoding_that_polars_lacks(cli, encoding):
    table = table_with().append_column("cost", pa.array([Decimal("1.50")] * 2, pa.decimal128(20, 2)))
    pq.write_table(table, "in.parquet", use_dictionary=False, column_encoding={"cost": encoding})
    cli("run", "input.path=in.parquet", "output.dir=out")
    assert admitted("out")[0]["cost"] == Decimal("1.50")


def test_two_columns_of_one_name_are_no_damage(cli):
    pq.write_table(table_with("half", "half"), "in.parquet")
    assert "2 columns named half" in refusal(cli("run", "input.path=in.parquet", "output.dir=out"))


@pytest.mark.parametrize("name", ["offset", "nested_offset"])
def test_a_time_with_an_offset_in_the_layout_for_spark(cli, name):
    pq.write_table(table_with(name), "in.parquet", flavor="spark")
    assert cli("run", "input.path=in.parquet", "output.dir=out", "output.format=jsonl").code == 0
    assert "2026-01-01T12:00" in str(admitted("out")[0][name])


def test_an_extension_type_around_one_that_polars_lacks(cli):
    times = pa.ExtensionArray.from_storage(pa.opaque(INDIA, "moment", "demo"), pa.array([NOON, None], INDIA))
    pq.write_table(table_with().append_column("offset", times), "in.parquet")
    cli("run", "input.path=in.parquet", "output.dir=out")
    assert_handed_over(open_run("out").batches(), ["offset"])


@pytest.mark.parametrize(
    "value", ["interval 3 month", "[interval 1 day]", "{'a': 1}::variant", "'POINT(1 2)'::geometry"]
)
def test_types_that_duckdb_writes(cli, value):
    fields = f"'q' task_id, 'ENV_DONE' termination_reason, range reward, {value} other"
    duckdb.connect().sql(f"select {fields} from range(2)").write_parquet("in.parquet")
    assert cli("run", "input.path=in.parquet", "output.dir=out").code == 0
    assert [bool(each["other"]) for each in admitted("out")] == [True, True]
