import zipfile
from pathlib import Path

import pytest

from pipeline.sources.importers import inspect_archive
from tests.importers.support import CONFIGURED, FIXTURES, call, read_json, write_json
from tests.support import refusal

EVAL, JSON = FIXTURES / "inspect/sums.eval", FIXTURES / "inspect/sums.json"


def log_with(*changes):
    log = read_json(JSON)
    samples = [log["samples"][0] | {"uuid": str(number)} | change for number, change in enumerate(changes)]
    return write_json("log.json", log | {"samples": samples})


def test_endings(run):
    assert run(EVAL).by("task_id", "termination_reason", "decision") == {
        "right": ("stop", "admitted"),
        "wrong": ("stop", "admitted"),
        "tool": ("stop", "admitted"),
        "cut": ("max_tokens", "truncation"),
        "crash": ("error", "error"),
        "message": ("message", "truncation"),
        "token": ("token", "truncation"),
        "time": ("time", "timeout"),
        "operator": ("operator", "discarded"),
    }


def test_cancelled_and_invalidated_samples_are_not_failures(run):
    log = log_with({}, {"error": {"message": "CancelledError('by the user')"}}, {"invalidation": {"reason": "leak"}})
    assert run(log).column("decision") == ["admitted", "discarded", "discarded"]


def test_both_formats_give_the_same_record_which_counts_once(run):
    record = run(JSON).admitted[0]
    assert record["messages"][2]["tool_calls"] == [call("add", {"x": 2, "y": 2})]
    assert record["messages"][3] == {"role": "tool", "content": "4", "tool_call_id": "call-1"}
    assert (record["metadata"], record["token_budget"]) == ({"level": 1}, 64)
    assert record["messages"] == run(EVAL).record(task_id="tool")["messages"]
    assert run(FIXTURES / "inspect").column("decision").count("duplicate") == 1


def test_a_grader_s_tokens_are_not_the_rollout_s(run):
    record = run(JSON).admitted[0]
    assert (record["model_usage"]["mockllm/model"]["output_tokens"], record["output_tokens"]) == (9, 6)


def test_the_first_scorer_grades_unless_one_is_chosen(run, cli):
    assert [run(EVAL).by("task_id", "reward")[task] for task in ("right", "wrong")] == [1, 0]
    assert run(EVAL, "input.scorer=judge").by("task_id", "reward")["wrong"] == 0.5
    assert "Did you mean judge?" in refusal(cli("run", f"input.path={EVAL}", "input.scorer=juge"))
    assert run(log_with({"scores": {"judge": {"value": "C"}}}, {})).column("decision") == ["ungraded", "admitted"]


def test_score_values(run):
    values = ["C", "P", "I", "N", "yes", False, 0.25, "0.75", float("nan"), "splendid"]
    result = run(log_with(*({"scores": {"match": {"value": value}}} for value in values)))
    assert result.column("reward") == [1, 0.5, 0, 0, 1, 0, 0.25, 0.75, None, None]
    assert result.column("decision")[-2:] == ["ungraded", "invalid"]


def test_a_score_with_parts_needs_a_choice(run, cli):
    log = log_with(*[{"scores": {"match": {"value": {"safe": "C", "brief": 0.5}}}}] * 2)
    assert "input.scorer=match.safe" in refusal(cli("run", f"input.path={log}"))
    assert run(log, "input.scorer=match.brief").column("reward") == [0.5, 0.5]


def test_attachments_and_reasoning(run):
    parts = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "attachment://a"}]
    log = log_with({"messages": [{"role": "assistant", "content": parts}], "attachments": {"a": "Four."}})
    assert run(log).admitted[0]["messages"] == [{"role": "assistant", "content": "Four.", "reasoning_content": "Hm."}]


def test_events_are_carried_only_when_named(run):
    assert CONFIGURED in str(run(JSON, "input.keep=[events]").admitted[0]["events"])
    assert run(JSON, "input.keep=[eval.task]").column("eval.task") == ["sums"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_unfinished_log_with_a_rerun_sample(run):
    sample = read_json(JSON)["samples"][0]
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_json("part", {"eval": read_json(JSON)["eval"]}), "_journal/start.json")
        archive.write(write_json("part", sample | {"error": {"message": "lost"}}), "samples/tool_epoch_1.json")
        archive.write(write_json("part", sample), "samples/tool_epoch_1.json")
        archive.writestr("samples/bad_epoch_1.json", "{")
    assert run("log.eval").column("decision") == ["admitted", "invalid"]


@pytest.mark.parametrize("damage", ["cut", "overwritten", "empty", "text"])
def test_a_damaged_archive_is_refused_by_name(cli, damage):
    whole = EVAL.read_bytes()
    damaged = {
        "cut": whole[:-200],
        "overwritten": whole[:200] + bytes(9000) + whole[9200:],
        "text": b"{}",
        "empty": b"",
    }
    Path("log.eval").write_bytes(damaged[damage])
    assert "log.eval is cut off, damaged" in refusal(cli("run", "input.path=log.eval"))


def test_a_member_past_the_size_limit_is_refused(cli, monkeypatch):
    monkeypatch.setattr(inspect_archive, "MAX_RECORD_BYTES", 1000)
    assert "past Admit's limit" in refusal(cli("run", f"input.path={EVAL}"))


def test_a_log_with_no_samples_is_passed_over(run, copy):
    write_json(copy("inspect") / "sums.json", read_json(JSON) | {"samples": None})
    assert run("input").manifest["passed_over"] == {"sums.json": "an Inspect log with no samples"}


def test_only_an_approver_s_stop_is_the_model_s_own_doing(run):
    stop = {"type": "operator", "limit": 1}
    approver = "Tool call approver requested termination."
    log = log_with(
        {"limit": stop | {"reason": approver}},
        {"limit": stop, "events": [{"event": "sample_limit", "type": "operator", "message": approver}]},
        {"limit": stop | {"reason": "Sample completed: interrupted by operator"}},
        {"limit": stop},
    )
    assert run(log).column("ending") == ["done", "done", "discarded", "discarded"]


def test_the_history_is_counted_once_and_tools_are_kept(run):
    def called(span, prompt):
        usage = {"input_tokens": 1, "input_tokens_cache_read": prompt - 1, "output_tokens": 5}
        return {"event": "model", "model": "mockllm/model", "span_id": span, "output": {"usage": usage}}

    sub_agent = {"event": "span_begin", "id": "helper", "type": "agent"}
    events = [called(None, 100), sub_agent, called("helper", 20), called(None, 130)]
    plain, delegating = run(log_with({}, {"events": events, "model_usage": {}})).admitted
    assert (delegating["input_tokens"], delegating["billed_input_tokens"]) == (145, 250)
    assert plain["tools"][0]["function"]["description"] == "Add two numbers."
