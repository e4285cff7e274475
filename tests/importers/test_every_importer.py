"""What holds whichever tool wrote the file."""

import copy
import json

import pytest

from tests.importers.support import (
    CONFIGURED,
    FIXTURES,
    gym_rollout,
    platform_object,
    platform_steps,
    read_json,
    simulation,
    tau2_results,
    write_json,
)
from tests.support import read_jsonl, record, refusal, write_jsonl

FOLDERS = ("verifiers", "traces", "harbor", "terminal_bench", "inspect", "verl")
VERL_ROW = {"input": "2+2", "output": "4", "score": 1.0, "step": 1}
LOG = read_json(FIXTURES / "inspect/sums.json")
# A record of each tool, and how to save several.
RECORDS = {
    "verifiers": (read_jsonl(FIXTURES / "verifiers/tools/results.jsonl")[0], None),
    "traces": (read_jsonl(FIXTURES / "traces/traces.jsonl")[0], None),
    "harbor": (read_json(FIXTURES / "harbor/job/passed/result.json"), None),
    "terminal_bench": (read_json(FIXTURES / "terminal_bench/run/results.json")["results"][0], lambda r: {"results": r}),
    "inspect": (LOG["samples"][0] | {"events": [], "events_data": None}, lambda samples: LOG | {"samples": samples}),
    "tau2": (simulation("a"), tau2_results),
    "verl": (read_jsonl(FIXTURES / "verl/2.jsonl")[0] | {"uid": "a"}, None),
    "nemo_gym": (gym_rollout(0), None),
    "trajectory": (platform_object("a", steps=platform_steps()), None),
}


def misfits(value):
    """Copies of a value with one part, at any depth, missing or of another type."""
    yield from (None, 7, "text", [7], {"a": [{}]})
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            for part in (..., *misfits(value[key])):
                changed = copy.copy(value)
                if part is ...:
                    del changed[key]
                else:
                    changed[key] = part
                yield changed


@pytest.mark.parametrize("tool", RECORDS)
def test_a_malformed_record_costs_only_itself(run, tool):
    good, wrap = RECORDS[tool]
    records = [{"half": "a record"}, good, *misfits(good), good]
    path = write_json("results.json", wrap(records)) if wrap else write_jsonl("results.jsonl", records)
    result = run(path, "input.max_invalid_rate=1", "input.on_conflict=keep_all", "failure_limit.window=null")
    decisions = result.by("row", "decision")
    assert list(decisions) == list(range(1, len(records) + 1))
    assert decisions[1] in ("invalid", "unknown_reason")
    assert decisions[2] == decisions[len(records)] == "admitted"


@pytest.mark.parametrize("folder", FOLDERS)
def test_configuration_is_left_out_and_naming_the_format_changes_nothing(run, folder):
    flags = ("train_on_truncation=true", "train_on_timeout=true", "train_on_error=true")
    result = run(FIXTURES / folder, *flags)
    assert CONFIGURED not in json.dumps([result.admitted, result.manifest, result.decisions.rows()])
    name = "verifiers" if folder == "traces" else folder
    assert run(FIXTURES / folder, *flags, f"input.format={name}").admitted == result.admitted


@pytest.mark.parametrize("folder", FOLDERS)
def test_admitted_records_are_not_imported_again(run, folder):
    first = run(FIXTURES / folder)
    endings = {f"+input.endings.{each['termination_reason']}=done" for each in first.admitted}
    second = run("runs/0/admitted", *endings)
    assert {file["format"] for file in second.manifest["inputs"]} == {"jsonl"}
    assert [each["run_id"] for each in second.admitted] == [each["run_id"] for each in first.admitted]


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"termination_reason": "MAX_STEPS", "reward": 1}, ()),
        ({"status": "MAX_STEPS"}, ("input.columns.termination_reason=status", "input.columns.reward=score")),
    ],
)
def test_a_record_with_its_own_reason_is_never_claimed(run, fields, settings):
    result = run(write_jsonl("1.jsonl", [VERL_ROW | fields]), "train_on_truncation=true", *settings)
    assert result.column("ending") == ["truncation"]
    assert "messages" not in result.admitted[0]


def test_a_plain_array_still_needs_a_default_reason(cli):
    write_json("bench.json", [{"task_id": 0, "reward": 1.0, "info": {}, "traj": [], "trial": n} for n in range(2)])
    assert "input.default_reason" in refusal(cli("run", "input.path=bench.json"))


def test_format_overrides_recognition(run, cli):
    assert "termination_reason" in refusal(cli("run", f"input.path={FIXTURES / 'verl'}", "input.format=jsonl"))
    stepless = write_jsonl("dump.jsonl", [{"input": "2+2", "output": "4", "score": 1.0}])
    assert run(stepless, "input.format=verl").column("reward") == [1]


def test_the_user_s_endings_outrank_the_table(run):
    result = run(FIXTURES / "harbor", "+input.endings.AgentTimeoutError=done")
    assert result.by("termination_reason", "decision")["AgentTimeoutError"] == "admitted"


def test_a_reason_from_another_field_has_its_own_ending(run):
    path = write_jsonl("1.jsonl", [VERL_ROW | {"why": why} for why in ("ENV_DONE", "TIMEOUT")])
    result = run(path, "input.format=verl", "input.columns.termination_reason=why")
    assert result.column("ending") == ["done", "timeout"]


def test_tools_and_plain_records_share_a_folder(run, copy):
    write_jsonl(copy("verl") / "mine.jsonl", [record()])
    copy("harbor", "input/harbor")
    assert run("input").decisions.height == 6 + 1 + 8
