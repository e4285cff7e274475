"""Harbor and terminal-bench, which write a folder for each trial."""

import json
import shutil
from pathlib import Path

import pytest

from tests.importers.support import FIXTURES, harbor_trial, read_json, write_json
from tests.support import record, refusal, write_jsonl

TRIALS = {"harbor": ("job/passed", "result.json", 8), "terminal_bench": ("run/sort/sort.1-of-3.run", "results.json", 6)}


def test_terminal_bench(run):
    result = run(FIXTURES / "terminal_bench")
    assert result.by("termination_reason", "decision", "reward", "output_tokens") == {
        "unset": ("admitted", 1, 12),
        "none": ("admitted", 0, None),
        "agent_timeout": ("timeout", 1, 30),
        "parse_error": ("error", None, 5),
        "context_length_exceeded": ("truncation", 0, 90),
        "test_timeout": ("error", None, 5),
    }
    assert result.decisions["reward"].sum() == read_json(FIXTURES / "terminal_bench/run/results.json")["n_resolved"]
    assert [each["content"] for each in result.admitted[0]["messages"]][1:] == ["ls", "a", "sort a"]
    assert set(result.column("model")) == {"local/small"}


def test_a_summary_alone_gives_its_trials(run):
    run_folder = FIXTURES / "terminal_bench/run"
    assert run(run_folder / "results.json").admitted == run(run_folder).admitted


@pytest.mark.parametrize("tool", TRIALS)
def test_a_trial_that_only_the_summary_has_counts_once_like_the_rest(run, copy, tool):
    folder, _, count = TRIALS[tool]
    shutil.rmtree(copy(tool) / folder)
    decided = run("input").decisions
    assert decided.height == decided["trajectory_id"].n_unique() == count


def test_a_trial_that_disagrees_with_the_summary_that_is_read_is_a_conflict(cli, copy):
    job = copy("harbor") / "job"
    listed = [read_json(job / trial / "result.json") for trial in ("passed", "late")]
    write_json(job / "result.json", read_json(job / "result.json") | {"trial_results": listed})
    shutil.rmtree(job / "late")
    regraded = read_json(job / "passed/result.json") | {"verifier_result": {"rewards": {"reward": 0}}}
    write_json(job / "passed/result.json", regraded)
    assert "input.on_conflict" in refusal(cli("run", "input.path=input"))


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("tool", TRIALS)
def test_logs_of_any_kind_are_passed_over(run, copy, tool, forced):
    folder, name, count = TRIALS[tool]
    trial = copy(tool) / folder
    logs = "agent" if tool == "harbor" else "agent-logs"
    write_jsonl(trial / logs / "session.jsonl", [record()] * 3)
    write_jsonl(trial.with_name("unfinished") / logs / "session.jsonl", [record()] * 3)
    write_json(trial / "artifacts" / name, read_json(trial / name) | {"id": "made by the agent"})
    (trial / "usage.csv").write_text("a,b\n1,2\n")
    (trial / logs / "table.parquet").write_text("not even Parquet")
    result = run("input", *[f"input.format={tool}"] * forced)
    assert result.decisions.height == count
    assert f"{folder}/usage.csv" in result.manifest["passed_over"]


@pytest.mark.parametrize("length", [0, 1, 20, 60, 200])
@pytest.mark.parametrize("tool", TRIALS)
def test_a_cut_off_trial_is_read_from_the_summary_or_costs_one_record(run, copy, tool, length):
    folder, name, count = TRIALS[tool]
    root = copy(tool)
    whole, path = run("input"), root / folder / name
    path.write_bytes(path.read_bytes()[:length])
    assert run("input").by("trajectory_id", "decision") == whole.by("trajectory_id", "decision")
    (root / folder.partition("/")[0] / name).unlink()
    decided = run("input").decisions
    assert (decided.height, decided.filter(decision="invalid")["source"].to_list()) == (count, [f"{folder}/{name}"])


@pytest.mark.parametrize("tool", TRIALS)
def test_an_empty_summary_hides_no_trial(run, copy, tool):
    folder, name, count = TRIALS[tool]
    (copy(tool) / folder.partition("/")[0] / name).write_text("")
    decided = run("input").decisions
    assert (decided.height, decided.filter(decision="invalid").height) == (count + 1, 1)


