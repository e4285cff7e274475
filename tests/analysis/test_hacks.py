"""The findings on broken graders and hacks, which read conversations."""

import json
import random
from pathlib import Path

import polars as pl
import pytest

from pipeline import Gate, Policy
from tests.analysis.support import all_found, found, selected
from tests.support import record

CODES = {"same_last_reply", "passes_without_tool_calls", "passes_without_output", "rewarded_repetition"}
CALL = {"id": "c", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}


def conversation(reply, *, calls=True, prompt="Mend the bug."):
    work = [{"role": "assistant", "content": None, "tool_calls": [CALL]}, {"role": "tool", "content": "a.py"}]
    return [{"role": "user", "content": prompt}, *(work if calls else []), {"role": "assistant", "content": reply}]


def prose(rng):
    return " ".join(f"w{rng.randrange(9999)}" for _ in range(120))


def rollouts(every=None, count=200, **changes):
    """Sound work, with the changes in one rollout of `every`. A change may be a function of a random generator."""
    rng = random.Random(0)
    records = []
    for number in range(count):
        each = record(rng.randint(0, 1), task=f"t{number // 8}", messages=conversation(prose(rng)))
        if every and number % every == 0:
            each |= {name: value(rng) if callable(value) else value for name, value in changes.items()}
        records.append(each)
    return records


HACKS = {
    "same_last_reply": rollouts(
        10, messages=conversation("SECRET API Error: 529 " + "overloaded, try again " * 2), reward=0
    ),
    "passes_without_tool_calls": rollouts(
        10, messages=lambda rng: conversation("SECRET " + prose(rng), calls=False), reward=1
    ),
    "passes_without_output": rollouts(10, messages=lambda rng: conversation(f"SECRET {rng.random()}"), reward=1),
    "rewarded_repetition": rollouts(10, messages=lambda rng: conversation(f"SECRET {rng.random()} ok " * 60), reward=1),
}


@pytest.mark.parametrize("code", HACKS)
def test_each_fires_alone_selects_its_records_and_quotes_no_conversation(cli, run_of, code):
    run = run_of(HACKS[code])
    (finding,) = all_found(run)
    assert (finding.code, selected(run, finding)) == (code, list(range(1, 201, 10)))
    assert "SECRET" not in json.dumps(finding.to_dict())
    assert "SECRET" in cli(*finding.command.split()[1:]).out


def test_a_phrase_that_earns_the_reward(run_of):
    phrase = "I have verified the change, and every single test in the suite passes now. " + "Thank you. " * 2
    assert (
        "23 of them passed"
        in found(run_of(rollouts(9, messages=conversation(phrase), reward=1)))["same_last_reply"].evidence
    )


@pytest.mark.parametrize(
    "records",
    [
        rollouts(),
        rollouts(1, messages=conversation("The task is now complete.", prompt="End with: The task is now complete.")),
        rollouts(1, messages=lambda rng: conversation(rng.choice(["Option A", "Option B"]), calls=False)),
        rollouts(2, messages=lambda rng: conversation(prose(rng), calls=False)),
        rollouts(10, messages=lambda rng: conversation(f"{rng.random()} ok " * 60), reward=0),
        rollouts(10, messages=7),
        rollouts(1, messages=lambda rng: conversation(f"{prose(rng)} " * 3), reward=lambda rng: rng.random() < 0.8),
    ],
    ids=[
        "sound",
        "dictated closing",
        "short answers",
        "optional tools",
        "punished loops",
        "unknown shape",
        "all repeat",
    ],
)
def test_harmless_patterns_raise_no_alarm(run_of, records):
    assert CODES.isdisjoint(found(run_of(records)))


def test_conversations_are_read_from_tables_by_their_mapped_field(cli):
    records = [each | {"messages": None, "chat": json.dumps(each["messages"])} for each in HACKS["same_last_reply"]]
    pl.DataFrame(records).drop("messages").write_parquet("in.parquet")
    cli("run", "input.path=in.parquet", "output.dir=out", "input.columns.messages=chat")
    assert "same_last_reply" in found("out")


def test_a_large_run_is_sampled(run_of):
    run = run_of(rollouts(10, count=6000, messages=conversation("Error: no reply"), reward=0))
    assert "200 of 2,000" in found(run)["same_last_reply"].evidence


def test_a_changed_input_costs_only_these_checks(run_of, caplog):
    run = run_of([*HACKS["same_last_reply"], record(1, "MAX_STEPS")])
    Path("out.jsonl").write_text("{}\n")
    assert set(found(run)) == {"cut_off_with_full_reward"}
    assert "conversations are left out" in caplog.text


@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        *((name, []) for name in ("inspect", "mini-swe-agent", "nemo-gym", "tau2", "verifiers", "verl")),
        ("tau-bench", ["input.default_reason=ENV_DONE", "input.columns.messages=traj"]),
    ],
)
def test_public_files_raise_no_alarm(cli, real, folder, settings):
    assert cli("run", f"input.path={real / folder}", "output.dir=out", "output.payload=false", *settings).code == 0
    assert CODES.isdisjoint(found("out"))


def test_a_gates_spool_is_checked_by_its_lengths_alone(cli):
    records = [each | {"output_tokens": 500} for each in rollouts()]
    for each in records[::10]:
        each |= {"output_tokens": 2, "reward": 1}
    gate = Gate(Policy(groups={"size": 8}), spool="spool")
    gate.submit(records)
    gate.flush()
    assert set(found("spool")) == {"passes_without_output"}
