"""A series hands each record over once, whatever the calls find and however they end."""

import contextlib
import gzip
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import threading
import time
from pathlib import Path

import polars as pl
import pytest

from pipeline import Recorder, Refused, open_run, storage
from pipeline.cli.main import main
from pipeline.config.settings import validate_settings
from pipeline.runs import destination
from pipeline.runs.folder import open_folder
from pipeline.runs.job import run_job
from pipeline.runs.records import Place, RecordReader
from pipeline.runs.series import changes
from pipeline.runs.series import job as series_job
from pipeline.sources import scan, spans
from tests.support import ADMIT, ROOT, admitted, decisions, manifest, record, refusal, write_jsonl

CALL = ("run", "input.path=in", "output.dir=series", "output.incremental=true")
FIXTURES = ROOT / "tests/importers/fixtures"


@pytest.fixture(autouse=True)
def input_folder(cli):
    os.mkdir("in")


def group(task, rewards=(1, 0), **fields):
    return [record(reward, task=task, trajectory_id=f"{task}{n}", **fields) for n, reward in enumerate(rewards)]


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)


def append(path, text):
    with open(path, "a") as file:
        file.write(text if isinstance(text, str) else lines(text))


def decided(run="series"):
    return open_run(run).decisions.select("trajectory_id", "decision").rows()


def handed_over(start=0, key="trajectory_id"):
    return [[each[key] for each in batch.to_dicts()] for batch in open_run("series").batches(start=start)]


def fetched(run="series"):
    places = [Place(*place) for place in open_run(run).decisions.select("source", "row").rows()]
    with RecordReader(open_folder(run)) as reader:
        return reader.fetch(places)


@pytest.mark.parametrize("payload", ["true", "false"])
def test_each_call_adds_what_is_new_and_the_numbers_go_on(cli, payload):
    call = (*CALL, "batch.size=1", f"output.payload={payload}")
    assert (cli(*call).code, os.listdir()) == (4, ["in"])
    write_jsonl("in/1.jsonl", group("a") + group("b"))
    assert cli(*call).code == 0
    nothing = cli(*call)
    assert (nothing.code, os.listdir("series")) == (4, ["0"])
    assert nothing.out.startswith("Nothing is new")
    append("in/1.jsonl", group("c"))
    write_jsonl("in/2.jsonl", group("d") + group("a")[:1])
    assert cli(*call).code == 0

    assert decisions("series/1").select("source", "row", "decision", "group_key", "group_index", "batch_id").rows() == [
        *(("1.jsonl", row, "admitted", 2, 2, 2) for row in (5, 6)),
        *(("2.jsonl", row, "admitted", 3, 3, 3) for row in (1, 2)),
        ("2.jsonl", 3, "duplicate", None, None, None),
    ]
    assert handed_over(start=1) == [["b0", "b1"], ["c0", "c1"], ["d0", "d1"]]
    whole = open_run("series")
    assert [whole.manifest[key] for key in ("records", "groups", "batches")] == [9, 4, 4]
    assert whole.sql("select count(*) from records").item() == 9
    assert whole.sql("select count(*) from (from admitted)").item() == 8
    assert cli("export", "series", "--to=batches").code == 0
    assert [each["trajectory_id"] for each in admitted("series/1")] == ["c0", "c1", "d0", "d1"]
    assert cli(*call).code == 4


@pytest.mark.parametrize("command", [("explain", "a0"), ("eval",), ("report",), ("diff", "series"), ("sql",)])
def test_every_command_reads_a_series_whose_runs_differ_in_their_fields(cli, command):
    write_jsonl("in/1.jsonl", group("a", kept=1) + group("b", [1], kept=2))
    cli(*CALL, "groups.size=2", "input.keep=[kept]")
    write_jsonl("in/2.jsonl", group("c", kept="text", step=3))
    cli(*CALL, "groups.size=2", "input.keep=[kept]")
    assert open_run("series").decisions["kept"].to_list() == ["1", "1", "2", "text", "text"]
    assert cli(command[0], "series", *command[1:]).code == 0


