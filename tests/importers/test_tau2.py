import gzip
import math

import pytest

from pipeline.sources import scan
from pipeline.sources.json import recognition
from tests.importers.support import CONFIGURED, call, simulation, tau2_results, write_json

ENDINGS = {
    "user_stop": "done",
    "agent_stop": "done",
    "max_steps": "truncation",
    "too_many_errors": "truncation",
    "context_window_exceeded": "truncation",
    "timeout": "timeout",
    "agent_error": "done",
    "user_error": "error",
    "infrastructure_error": "error",
    "a_new_reason": None,
}


def test_endings(run):
    path = write_json("results.json", tau2_results([simulation(reason, reason) for reason in ENDINGS]))
    assert run(path).by("termination_reason", "ending") == ENDINGS


def test_messages_are_the_agent_s_view(run):
    record = run(write_json("results.json", tau2_results([simulation("a")]))).admitted[0]
    assert record["messages"] == [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "No signal."},
        {"role": "assistant", "content": None, "tool_calls": [call("look_up", {"line": 7})]},
        {"role": "tool", "content": "active", "tool_call_id": "call-1"},
        {"role": "assistant", "content": "Restart it."},
    ]
    assert [record[name] for name in ("model", "environment", "output_tokens", "trial")] == ["small", "telecom", 8, 0]
    assert CONFIGURED not in str(record)


def test_a_folder_of_simulations_is_one_run(run):
    write_json("job/results.json", tau2_results([]))
    for name, reward in {"a": 1.0, "b": 0.0}.items():
        write_json(f"job/simulations/{name}.json", simulation(name, reward=reward))
    assert run("job").by("trajectory_id", "model", "group_key") == {"a": ("small", 0), "b": ("small", 0)}


@pytest.mark.parametrize("saved", ["indented", "one line", "gzip", "byte-order mark", "NaN"])
def test_a_large_document_however_it_is_saved(run, monkeypatch, saved):
    for module in (scan, recognition):
        monkeypatch.setattr(module, "BLOCK", 1 << 19)
    simulations = [simulation(str(n)) | {"cost": math.nan if saved == "NaN" else 0.5} for n in range(1000)]
    path = write_json("results.json", tau2_results([*simulations, 7]), None if saved == "one line" else 2)
    assert path.stat().st_size > 1 << 19
    if saved == "byte-order mark":
        path.write_text(path.read_text(), "utf-8-sig")
    if saved == "gzip":
        path.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes()))
        path = path.with_suffix(".json.gz")
    result = run(path)
    assert result.column("decision") == ["admitted"] * 1000 + ["invalid"]
    assert repr(result.admitted[-1]["cost"]) == repr(simulations[-1]["cost"])


@pytest.mark.parametrize(("cause", "ending"), [("ContextWindowExceededError", "truncation"), ("APIError", "error")])
def test_an_overflow_is_not_an_outage(run, cause, ending):
    failed = simulation("b", "infrastructure_error") | {"reward_info": None, "info": {"error_type": cause}}
    assert run(write_json("results.json", tau2_results([simulation("a"), failed]))).column("ending") == ["done", ending]


def test_the_history_is_counted_once_and_tools_are_kept(run):
    results = tau2_results([simulation("a")])
    results["simulations"][0]["messages"][3]["usage"] = {"prompt_tokens": 17, "completion_tokens": 4}
    results["info"]["environment_info"]["tool_defs"] = {"look_up": {"doc": "Finds.", "params": {"type": "object"}}}
    (record,) = run(write_json("results.json", results)).admitted
    assert (record["input_tokens"], record["billed_input_tokens"]) == (13, 27)
    assert record["tools"][0]["function"] == {
        "name": "look_up",
        "description": "Finds.",
        "parameters": {"type": "object"},
    }


def test_a_cut_off_simulation_file_costs_one_record(run):
    write_json("job/results.json", tau2_results([]))
    write_json("job/simulations/a.json", simulation("a"))
    path = write_json("job/simulations/b.json", simulation("b"))
    path.write_text(path.read_text()[:300])
    assert run("job").column("decision") == ["admitted", "invalid"]


@pytest.mark.parametrize(
    "error",
    [
        "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
        "Input is too long for requested model.",
        "the request exceeds the available context size",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    ],
)
def test_each_server_s_words_for_an_overflow(run, error):
    failed = simulation("a", "infrastructure_error") | {"info": {"error_type": "BadRequestError", "error": error}}
    path = write_json("results.json", tau2_results([failed, simulation("b")]))
    assert run(path).column("ending") == ["truncation", "done"]
