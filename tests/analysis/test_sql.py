import json
from pathlib import Path

import polars as pl
import pytest

from pipeline import Refused, open_run
from pipeline.analysis import queries
from pipeline.runs.records import RecordReader
from tests.support import ROOT, SAMPLE, admitted, record, refusal


def rows(cli, *arguments):
    result = cli("sql", *arguments, "--format", "json")
    assert result.code == 0, result
    return json.loads(result.out)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_payload_lines_up_with_decisions(cli, run_of, format):
    records = [record(n % 2, task=n % 7, number=n, source="web", day="2026-01-02") for n in range(5000)]
    run_of(records, "batch.shuffle_seed=1", f"output.format={format}", name="r[1]'s")
    query = "select count(*) filter (number + 1 = row) as same, min(input_source) as source, "
    query += "min(typeof(day)) as day from admitted"
    assert rows(cli, "r[1]'s", query) == [{"same": 5000, "source": "web", "day": "VARCHAR"}]


def test_payload_that_duckdb_would_misread_or_reject(cli, run_of):
    deep = json.loads("[" * 200 + "]" * 200)
    run_of([record(x=1)] * 30_000 + [record(x=0.7, late="\ud83d", deep=deep, p=float("nan"))])
    assert rows(cli, "out", "select min(x) x, max(late) late, count(deep) n from admitted") == [
        {"x": 0.7, "late": "\ufffd", "n": 1}
    ]


@pytest.mark.parametrize(
    ("fields", "columns"),
    [
        ([{"Answer": 1, "answer": 2}], "Answer, answer_1"),
        ([{"Answer": 1}, {"answer": 2}], "Answer, answer_1"),
        ([{"h": [{"Host": 1}]}, {"h": [{"host": 2}]}], "h[1].Host, h[1].host_1"),
        ([{"": 1, "h": {"": 2}}], "_1, h._1"),
    ],
)
def test_keys_that_sql_cannot_tell_apart(cli, run_of, fields, columns):
    run_of([record(**each) for each in fields])
    query = f"select max(a) a, max(b) b from (select {columns} from admitted) named(a, b)"
    assert rows(cli, "out", query) == [{"a": 1, "b": 2}]


def test_queries_without_payload_fields_leave_it_unread(cli, run_of, monkeypatch):
    run_of([record(note="a")])
    assert (
        rows(cli, "out", "from admitted")[0]["note"]
        == rows(cli, "out", "select a from admitted a")[0]["a"]["note"]
        == "a"
    )
    monkeypatch.delattr(queries, "add_payload")
    assert rows(cli, "out", "select count(*) n, avg(advantage * 2) a from admitted") == [{"n": 1, "a": 0}]
    assert rows(cli, "out", "select * from decisions where decision = 'admitted'")[0]["row"] == 1


def test_views_over_a_sweep_and_several_runs(cli, run_of):
    cli("sweep", f"input.path={SAMPLE}", "output.dir=s", "batch.size=10,20")
    assert rows(cli, "s", 'select run, status, "batch.size" as size from runs order by 1') == [
        {"run": "0", "status": "ready", "size": 10},
        {"run": "1", "status": "ready", "size": 20},
    ]
    totals = "select (select sum(records) from batches)::int b, "
    totals += "(select sum(admitted) from groups)::int g, count(*) a from admitted"
    assert rows(cli, "s", totals) == [dict.fromkeys("bga", 2 * open_run("s/0").manifest["decisions"]["admitted"])]
    assert open_run("s").sql("select count(messages) from admitted").item() == rows(cli, "s", totals)[0]["a"]
    run_of([record(note="a")])
    assert rows(cli, "s", "out", "select run, count(note) n from admitted group by 1 order by 1") == [
        {"run": "out", "n": 1}, {"run": "s/0", "n": 0}, {"run": "s/1", "n": 0},
    ]  # fmt: skip
    assert all(f"{view}: " in cli("sql", "s").out for view in ("decisions", "records", "tasks", "runs"))


def test_users_text_stays_text(cli, run_of):
    run_of([record(-1, task="=cmd()", model="\x1b[2J", group_id="-5")])
    query = "select task_id, reward, group_id from decisions"
    assert cli("sql", "out", query, "--format", "csv").out.splitlines()[1] == "'=cmd(),-1.0,-5"
    assert "\\x1b[2J" in cli("sql", "out", "select model from decisions").out
    assert rows(cli, "out", "select 'nan'::double x") == [{"x": None}]
    cli("sql", "out", query, "--out", "rows.parquet")
    assert pl.read_parquet("rows.parquet").rows() == open_run("out").sql(query).rows() == [("=cmd()", -1, "-5")]


def test_out_never_writes_into_a_run_or_over_its_input(cli, run_of):
    run_of([record()])
    for target in ("out.jsonl", "out/manifest.json"):
        assert "won't be written" in refusal(cli("sql", "out", "select 1", "--out", target))
    assert len(admitted("out")) == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("selec 1", "syntax"),
        ("select rewrd from admitted", "reward"),
        ("from rollouts", "The views are"),
        ("select task_id::int from decisions", "convert"),
    ],
)
def test_bad_sql_gets_one_message(cli, run_of, query, cause):
    run_of([record()])
    assert cause in refusal(cli("sql", "out", query))
    with pytest.raises(Refused, match=cause):
        open_run("out").sql(query)


