import gzip
import json
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pipeline import Policy, Refused, admit
from pipeline.sources import scan, spans
from pipeline.sources.files import InputFile, zstd
from pipeline.sources.json import arrays as json_arrays
from pipeline.sources.json import collector as json_collector
from pipeline.sources.json import documents as json_documents
from pipeline.sources.json import lines as json_lines
from pipeline.sources.json import text as json_text
from pipeline.sources.request import request_for
from tests.support import admitted, decisions, manifest, record, refusal, write_jsonl

RECORDS = [
    record(1, text="naïve } \u2028"),
    record(0, text="\ud83d"),
    record(float("nan")),
    record(0.5, p=float("inf")),
]
LINES = "".join(json.dumps(each) + "\n" for each in RECORDS).encode()
SAVED = {
    "bom.jsonl": b"\xef\xbb\xbf" + LINES,
    "joined.jsonl": LINES.replace(b"\n", b"\n\xef\xbb\xbf", 1),
    "crlf.jsonl": LINES.replace(b"\n", b" \r\n"),
    "blank.jsonl": b"\n \n" + LINES.replace(b"\n", b"\n\n"),
    "unended.ndjson": LINES.rstrip(),
    "lines.json": LINES,
    "array.json": json.dumps(RECORDS).encode(),
    "array.jsonl": json.dumps(RECORDS).encode(),
    "indented.json": b"\xef\xbb\xbf" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n").encode(),
    "line-each.json": b"[\n" + LINES.rstrip().replace(b"\n", b",\n") + b"\n]",
    "objects.jsonl": "\n".join(json.dumps(each, indent=2) for each in RECORDS).encode(),
    "a.jsonl.gz": gzip.compress(LINES[:50]) + gzip.compress(LINES[50:]),
    "a.json.zst": zstd.compress(json.dumps(RECORDS).encode()),
    "step=3/r[1] é,1e5 (a).JSONL": LINES,
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(cli, name):
    write_jsonl("clean.jsonl", RECORDS)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(SAVED[name])
    assert cli("run", "input.path=clean.jsonl", "output.dir=a").code == 0
    assert cli("run", f"input.path={name}", "output.dir=b[1]=x").code == 0
    assert json.dumps(admitted("b[1]=x")) == json.dumps(admitted("a"))
    assert decisions("b[1]=x")["decision"].to_list() == ["admitted", "admitted", "ungraded", "admitted"]


@pytest.mark.parametrize(
    ("line", "detail"),
    [
        (b'{"reward": 1, "messages": [{"content": "cu', "cut off"),
        (b"[INFO] starting", "not JSON"),
        (b"[1, 2]", "not an object"),
        (b"null", "not an object"),
        (b'{"reward": 1}{"reward": 0}', "not JSON"),
        (b'{"reward": 1, "text": "\xff"}', "UTF-8"),
        (b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}", "nested"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_bad_line_costs_that_line(cli, line, detail, place):
    lines = [json.dumps(record(reward)).encode() for reward in (0, 1)]
    lines.insert(place, line)
    Path("in.jsonl").write_bytes(b"\n".join(lines))
    result = cli("run", "input.path=in.jsonl", "output.dir=out")
    assert f"in.jsonl:{place + 1}" in result.out
    assert detail in decisions("out")["detail"][place]
    assert [each["reward"] for each in admitted("out")] == [0, 1]


def test_only_the_bad_line_leaves_the_fast_path(monkeypatch):
    slow = []
    monkeypatch.setattr(json_lines, "read_record", lambda line: slow.append(line) or {})
    found = json_lines.scan_lines(
        b'{"reward":1}\n{oops\n{"reward":0,"x":2}\n', json_lines.decoder_for(request_for([Policy()]))
    )
    assert (slow, found.records) == ([b"{oops\n"], [{"reward": 1}, {}, {"reward": 0}])


def test_payload_is_copied_byte_for_byte(cli):
    line = '{"termination_reason" : "ENV_DONE","reward":1.10,"big":1e999,"n":0.10000000000000000001,"é":"\\u00e9" '
    Path("in.jsonl").write_text(line + "}\n")
    cli("run", "input.path=in.jsonl", "output.dir=out")
    assert next(Path("out/admitted").iterdir()).read_text().startswith(line + ',"training_reward":1.1,')


def test_an_input_field_with_an_added_name_is_kept(cli):
    write_jsonl("in.jsonl", [record(1, advantage=9, input_advantage=8), record(0, batch_id=float("inf")), {}])
    cli("run", "input.path=in.jsonl", "output.dir=out", "input.default_reason=ENV_DONE", "train_on_error=true")
    first, second, empty = admitted("out")
    assert (first["input_input_advantage"], first["input_advantage"], round(first["advantage"], 2)) == (9, 8, 0.71)
    assert (second["input_batch_id"], second["batch_id"], empty["training_reward"]) == (float("inf"), 0, 0)


def test_a_file_read_in_parts_gives_the_same_run(cli, monkeypatch):
    lines = [json.dumps(record(n % 3, task=n % 7, text="x" * (n * 37 % 300))) + "\n" * (1 + n % 2) for n in range(99)]
    Path("in.jsonl").write_text("".join(lines))
    cli("run", "input.path=in.jsonl", "output.dir=whole")
    monkeypatch.setattr(scan, "BLOCK", 211)
    monkeypatch.setattr(scan, "_WORTH_PROCESSES", 0)
    cli("run", "input.path=in.jsonl", "output.dir=parts")
    assert decisions("parts").equals(decisions("whole"))
    assert admitted("parts") == admitted("whole")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", json.dumps(RECORDS).encode()[:-30], "after record 3: it is cut off"),
        ("a.json", json.dumps(RECORDS).replace("}, {", "} {").encode(), "comma"),
        ("a.jsonl.gz", gzip.compress(LINES)[:-12], "cut off"),
        ("a.jsonl.zst", zstd.compress(LINES)[:-5], "cut off"),
        ("a.jsonl", LINES.decode().encode("utf-16"), "UTF-8"),
        ("a.parquet", b"PAR1 and no more", "cut off"),
        ("a.txt", LINES, "input.format"),
        ("a.jsonl", gzip.compress(LINES), "Add .gz"),
        ("a.json", json.dumps({"rollouts": RECORDS}).encode(), "under 'rollouts'"),
        ("a.jsonl", LINES.replace(b"\n", b"\r"), "carriage return"),
        ("a.json", b'{"termination_reason": {"0": "ENV_DONE"}, "reward": {"0": 1}}', "orient='records'"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_read_is_refused_by_name(cli, name, content, cause):
    Path(name).write_bytes(content)
    message = refusal(cli("run", f"input.path={name}", "output.dir=out"))
    assert name in message
    assert cause in message


def test_an_input_with_no_records_is_empty(cli):
    Path("in.json").write_text("[]")
    assert cli("run", "input.path=in.json", "output.dir=out", "groups.by=[model]").code == 4
    assert (manifest("out")["records"], decisions("out").height) == (0, 0)


def test_tau_bench(cli, real):
    cli("run", f"input.path={real}/tau-bench/gpt-4o-airline.json", "input.default_reason=ENV_DONE", "output.dir=out")
    assert (manifest("out")["decisions"], manifest("out")["groups"]) == ({"admitted": 200}, 50)
    assert cli("sql", "out", "select avg(training_reward) m from admitted", "--format=csv").out.split() == ["m", "0.42"]


DAMAGE = st.lists(
    st.tuples(st.integers(0, 400), st.integers(0, 3), st.sampled_from([*'{}[]",:\n\\', "", "\xff", "NaN"])), max_size=4
)


def damaged(text, edits):
    for at, length, insert in edits:
        text = text[:at] + insert.encode("latin-1") + text[at + length :]
    return text


@settings(max_examples=300)
@given(DAMAGE)
def test_damaged_lines_are_judged_as_the_standard_library_does(edits):
    def is_object(line):
        try:
            return isinstance(json.loads(line.decode()), dict)
        except ValueError:
            return False

    text = damaged(LINES, edits)
    found = json_lines.scan_lines(text, json_lines.decoder_for(request_for([Policy()])))
    expected = [(number, is_object(line)) for number, line in enumerate(text.split(b"\n"), 1) if line.strip()]
    assert [(n, isinstance(each, dict)) for n, each in zip(found.places.rows, found.records, strict=True)] == expected


@settings(max_examples=300)
@given(st.sampled_from(["\n", "\r\n"]), DAMAGE | st.sampled_from([[(9, 1, "}{}")], [(9, 1, ',"a":[{}\n,{}]}')]]))
def test_short_lines_read_at_once_are_read_as_one_by_one(line_break, edits):
    text = damaged(('{"step":1}' + line_break).encode() * 30, edits)
    decoder = json_lines.decoder_for(request_for([Policy()]))
    at_once = json_lines._scan_short_lines(text, decoder, 5, 70)
    assert at_once == json_lines._scan_each_line(text, decoder, 5, 70) or (edits and at_once is None)


ITEMS = [
    record(),
    record(text='}, {"task_id": ]'),
    record(calls=[record(), record()]),
    {"other": "first key"},
    123456,
    "é",
    *RECORDS,
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(ITEMS), max_size=8), st.sampled_from([None, 1]), DAMAGE, st.integers(1, 200))
def test_an_array_is_read_as_the_standard_library_does_or_refused(tmp_path_factory, items, indent, edits, chunk):
    path = tmp_path_factory.getbasetemp() / "array.json"
    path.write_bytes(text := b"[" + damaged(json.dumps([record(), *items], indent=indent).encode()[1:], edits))
    file = InputFile(str(path), "array.json", len(text), "", "json")
    try:
        expected = json.dumps(json.loads(text.decode()))
    except ValueError as error:
        assume("Extra data" not in str(error))  # Admit reads on, as in files that were joined.
        expected = None
    with pytest.MonkeyPatch.context() as patch, file.open() as stream:
        patch.setattr(json_documents, "CHUNK", chunk)
        patch.setattr(json_arrays, "CHUNK", chunk)
        try:
            lines = b"".join(json_documents.as_lines(file, stream, "array")).splitlines()
            found = json.dumps([json.loads(line.decode()) for line in lines])
        except (Refused, UnicodeDecodeError):
            found = None
    assert found == expected


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_alike_records_is_split_without_parsing(cli, monkeypatch, indent):
    records = [record(n % 2, calls=[record()] * 3, text="x" * n) for n in range(200)]
    Path("in.json").write_text(json.dumps(records, indent=indent))
    monkeypatch.setattr(json_arrays, "CHUNK", 1000)
    monkeypatch.setattr(json_documents, "_parsed_values", None)
    with (file := InputFile("in.json", "in.json", 0, "", "json")).open() as stream:
        assert list(map(json.loads, b"".join(json_documents.as_lines(file, stream, "array")).splitlines())) == records


@pytest.mark.parametrize("name", ["in.jsonl", "in.jsonl.gz"])
def test_a_fingerprint_is_the_same_from_a_scan_as_on_its_own(cli, monkeypatch, name):
    for module in (scan, spans):
        monkeypatch.setattr(module, "BLOCK", 100)
    Path(name).write_bytes(gzip.compress(LINES * 9) if name.endswith("gz") else LINES * 9)
    run = ("run", f"input.path={name}", "output.dir=out")
    cli(*run)
    assert "already there" in cli(*run).out


@pytest.mark.parametrize("layout", ["{}\n{}\n{}", "[{}, {}, {}]"])
def test_the_limit_on_nesting(cli, layout):
    values = ["[" * 499 + "]" * 499, json.dumps("[" * 900 + "]" * 900), '[{"a":' * 250 + "1" + "}]" * 250]
    Path("in.json").write_text(layout.format(*(json.dumps(record(x="?")).replace('"?"', value) for value in values)))
    cli("run", "input.path=in.json", "output.dir=out")
    assert decisions("out")["decision"].to_list() == ["admitted", "admitted", "invalid"]
    assert cli("sql", "out", "select count(x) n from admitted", "--format=csv").out.split() == ["n", "2"]


@pytest.mark.parametrize(
    "kept",
    [["a", "b", "c", "d"], ["a\0b", "", "é", "\ud83d"], [1, 2, 0.5, 2**60], [1, 2, True, None], [None, None, 7, 2**70]],
)
def test_a_field_s_values_do_not_depend_on_where_its_column_is_cut(run_of, monkeypatch, kept):
    records = [record(x=value, pad="x" * 20) for value in kept]
    whole = decisions(run_of(records, "input.keep=[x]", name="a")).select("x")
    monkeypatch.setattr(json_collector, "_PACKED_TOGETHER", 1)
    monkeypatch.setattr(json_text, "CHUNK", 100)
    assert decisions(run_of(records, "input.keep=[x]", name="b")).select("x").equals(whole)
    assert whole.equals(admit(records, Policy(input={"keep": ["x"]})).select("x"))


def test_short_and_long_records_are_written_alike(run_of):
    records = [record(n / 3, task=n % 2, text='"a,b"\n' * n) for n in range(7)]
    short = admitted(run_of(records, name="a"))
    long = admitted(run_of([each | {"pad": "x" * 2000} for each in records], name="b"))
    assert [each | {"pad": "x" * 2000} for each in short] == long