@pytest.mark.parametrize(
    ("tool", "beside"), [("harbor", "job/passed/agent/trajectory.json"), ("terminal_bench", "run/run_metadata.json")]
)
def test_a_file_that_is_read_beside_the_results_is_part_of_the_input(cli, copy, tool, beside):
    path, command = copy(tool) / beside, ("run", f"input.path=input/{TRIALS[tool][0]}/{TRIALS[tool][1]}")
    command += ("output.dir=out", "output.payload=false")
    cli(*command)
    assert "already there" in cli(*command).out
    path.unlink()
    assert "other input" in refusal(cli(*command))
    assert "has changed" in refusal(cli("export", "out", "--to=batches"))
    cli(*command, "output.overwrite=true")
    assert "already there" in cli(*command).out
    path.write_text('{"model_name": "other"}')
    assert "other input" in refusal(cli(*command))


def test_a_damaged_conversation_costs_only_the_messages(run, copy):
    (copy("harbor") / "job/passed/agent/trajectory.json").write_text('{"steps": [')
    result = run("input")
    assert "messages" not in result.record(trial_name="passed")
    assert "trajectory.json" in result.manifest["notes"][0]


def test_a_copied_result_does_not_hide_its_neighbours(run):
    write_jsonl("mixed/mine.jsonl", [record()])
    shutil.copy(FIXTURES / "harbor/job/passed/result.json", "mixed")
    assert run("mixed").column("source") == ["mine.jsonl", "result.json"]


def test_an_empty_file_with_a_result_s_name_does_not_hide_its_neighbours(run):
    write_jsonl("mine/sessions/a.jsonl", [record()])
    write_jsonl("mine/results.json", [])
    assert run("mine").by("source", "decision") == {"results.json": "invalid", "sessions/a.jsonl": "admitted"}


def start_harbor_trial(number, file="config.json"):
    config = {"task": {"path": "tasks/sort"}, "trial_name": f"sort__{number}", "job_id": "first"}
    return write_json(f"job/sort__{number}/{file}", config | {"agent": {"name": "coder"}})


@pytest.mark.parametrize(("finished_at", "decision"), [("2026-01-01T00:00:00", "error"), (None, "pending")])
def test_a_harbor_trial_with_no_result_is_a_record(run, finished_at, decision):
    write_json("job/result.json", {"id": "first", "n_total_trials": 4, "stats": {}, "finished_at": finished_at})
    write_json("job/config.json", {"job_name": "first"})
    start_harbor_trial(0)
    harbor_trial(0)
    start_harbor_trial(1)
    start_harbor_trial(2).write_text("{")
    start_harbor_trial(3, "trial.log")
    write_jsonl("job/sort__3/agent/session.jsonl", [record()])
    write_json("job/notes/config.json", {"theme": "dark"})
    Path("job/latest").symlink_to("sort__3")
    result = run("job")
    assert result.column("decision") == ["admitted", decision, decision, decision]
    assert result.decisions.select("run_id", "task_id").unique().rows() == [("first", "sort")]
    assert result.column("group_id")[:2] == ["coder", "coder"]
    assert run("job/*/*.json").decisions.height == 3


def test_a_copy_of_a_job_in_progress_adds_no_unfinished_trial(run):
    write_json("job/result.json", {"id": "first", "n_total_trials": 1, "stats": {}})
    start_harbor_trial(0)
    shutil.copytree("job", "backup")
    harbor_trial(0)
    assert run("[backup,job]").column("decision") == ["admitted"]


@pytest.mark.parametrize(
    ("times", "decision"),
    [
        ({"end_time": "2026-02"}, "error"),
        ({}, "pending"),
        ({"end_time": "2026-02", "resumed_at": "2026-03"}, "pending"),
    ],
)
def test_a_terminal_bench_trial_with_no_result_is_a_record(run, copy, times, decision):
    folder = copy("terminal_bench") / "run"
    write_json(folder / "run_metadata.json", read_json(folder / "run_metadata.json") | {"end_time": None} | times)
    write_json(folder / "zip/zip.1-of-3.run/panes/pre-agent.txt", "$")
    result = run("input")
    assert result.by("task_id", "decision", "model")["zip"] == (decision, "local/small")
    assert result.decisions["run_id"].n_unique() == 1


