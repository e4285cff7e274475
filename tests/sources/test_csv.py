import csv
import gzip
import io
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline import Policy, Refused
from pipeline.sources.csv import rows as csv_rows
from pipeline.sources.files import InputFile
from pipeline.sources.request import request_for
from tests.support import admitted, decisions, refusal

CLEAN = "task_id,termination_reason,reward,output_tokens,note\n"
CLEAN += '007,ENV_DONE,0.5,12,"a;b\nc"\n007,ENV_DONE,1,,é\n7,TIMEOUT,,3,\n'
SEMICOLONS = "task_id;termination_reason;reward;output_tokens;note\n"
SEMICOLONS += '007;ENV_DONE;0,5;12;"a;b\nc"\n007;ENV_DONE;1;;é\n7;TIMEOUT;;3;\n'
SAVED = {
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n0", "\r\n0").replace("\n7", "\r\n7"),
    "cr.csv": CLEAN.replace("\n0", "\r0").replace("\n7", "\r7"),
    "all-quoted.csv": CLEAN.replace("007,ENV_DONE,1,,é", '"007","ENV_DONE","1","","é"'),
    "empty-rows.csv": CLEAN.replace("\n007", "\n\n,,,,\n007") + ",,,,\n \n",
    "joined.csv": CLEAN.replace("7,TIMEOUT", "\ufeff" + CLEAN.partition("007")[0] + "7,TIMEOUT"),
    "title.csv": "JobInput, by reward\nexported today\n\n" + CLEAN,
    "header.csv": CLEAN.replace("task_id,termination_reason,reward", "Task ID, Termination Reason ,REWARD"),
    "semicolons.csv": "sep=;\n" + SEMICOLONS,
    "spaced.csv": CLEAN.replace(",", ", "),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "trailing.csv": CLEAN.replace("\n0", ",\n0").replace("\n7", ",\n7")[:-1] + ",",
    "a.csv.gz": CLEAN,
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(cli, name):
    Path(name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(SAVED[name].encode()))
    assert cli("run", f"input.path={name}", "output.dir=out", "advantage.estimator=dr_grpo").code == 0
    assert decisions("out").select("row", "task_id", "decision").rows() == [
        (1, "007", "admitted"),
        (2, "007", "admitted"),
        (3, "7", "timeout"),
    ]
    assert [tuple(each.values()) for each in admitted("out")] == [
        ("007", "ENV_DONE", 0.5, 12, "a;b\nc", 0.5, 0.5, -0.25, 0, 0),
        ("007", "ENV_DONE", 1.0, None, "é", 1.0, 1.0, 0.25, 0, 0),
    ]


@pytest.mark.parametrize("row", ["8,ENV_DONE,0,5,12,x", "8,ENV_D", '8,ENV_DONE,1,2,"cut off'])
def test_a_last_row_of_the_wrong_shape_is_invalid(cli, row):
    Path("in.csv").write_text(CLEAN + row)
    cli("run", "input.path=in.csv", "output.dir=out")
    assert decisions("out")["decision"].to_list() == ["admitted", "admitted", "timeout", "invalid"]


@pytest.mark.parametrize("last", ["Output Tokens", ""])
def test_a_repeated_header_is_no_record(cli, last):
    Path("in.csv").write_text((f"termination_reason,reward,{last}\n" + "ENV_DONE,1,\n" * 40) * 3)
    cli("run", "input.path=in.csv", "output.dir=out")
    assert (decisions("out").height, admitted("out")[-1]["reward"]) == (120, 1.0)


def test_versions_stay_text_and_padded_numbers_do_not(cli):
    Path("in.csv").write_text("termination_reason,reward,python,cost\nENV_DONE,0.50,3.10,0.50\nENV_DONE,0.5,3.9,1.25\n")
    cli("run", "input.path=in.csv", "output.dir=out")
    assert [admitted("out")[0][name] for name in ("reward", "python", "cost")] == [0.5, "3.10", 0.5]


def test_payload_columns_are_numbers_only_where_nothing_is_lost(cli):
    Path("in.csv").write_text(
        "termination_reason,reward,a,b,c,d\nENV_DONE,1,1,007,12e3,1" + "0" * 25 + "\nENV_DONE,0,2.5,8,4,1\n"
    )
    cli("run", "input.path=in.csv", "output.dir=out", "input.keep=[a]", "where=a < 2")
    assert [admitted("out")[0][name] for name in "abcd"] == [1.0, "007", "12e3", "1" + "0" * 25]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "input.encoding"),
        (CLEAN.replace(",é", ',"open').encode() + b"8,ENV_DONE,1,1,x\n", "broken quoting in record 2"),
        (CLEAN.replace("note", "reward").encode(), "2 columns named reward"),
        (SEMICOLONS.replace("12", "1.000").encode(), "1.000"),
        (b"a,b\n1,2\n", "no header row"),
    ],
)
def test_an_ambiguous_file_is_refused(cli, content, cause):
    Path("in.csv").write_bytes(content)
    assert cause in refusal(cli("run", "input.path=in.csv", "output.dir=out"))