def test_a_capture_is_pending_until_its_ready_copy_comes(cli):
    write_jsonl("in/1.jsonl", [{"trajectory_id": "a0", "task_id": "a", "status": "RUNNING"}])
    assert cli(*CALL).code == cli(*CALL).code == 4
    assert decided() == decided("series/0") == [("a0", "pending")]
    append("in/1.jsonl", group("a"))
    assert cli(*CALL).code == 0
    assert decided() == [("a0", "duplicate"), ("a0", "admitted"), ("a1", "admitted")]
    assert open_run("series").manifest["decisions"] == {"duplicate": 1, "admitted": 2}


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_a_short_group_waits_and_is_then_judged_as_it_is(cli, calls):
    call = (*CALL, "groups.size=3", f"groups.max_wait_runs={calls}")
    first, second, late = group("a", (1, 0, 1))
    write_jsonl("in/1.jsonl", [first, second])
    for _ in range(calls):
        assert cli(*call).code == 4
        append("in/1.jsonl", [first, second])  # Copies neither fill the group nor make it wait longer.
    assert cli(*call).code == 0
    append("in/1.jsonl", [late])
    cli(*call, "groups.max_wait_runs=0")
    assert handed_over() == [["a0", "a1"], ["a2"]]


def test_the_remainder_joins_the_next_batch_with_its_whole_baseline(cli):
    settings = ("batch.size=2", "batch.drop_last=true", "advantage.keep_in_baseline=truncation")
    cut_off = record(1, "TRUNCATION", "a", trajectory_id="cut")
    write_jsonl("in/1.jsonl", [*group("a"), cut_off, record(None, "ERROR", "a", trajectory_id="crash")])
    limit = "failure_limit.max_failures=1"
    assert cli(*CALL, *settings, limit).code == 4
    write_jsonl("in/2.jsonl", [cut_off, *group("b"), record(None, "ERROR", "b", trajectory_id="another")])
    assert cli(*CALL, *settings, limit).code == 0
    cli("run", "input.path=in", "output.dir=once", *settings)
    assert admitted("series/1") == admitted("once")
    whole = open_run("series").decisions
    assert whole["trajectory_id"].to_list() == ["cut", "crash", "a0", "a1", "cut", "b0", "b1", "another"]
    assert whole["group_key"].to_list()[:5] == [0, 0, 0, 0, None]


def test_a_call_that_trips_consumes_nothing(cli):
    write_jsonl("in/1.jsonl", group("a"))
    cli(*CALL)
    write_jsonl("in/2.jsonl", group("b"))
    write_jsonl("in/outage.jsonl", [record(None, "ERROR", "c")] * 30)
    assert cli(*CALL).code == cli(*CALL).code == 3
    assert (sorted(os.listdir("series")), handed_over()) == (["0", "1"], [["a0", "a1"]])
    assert open_run("series").manifest["decisions"] == {"error": 30, "withheld": 2, "admitted": 2}
    os.unlink("in/outage.jsonl")
    assert cli(*CALL).code == 0
    assert (sorted(os.listdir("series")), handed_over()) == (["0", "1"], [["a0", "a1"], ["b0", "b1"]])


def test_unchanged_files_and_earlier_lines_are_not_read_again(cli, monkeypatch):
    write_jsonl("in/1.jsonl", group("a") + group("b", [1]))
    Path("in/2.jsonl.gz").write_bytes(gzip.compress(lines([record(status="RUNNING", trajectory_id="x")]).encode()))
    cli(*CALL, "groups.size=2")
    size = os.path.getsize("in/1.jsonl")
    append("in/1.jsonl", group("b")[1:])
    os.utime("in/2.jsonl.gz")
    read, start_scan = [], scan.start_scan

    def noting(files, *arguments, **options):
        read.extend((file.source, file.start) for file in files)
        return start_scan(files, *arguments, **options)

    monkeypatch.setattr(scan, "start_scan", noting)
    cli(*CALL, "groups.size=2")
    assert read == [("1.jsonl", size)]
    assert handed_over(start=1) == [["b0", "b1"]]