def scramble(path):
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * (len(content) // 3) + content[4 + len(content) // 3 :])


DAMAGE = {
    "missing": lambda part: part.unlink(),
    "cut": lambda part: part.write_bytes(part.read_bytes()[:50]),
    "zeroed": lambda part: part.write_bytes(bytes(part.stat().st_size)),
    "scrambled": scramble,
    "manifest": lambda part: Path("out/manifest.json").write_text('{"format_version": 1, "status"'),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "command",
    [("sql", "from decisions"), ("explain", "x"), ("eval",), ("report",), ("diff", "out"), ("export", "--to=sft")],
)
def test_a_damaged_folder_gets_one_message(cli, run_of, command, damage):
    run_of([record()])
    DAMAGE[damage](next(Path("out/decisions").iterdir()))
    assert "damaged" in refusal(cli(command[0], "out", *command[1:]))


def test_records_has_every_record_with_its_payload(cli):
    lines = [json.dumps(each) for each in (record(1, note="a"), record(0, "ERROR", note="b"), record(0, note="c"))]
    Path("in.jsonl").write_text("\n".join([lines[0], "{cut", *lines[1:]]) + "\n")
    cli("run", "input.path=in.jsonl", "output.dir=out")
    assert open_run("out").sql("select decision, note from records").rows() == [
        ("admitted", "a"), ("invalid", None), ("error", "b"), ("admitted", "c"),
    ]  # fmt: skip
    assert open_run("out").sql("from records where decision = 'invalid'")["row"].to_list() == [2]


@pytest.mark.parametrize(
    ("query", "expected", "fetched"),
    [
        ("select note from records where decision = 'error' and note > 'a'", ["b"], [1]),
        ("select late from records where row = 1", [None], [1, 3]),
        ("select note from records where row = 1 or note = 'b'", ["a", "b"], [3]),
        ("select note from records where random() < 2 and row < 3", ["a", "b"], [2]),
        ("select (select max(note) from records) from records where row = 1", ["c"], [3]),
        ("select note from records where row = 9", [], [3]),
        ("select count(*) as records from records where row > 1", [2], []),
    ],
)
def test_a_query_fetches_only_the_records_that_it_picks(run_of, monkeypatch, query, expected, fetched):
    run_of([record(1, note="a"), record(0, "ERROR", note="b"), record(0, note="c", late=1)])
    sizes = []
    copy = RecordReader.copy
    monkeypatch.setattr(RecordReader, "copy", lambda self, rows, to: sizes.append(len(rows)) or copy(self, rows, to))
    assert (open_run("out").sql(query).to_series().to_list(), sizes) == (expected, fetched)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_admitted_is_the_same_without_a_copy_until_the_input_changes(cli, suffix):
    table = pl.DataFrame([record(n % 2, task=f"t{n % 7}", note=f"n{n}") for n in range(50)])
    write = {"jsonl": table.write_ndjson, "parquet": table.write_parquet, "csv": table.write_csv}[suffix]
    write(f"in.{suffix}")
    for payload in ("true", "false"):
        cli(
            "run",
            f"input.path=in.{suffix}",
            f"output.dir={payload}",
            f"output.payload={payload}",
            "batch.shuffle_seed=1",
        )
    query = "select * exclude (run) from admitted"
    assert open_run("false").sql(query).equals(open_run("true").sql(query))
    Path(f"in.{suffix}").write_text("other")
    assert "changed" in refusal(cli("sql", "false", query))
    assert rows(cli, "false", "select count(*) n from admitted") == [{"n": 50}]


@pytest.mark.parametrize("easy", ["easy", "@scope/name", "-Xy3", "'quoted'"])
def test_tasks_makes_a_file_for_exclude_tasks(cli, run_of, easy):
    records = [record(1, task=easy, step=step, environment="e", run_id=step) for step in (1, 2)]
    records += [
        record(*each, task="hard", step=3, environment="e") for each in ((1,), (0,), (1, "ERROR"), (1, "STALE"))
    ]
    run_of(records)
    assert open_run("out").sql("select task_id, attempts, pass_rate, failure_rate, last_step from tasks").rows() == [
        (easy, 2, 1, 0, 2),
        ("hard", 3, 1 / 3, 1 / 3, 3),
    ]
    cli("sql", "out", "select environment, task_id from tasks where pass_rate = 1", "--out", "solved.csv")
    run_of(records, "exclude_tasks=solved.csv", name="next")
    assert open_run("next").manifest["filtered_by"] == {"exclude_tasks": 2}


@pytest.mark.parametrize("name", ["100%25", "a#b", "a?b=1", "a\\b?*[1]"])
def test_a_folders_name_is_no_pattern_or_address(cli, run_of, name):
    run_of([record(note="a")])
    assert cli("run", "input.path=out.jsonl", f"output.dir={name}").code == 0
    assert rows(cli, name, "select run, note from admitted") == [{"run": name, "note": "a"}]
    assert cli("eval", name).code == 0


def test_format_1_gets_included_alike_in_sql_and_python():
    run = open_run(ROOT / "tests/format_1/run")
    expected = [False, False, True, False, False]
    assert run.decisions["included"].to_list() == run.sql("from decisions")["included"].to_list() == expected