@pytest.mark.parametrize("chunk", [1, 30, 10_000])
def test_regular_and_irregular_stretches_read_alike(cli, monkeypatch, chunk):
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", chunk)
    odd = ['ENV_DONE,1,"a\nb"', "", ",,", "ENV_DONE,1,x,y", "ENV_DONE,1", "ENV_DONE,1, #c "]
    Path("in.csv").write_text(
        "\n".join(["termination_reason,reward,note", *["ENV_DONE,1,"] * 60, *odd, *["ENV_DONE,1,z"] * 9])
    )
    cli("run", "input.path=in.csv", "output.dir=out", "input.max_invalid_rate=1")
    assert [each["note"] for each in admitted("out")] == [None] * 60 + ["a\nb", " #c "] + ["z"] * 9
    assert decisions("out").filter(decision="invalid")["row"].to_list() == [62, 63]


def test_ids_and_long_decimals_keep_their_meaning(cli):
    pi = "3.14159265358979323846"
    Path("in.csv").write_text(
        f"task_id,problem,termination_reason,reward,answer\n7.0,1.1,ENV_DONE,1,{pi}\n7,1.10,ENV_DONE,0,1\n"
    )
    cli("run", "input.path=in.csv", "output.dir=out", "groups.by=[problem]")
    assert decisions("out").select("task_id", "group_index").rows() == [("7", 0), ("7", 1)]
    assert admitted("out")[0]["answer"] == pi


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig", "UTF8"])
def test_a_named_encoding(cli, encoding):
    run = ("run", "input.path=in.csv", f"input.encoding={encoding}")
    Path("in.csv").write_bytes(content := (CLEAN + "7,TIMEOUT,,3,é\n" * 9000).encode(encoding))
    cli(*run, "output.dir=out")
    assert (admitted("out")[1]["note"], decisions("out").height) == ("é", 9003)
    Path("in.csv").write_bytes(content + b"7,TIMEOUT,,3,\x81\n")
    assert f"not {encoding} text" in refusal(cli(*run))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.text(',;"\r\n\t x=', min_size=1), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_in_a_cell_survives(cli, notes, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [("note", "termination_reason", "reward"), *((n, "ENV_DONE", 1) for n in notes)]
    )
    Path("in.csv").write_bytes(text.getvalue().encode())
    assert cli("run", "input.path=in.csv", "output.dir=out", "output.overwrite=true").code == 0
    assert [each["note"] for each in admitted("out")] == notes


def test_a_late_value_changes_its_whole_column_s_type(cli, monkeypatch):
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", 100)
    rows = ["task_id,termination_reason,reward,a,b,c", *["7.0,ENV_DONE,1,1,,2"] * 200, "x,ENV_DONE,1,0.5,true,007"]
    Path("in.csv").write_text("\n".join(rows))
    cli("run", "input.path=in.csv", "output.dir=out")
    found = [[each[name] for name in ("task_id", "a", "b", "c")] for each in admitted("out")]
    assert found == [["7.0", 1.0, None, "2"]] * 200 + [["x", 0.5, True, "007"]]


CELLS = st.sampled_from(["", "a", "é ", '""', '"a,b"', '"a""b"', '"\r\n"', '"a\n\nb\r"', '""""', " ", "#"])
FAULTS = st.sampled_from(['"', 'a"b', '"a"b', ",", "\r", "\n", "\ufeff", ' "a"'])
ROWS = st.lists(st.tuples(CELLS, CELLS, st.sampled_from(["\n", "\r\n"])).map(lambda row: f"{row[0]},{row[1]}{row[2]}"))


@settings(max_examples=400)
@given(ROWS, st.lists(st.tuples(st.integers(0, 40), FAULTS), max_size=2), st.integers(1, 60))
def test_the_fast_reader_agrees_with_the_careful_one(tmp_path_factory, rows, faults, chunk):
    text = "".join(rows)
    for at, fault in faults:
        text = text[:at] + fault + text[at:]
    (path := tmp_path_factory.getbasetemp() / "in.csv").write_bytes(f"reward,note\n{text}".encode())

    def read():
        try:
            with csv_rows.rows_of(InputFile(str(path), "in.csv", 0, "", "csv"), request_for([Policy()])) as found:
                return [row for frame in found.frames() for row in frame.rows()], found.details
        except Refused as refused:
            return str(refused)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_rows, "SEARCHED_LINES", 1)
        with pytest.MonkeyPatch.context() as slow:
            slow.setattr(csv_rows, "_regular_records", lambda *_: None)
            expected = read()
        patch.setattr(csv_rows, "_CHUNK_BYTES", chunk)
        assert read() == expected