def test_a_line_counts_once_it_is_whole(cli):
    text = lines(group("a", (1, 0, 1)))
    cuts = [20, text.index("\n"), text.index("\n") + 1, text.index("\n") + 9, len(text)]
    for start, end, code in zip([0, *cuts], cuts, [4, 0, 4, 4, 0], strict=False):
        append("in/1.jsonl", text[start:end])
        assert cli(*CALL).code == code
    assert open_run("series").decisions.select("row", "trajectory_id").rows() == [(1, "a0"), (2, "a1"), (3, "a2")]


def test_growth_across_the_blocks_of_a_fingerprint(cli, monkeypatch):
    for module in (changes, scan, spans):
        monkeypatch.setattr(module, "BLOCK", 250)
    for task in "abcde":
        append("in/1.jsonl", group(task))
        assert cli(*CALL).code == 0
    os.utime("in/1.jsonl")
    assert fetched() == [each for task in "abcde" for each in group(task)]


def test_lines_that_come_during_a_call_are_left_for_the_next(cli, monkeypatch):
    append("in/1.jsonl", group("a"))
    start_scan = scan.start_scan

    def after_more_lines(*arguments, **options):
        append("in/1.jsonl", group("b"))
        return start_scan(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(scan, "start_scan", after_more_lines)
        assert cli(*CALL).code == 0
    assert cli(*CALL).code == 0
    assert handed_over() == [["a0", "a1"], ["b0", "b1"]]


WRITERS = {
    "jsonl": write_jsonl,
    "jsonl.gz": lambda path, records: Path(path).write_bytes(gzip.compress(lines(records).encode(), mtime=0)),
    "json": lambda path, records: Path(path).write_text(json.dumps(records)),
    "parquet": lambda path, records: pl.DataFrame(records).write_parquet(path),
    "csv": lambda path, records: pl.DataFrame(records).write_csv(path),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_may_be_deleted_once_its_records_are_final_and_may_never_change(cli, kind):
    call = (*CALL, "groups.size=2")
    WRITERS[kind](f"in/1.{kind}", group("a") + group("b")[:1])
    cli(*call)
    os.rename(f"in/1.{kind}", "aside")
    assert "is gone, with 1 waiting record" in refusal(cli(*call))
    WRITERS[kind](f"in/1.{kind}", group("a", (0, 0)) + group("b"))
    assert f"1.{kind} has changed" in refusal(cli(*call))
    os.rename("aside", f"in/1.{kind}")
    WRITERS[kind](f"in/2.{kind}", group("b")[1:])
    assert cli(*call).code == 0
    os.unlink(f"in/1.{kind}")
    os.unlink(f"in/2.{kind}")
    assert cli(*call).code == 4
    assert handed_over() == [["a0", "a1"], ["b0", "b1"]]


def test_waiting_records_of_a_deleted_file_can_be_given_up(cli):
    write_jsonl("in/1.jsonl", group("a") + group("b")[:1])
    cli(*CALL, "groups.size=2")
    os.unlink("in/1.jsonl")
    assert "gave up its 1 waiting record" in cli(*CALL, "groups.size=2", "output.overwrite=true").out
    assert cli(*CALL).out.startswith("Nothing is new")
    assert decided() == [("a0", "admitted"), ("a1", "admitted"), ("b0", "invalid")]


@pytest.mark.parametrize("change", ["input.grades=grades.jsonl", "train_on_error=true"])
@pytest.mark.parametrize("quiet_nights", [0, 1])
def test_a_final_record_of_a_leftover_group_never_becomes_eligible(cli, change, quiet_nights):
    call = (*CALL, "groups.size=3", "batch.size=2", "batch.drop_last=true", "advantage.estimator=dr_grpo")
    write_jsonl("in/1.jsonl", group("a", [1, 0, None]))
    cli(*call)
    write_jsonl("grades.jsonl", [{"trajectory_id": "a2", "reward": 1}])
    for _ in range(quiet_nights):
        cli(*call, change)
    write_jsonl("in/2.jsonl", group("b", [1, 0, 0]))
    assert cli(*call, change).code == 0
    of_a = open_run("series").decisions.filter(task_id="a").sort("trajectory_id")
    assert of_a.select("decision", "advantage").rows() == [("admitted", 0.5), ("admitted", -0.5), ("ungraded", None)]


@pytest.mark.parametrize("payload", ["true", "false"])
def test_sql_reads_a_field_whose_shape_differs_between_runs(cli, payload):
    for number, content in enumerate(["4", [{"type": "text", "text": "5"}]]):
        append("in/1.jsonl", group(f"t{number}", [1], messages=[{"role": "assistant", "content": content}]))
        cli(*CALL, f"output.payload={payload}")
    found = open_run("series").sql("select task_id, messages[1].content::text from admitted").rows()
    assert found == [("t0", '"4"'), ("t1", '[{"type":"text","text":"5"}]')]


def test_explain_uses_the_policy_of_the_records_own_run(cli):
    append("in/1.jsonl", group("a"))
    cli(*CALL)
    append("in/1.jsonl", group("b"))
    cli(*CALL, "advantage.estimator=rloo")
    assert "by grpo" in cli("explain", "series", "a0").out
    assert "by rloo" in cli("explain", "series", "b0").out


def test_the_report_reads_the_conversations_that_are_left(cli):
    write_jsonl("in/1.jsonl", group("old"))
    cli(*CALL)
    os.unlink("in/1.jsonl")
    messages = [{"role": "assistant", "content": "Error: the sandbox could not be reached."}]
    write_jsonl("in/2.jsonl", [each for task in "abcde" for each in group(task, messages=messages)])
    cli(*CALL)
    assert "same_last_reply" in cli("report", "series", "--json").out


def test_only_the_first_call_refuses_grades_that_match_nothing(cli):
    call = (*CALL, "input.grades=grades.jsonl")
    write_jsonl("in/1.jsonl", group("a"))
    write_jsonl("grades.jsonl", [{"trajectory_id": "A-0", "reward": 0.5}])
    assert "no grade has the trajectory_id" in refusal(cli(*call))
    write_jsonl("grades.jsonl", [{"trajectory_id": "a0", "reward": 0.5}])
    assert cli(*call).code == 0
    write_jsonl("in/2.jsonl", group("b"))
    assert cli(*call).code == 0


def test_moved_and_renamed_files_are_not_new_even_without_ids(cli):
    write_jsonl("in/1.jsonl", [record(1, n=1), record(0, n=2)])
    write_jsonl("in/2.jsonl", [record(1, task="b", n=3)])
    cli(*CALL)
    os.renames("in/1.jsonl", "in/done/old.jsonl")
    os.renames("in/2.jsonl", "in/done/grown.jsonl")
    append("in/done/grown.jsonl", [record(1, task="c", n=4)])
    cli(*CALL)
    os.rename("in", "elsewhere")
    assert cli(*CALL, "input.path=elsewhere").code == 4
    assert handed_over(key="n") == [[1, 2, 3], [4]]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_renamed_file_of_any_kind_is_known_by_its_content(cli, kind):
    WRITERS[kind](f"in/1.{kind}", [record(1, n=1), record(0, n=2)])
    cli(*CALL)
    os.rename(f"in/1.{kind}", f"in/old.{kind}")
    WRITERS[kind](f"in/2.{kind}", [record(1, n=1), record(0, n=4)])
    cli(*CALL)
    assert handed_over(key="n") == [[1, 2], [1, 4]]
    assert [each["n"] for each in fetched()] == [1, 2, 1, 4]


def test_a_trip_is_cleared_once_its_files_are_gone(cli):
    write_jsonl("in/outage.jsonl", [record(None, "ERROR")] * 30)
    assert cli(*CALL).code == 3
    os.unlink("in/outage.jsonl")
    assert (cli(*CALL).code, open_run("series").manifest["status"], handed_over()) == (4, "empty", [])
    write_jsonl("in/1.jsonl", group("a"))
    assert (cli(*CALL).code, handed_over()) == (0, [["a0", "a1"]])


def test_waiting_records_keep_their_order_measures_and_late_grades(cli):
    call = (*CALL, "groups.size=2", "input.order_by=at", "measures=[turns]", "input.grades=grades.jsonl")
    reply = {"role": "assistant", "content": "4"}
    write_jsonl("grades.jsonl", [{"trajectory_id": "late", "reward": None}])
    write_jsonl("in/1.jsonl", [record(None, trajectory_id="late", at=9, messages=[reply, reply])])
    assert cli(*call).code == 4
    append("grades.jsonl", [{"trajectory_id": "late", "reward": 0.5}])
    append("in/1.jsonl", [record(0, trajectory_id="early", at=1, messages=[reply])])
    assert cli(*call).code == 0
    assert decisions("series/1").select("trajectory_id", "reward", "turns").rows() == [
        ("early", 0, 1),
        ("late", 0.5, 2),
    ]


@pytest.mark.parametrize("finishes", [True, False])
def test_a_harbor_trial_that_is_still_running(cli, finishes):
    shutil.copytree(FIXTURES / "harbor/job", "in/job")
    result = Path("in/job/passed/result.json").rename("aside.json")
    summary = json.loads(Path("in/job/result.json").read_text()) | {"trial_results": []}
    Path("in/job/result.json").write_text(json.dumps(summary | {"finished_at": None}))
    call = (*CALL, "failure_limit.window=null")
    for _ in range(2):
        cli(*call)
        assert open_run("series").manifest["decisions"]["pending"] == 1
    if finishes:
        result.rename("in/job/passed/result.json")
    Path("in/job/result.json").write_text(json.dumps(summary | {"finished_at": "2026-01-01T00:00:00"}))
    cli(*call)
    assert sorted(decided()) == as_one_run(cli)
    assert [each["trajectory_id"] for each in fetched()] == [name for name, _ in decided()]
    assert cli(*call).out.startswith("Nothing is new")


def test_a_finished_jobs_folder_is_not_opened_again_until_it_changes(cli, monkeypatch):
    call = (*CALL, "failure_limit.window=null")
    shutil.copytree(FIXTURES / "harbor/job", "in/first")
    os.rename("in/first/passed", "aside")
    Path("in/first/result.json").unlink()
    cli(*call)
    shutil.copytree(FIXTURES / "harbor_tools/job", "in/second")
    opened, open_raw = [], storage.open_raw
    monkeypatch.setattr(storage, "open_raw", lambda path: opened.append(path) or open_raw(path))
    cli(*call)
    assert {Path(path).relative_to(Path.cwd() / "in").parts[0] for path in opened if "/in/" in path} == {"second"}
    os.rename("aside", "in/first/passed")
    cli(*call)
    assert sorted(decided()) == as_one_run(cli)


def test_one_of_several_patterns_may_match_nothing(cli):
    write_jsonl("in/a-1.jsonl", group("a"))
    assert cli(*CALL, "input.path=[in/a-*.jsonl,in/b-*.jsonl]").code == 0
    assert "does not exist" in refusal(cli(*CALL, "input.path=absent"))


def test_a_compressed_file_that_grows(cli):
    for task in "abc":
        with gzip.open("in/1.jsonl.gz", "at") as file:
            file.write(lines([record(1, task=task), record(0, task=chr(ord(task) + 1))]))
        cli(*CALL, "groups.size=2", "groups.min_size=1")
    assert handed_over(key="task_id") == [["a", "b", "b"], ["c", "c"]]
    assert [each["task_id"] for each in fetched()] == open_run("series").decisions["task_id"].to_list()


def test_a_folder_field_that_only_earlier_lines_lack(cli):
    write_jsonl("in/step=3/1.jsonl", group("a"))
    cli(*CALL, "output.payload=false")
    append("in/step=3/1.jsonl", group("b", step=4))
    cli(*CALL, "output.payload=false")
    assert handed_over(key="step") == [[3, 3], [4, 4]]


def test_a_series_is_not_mixed_with_other_runs_and_keeps_what_a_record_is(cli):
    write_jsonl("in/1.jsonl", group("a", score=1) + group("b", [1], score=1))
    cli("run", "input.path=in", "output.dir=one")
    cli("sweep", "input.path=in", "output.dir=swept", "batch.size=1,2")
    assert "a single run" in refusal(cli(*CALL, "output.dir=one"))
    assert "a sweep" in refusal(cli(*CALL, "output.dir=swept"))
    cli(*CALL, "groups.size=2")
    assert "output.incremental=true" in refusal(cli(*CALL[:-1], "output.overwrite=true"))
    assert "never replaced" in refusal(cli("sweep", *CALL[1:-1], "batch.size=1,2", "output.overwrite=true"))
    assert "input.columns differs" in refusal(cli(*CALL, "input.columns.reward=score"))
    assert "need score" in refusal(cli(*CALL, "input.keep=[score]"))
    assert "settings differ" in cli(*CALL, "train_on_timeout=true").out
    shutil.rmtree("series/0")
    assert "no run 0" in refusal(cli(*CALL))


def test_a_missing_state_file_is_refused_and_a_missing_payload_is_not(cli):
    write_jsonl("in/1.jsonl", group("a"))
    cli(*CALL)
    shutil.rmtree("series/0/admitted")
    append("in/1.jsonl", group("b"))
    assert cli(*CALL).code == 0
    assert handed_over(start=1) == [["b0", "b1"]]
    with pytest.raises(Refused, match=r"is missing.*start=1"):
        handed_over()
    append("in/1.jsonl", group("a"))
    shutil.rmtree("series/0/series")
    assert "put the file back" in refusal(cli(*CALL))


def as_one_run(cli, name="once"):
    cli("run", "input.path=in", f"output.dir={name}", "failure_limit.window=null")
    return sorted(decided(name))


@pytest.mark.parametrize("fixture", ["verl", "traces", "verifiers", "inspect", "harbor", "terminal_bench"])
def test_an_importers_files_arrive_one_by_one_and_their_lines_in_halves(cli, fixture):
    # A tool writes its metadata before its results, and a summary after what it sums up.
    files = [path for path in (FIXTURES / fixture).rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: (path.stem.startswith("result"), -len(path.parts), path)):
        target = Path("in", path.relative_to(FIXTURES / fixture))
        target.parent.mkdir(parents=True, exist_ok=True)
        content = path.read_bytes()
        for end in (len(content) * 2 // 3, None) if path.suffix == ".jsonl" else (None,):
            target.write_bytes(content[:end])
            if path.stem.startswith("result") or fixture in ("verl", "traces", "inspect"):
                assert cli(*CALL, "failure_limit.window=null").code in (0, 4)
    assert sorted(decided()) == as_one_run(cli)
    assert [each["trajectory_id"] for each in fetched()] == [name for name, _ in decided()]


def test_a_document_that_its_tool_writes_anew_in_another_order(cli):
    log = json.loads((FIXTURES / "inspect/sums.json").read_text())
    samples = [log["samples"][0] | {"id": number, "uuid": f"sample-{number}"} for number in range(6)]
    for so_far in (samples[2:4], samples[3:0:-1], samples):
        Path("in/sums.json").write_text(json.dumps(log | {"samples": so_far}))
        assert cli(*CALL, "failure_limit.window=null").code in (0, 4)
    assert sorted(decided()) == as_one_run(cli)
    assert [each["trajectory_id"] for each in fetched()] == [name for name, _ in decided()]
    for score in (score for sample in samples for score in sample.get("scores", {}).values()):
        score["value"] = 0.25
    Path("in/sums.json").write_text(json.dumps(log | {"samples": samples}))
    assert "now has 0.25" in refusal(cli(*CALL))


def test_recorders_that_are_still_writing(cli):
    def work(worker):
        for number in range(150):
            with Recorder("in").rollout(task_id=f"{worker}-{number // 2}", text="x" * 9000) as rollout:
                rollout.complete(reward=number % 2)
            time.sleep(0.002)

    workers = [threading.Thread(target=work, args=(number,)) for number in range(2)]
    for worker in workers:
        worker.start()
    call = (*CALL, "groups.size=2", "groups.max_wait_runs=1000")
    while any(worker.is_alive() for worker in workers):
        assert cli(*call).code in (0, 4)
    cli(*call)
    whole = open_run("series")
    assert (whole.manifest["decisions"], whole.manifest["groups"]) == ({"admitted": 300}, 150)
    assert len({name for batch in handed_over() for name in batch}) == 300


def test_calls_at_once_take_turns():
    write_jsonl("in/1.jsonl", group("a"))
    calls = [subprocess.Popen([*ADMIT, *CALL], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(3)]
    assert sorted(call.wait() for call in calls) == [0, 4, 4]
    assert handed_over() == [["a0", "a1"]]


def test_kill_9_at_random_moments(cli):
    context, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(["pipeline.runs.series.job", "pipeline.cli.hydra.app", "pipeline.cli.commands.run"])
    window, runs, outcomes = 0.1, 0, []
    while len(outcomes) < 20 or len(set(outcomes)) < 2:
        append("in/1.jsonl", group(f"t{len(outcomes)}-"))
        shutil.rmtree(".series.admit/scratch", ignore_errors=True)
        call = context.Process(target=main, args=(list(CALL),))
        call.start()
        while call.is_alive() and not os.path.exists(".series.admit/scratch"):
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, window))
        call.kill()
        call.join()
        outcomes.append(os.path.exists(f"series/{runs}"))
        runs += outcomes[-1]
        # The window follows a call's length on this machine, so that kills land on both sides of its commit.
        window *= 0.8 if outcomes[-1] else 1.3
    cli(*CALL)
    expected = [each["trajectory_id"] for number in range(len(outcomes)) for each in group(f"t{number}-")]
    assert [name for batch in handed_over() for name in batch] == expected
    assert sorted(os.listdir()) == ["in", "series"]


def random_files(rng):
    """Whole groups of four, scattered over three files, with captures before them and copies after."""
    events = []
    for task in range(rng.randint(3, 9)):
        for attempt in range(4):
            reason = rng.choice(["ENV_DONE"] * 5 + ["TRUNCATION", "ERROR", "STALE"])
            each = record(rng.choice([0, 0.5, 1]), reason, f"t{task}", trajectory_id=f"{task}-{attempt}")
            events += [each] * rng.choice([1, 1, 1, 2, 3])
            events += [each | {"status": "RUNNING", "reward": None}] * (rng.random() < 0.3)
    rng.shuffle(events)
    return {f"in/{number}.jsonl": lines(events[number::3]) for number in range(3)}


class Killed(BaseException):
    pass


def kill(*_, **__):
    raise Killed


@pytest.mark.parametrize("seed", range(25))
def test_any_cut_into_nights_admits_what_one_run_does(monkeypatch, seed):
    rng = random.Random(seed)
    unwritten = random_files(rng)
    policy = {
        "train_on_truncation": rng.random() < 0.3,
        "train_on_zero_advantage": rng.random() < 0.5,
        "groups": {"size": 4, "max_wait_runs": 1000},
        "advantage": {"estimator": rng.choice(["grpo", "rloo"]), "keep_in_baseline": rng.choice([[], ["truncation"]])},
        "failure_limit": {"window": None},
        "input": {"path": "in"},
    }
    output = {"dir": "series", "incremental": True, "payload": rng.random() < 0.7}

    def call(drop_last):
        run_job(validate_settings(policy | {"output": output, "batch": {"size": 2, "drop_last": drop_last}}))

    drop_last = rng.random() < 0.5
    while any(unwritten.values()):
        for path, text in unwritten.items():
            cut = rng.choice([0, rng.randrange(1500), rng.randrange(1500)])
            append(path, text[:cut])
            unwritten[path] = text[cut:]
        steps = [(series_job, "write_identities"), (destination.LocalDestination, "commit"), (series_job, "Finished")]
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            if rng.random() < 0.3:
                patch.setattr(*rng.choice(steps), kill)
            call(drop_last)
    call(drop_last=False)
    run_job(validate_settings(policy | {"output": {"dir": "once"}}))

    def outcome(run):
        records = [each for batch in open_run(run).batches() for each in batch.to_dicts()]
        return sorted((each["trajectory_id"], each["reward"], round(each["advantage"], 9)) for each in records)

    assert outcome("series") == outcome("once")
    assert sorted(decided()) == sorted(decided("once"))
    whole = open_run("series")
    assert whole.manifest["decisions"] == manifest("once")["decisions"]
    assert whole.decisions["group_key"].drop_nulls().n_unique() == decisions("once")["group_key"].max() + 1
    assert [batch.batch_id for batch in whole.batches()] == list(range(whole.manifest["batches"]))
    assert whole.decisions["group_index"].drop_nulls().unique().sort().to_list() == list(
        range(manifest("once")["groups"])
    )