@pytest.mark.parametrize("indent", [None, 4])
def test_a_cut_off_result_that_begins_with_its_version_costs_one_record(run, indent):
    harbor_trial(0)
    path = harbor_trial(1) / "result.json"
    path.write_text(json.dumps(read_json(path), indent=indent)[:200])
    assert run("job").column("decision") == ["admitted", "invalid"]


def test_breaking_terminal_bench_s_reply_format_is_the_model_s_own_zero(run):
    trial = {"id": "a", "task_id": "sort", "is_resolved": False, "failure_mode": "fatal_llm_parse_error"}
    assert run(write_json("results.json", trial)).by("ending", "training_reward") == {"done": 0}


def test_terminal_bench_counts_the_history_once(run, copy):
    trial = copy("terminal_bench") / "run/sort/sort.1-of-3.run"
    assert run(trial).column("input_tokens") == [None]
    log = trial / "agent-logs/episode-1/debug.json"
    write_json(log, read_json(log) | {"original_response": json.dumps({"usage": {"total_tokens": 42}})})
    (admitted,) = run(trial).admitted
    assert (admitted["input_tokens"], admitted["billed_input_tokens"]) == (30, admitted["total_input_tokens"])


def test_what_a_run_writes_when_it_ends_changes_no_trial_s_fingerprint(cli, copy):
    path = copy("terminal_bench") / "run/run_metadata.json"
    cli("run", "input.path=input", "output.dir=out")
    write_json(path, read_json(path) | {"end_time": "2027-01-01", "accuracy": 0.25})
    assert "already there" in cli("run", "input.path=input", "output.dir=out").out


@pytest.mark.parametrize(("finished_at", "decision"), [("2026-01-01T00:00:00", "error"), (None, "pending")])
def test_a_harbor_trial_that_left_only_folders_is_a_record(cli, run, finished_at, decision):
    write_json("job/result.json", {"id": "first", "n_total_trials": 3, "stats": {}, "finished_at": finished_at})
    harbor_trial(0)
    for folder in ("sort__0/artifacts", "sort__1", "sort__2/agent", "sort__2/verifier", "notes"):
        Path("job", folder).mkdir(parents=True)
    Path("job/latest").symlink_to("sort__1")
    result = run("job")
    assert result.column("decision") == ["admitted", decision, decision]
    assert list(result.manifest["passed_over"]) == ["result.json"]
    cli("run", "input.path=job", "output.dir=again")
    assert "already there" in cli("run", "input.path=job", "output.dir=again").out
    names = cli("sql", "again", "select trial_name from records", "--format=csv").out.split()
    assert names == ["trial_name", "sort__0", "sort__1", "sort__2"]


def test_a_terminal_bench_trial_that_left_only_folders_is_a_record(run, copy):
    folder = copy("terminal_bench") / "run"
    write_json(folder / "run_metadata.json", read_json(folder / "run_metadata.json") | {"end_time": "2026-02"})
    (folder / "zip/zip.1-of-3.run/panes").mkdir(parents=True)
    assert run("input").by("task_id", "decision")["zip"] == "error"


def test_a_series_follows_trials_from_their_empty_folders(cli):
    def night():
        cli("run", "input.path=job", "output.dir=out", "output.incremental=true")
        return cli("sql", "out", "select decision from decisions order by 1", "--format=csv").out.split()[1:]

    summary = {"id": "first", "n_total_trials": 3, "stats": {}}
    write_json("job/result.json", summary)
    harbor_trial(0)
    Path("job/sort__1").mkdir()
    Path("job/sort__2").mkdir()
    assert night() == ["admitted", "pending", "pending"]
    start_harbor_trial(1)
    assert night() == ["admitted", "pending", "pending"]
    harbor_trial(1)
    write_json("job/result.json", summary | {"finished_at": "2026-01-01T00:00:00"})
    assert night() == night() == ["admitted", "admitted", "error"]
