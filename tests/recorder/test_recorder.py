import subprocess
import sys
from types import SimpleNamespace

import pytest

from pipeline import Recorder, Refused
from tests.support import decisions


def ending(record):
    return record["termination_reason"], record["reward"]


def test_zero_is_a_grade_and_anything_unfinished_is_an_error():
    records = []
    recorder = Recorder(records.append)
    with recorder.rollout(task_id="q") as rollout:
        rollout.complete(0)
    with recorder.rollout():
        pass
    with pytest.raises(KeyError), recorder.rollout():
        raise KeyError("sandbox")
    assert list(map(ending, records)) == [("ENV_DONE", 0), ("ERROR", None), ("ERROR", None)]
    assert (records[0]["task_id"], records[2]["error"]) == ("q", "KeyError: 'sandbox'")
    with pytest.raises(Refused, match="once"):
        rollout.complete(1)


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": {"content": "hm"}, "finish_reason": "length"}], "usage": {"completion_tokens": 7}},
        SimpleNamespace(
            role="assistant", content="hm", stop_reason="max_tokens", usage=SimpleNamespace(output_tokens=7)
        ),
    ],
)
def test_a_cut_off_reply_runs_no_tools_and_truncates_only_if_final(response):
    last, recovered = Recorder().rollout(), Recorder().rollout()
    assert (last.reply(response), recovered.reply(response), recovered.reply("done")) == (False, False, True)
    assert [ending(last.complete(1)), ending(recovered.complete(1))] == [("TRUNCATION", 1), ("ENV_DONE", 1)]
    assert (last.record["messages"], last.record["output_tokens"]) == ([{"role": "assistant", "content": "hm"}], 7)


def test_a_required_submission():
    forgot, submitted = (Recorder(require_submission=True).rollout() for _ in range(2))
    submitted.submit()
    assert [forgot.complete(1)["termination_reason"], submitted.complete(1)["termination_reason"]] == [
        "TRUNCATION",
        "ENV_DONE",
    ]


def test_after_a_platform_stop_complete_needs_its_reason():
    rollout = Recorder().rollout()
    assert not rollout.reply({"choices": [], "metadata": {"trajectory_termination_reason": "LIMIT_REACHED"}})
    for reason in (None, "ENV_DONE"):
        with pytest.raises(Refused, match="LIMIT_REACHED"):
            rollout.complete(1, reason)
    assert ending(rollout.complete(0.5, rollout.platform_reason)) == ("LIMIT_REACHED", 0.5)


def delegate(rollout, number):
    with rollout.delegate(f"agent {number}") as allowed:
        return allowed


@pytest.mark.parametrize(
    ("limit", "act", "reason"),
    [
        ({"max_turns": 2}, lambda rollout, n: rollout.next_turn() and rollout.reply("x"), "MAX_STEPS"),
        ({"max_turns": 2}, lambda rollout, n: rollout.reply("x"), "MAX_STEPS"),
        ({"max_turn_tokens": 1}, lambda rollout, n: rollout.reply(output_tokens=n), "TRUNCATION"),
        (
            {"max_output_tokens": 10},
            lambda rollout, n: rollout.next_turn() and rollout.reply(output_tokens=5),
            "LIMIT_REACHED",
        ),
        ({"max_transfers": 2}, lambda rollout, n: rollout.transfer(f"agent {n}"), "transfer_limit_exceeded"),
        ({"max_delegations": 2, "max_hops": 1, "max_transfers": 0}, delegate, "delegation_limit_exceeded"),
        ({"max_hops": 2}, lambda rollout, n: rollout.transfer(f"agent {n}"), "max_agent_hops_exceeded"),
        ({"max_cycles": 0}, lambda rollout, n: rollout.transfer(["b", "c", "triage"][n]), "agent_cycle_detected"),
    ],
)
def test_each_limit_has_its_reason_which_survives_complete(limit, act, reason):
    within, beyond = (Recorder(**limit).rollout(agent="triage") for _ in range(2))
    assert [act(within, n) for n in range(2)] == [True, True]
    assert ending(within.complete(1)) == ("ENV_DONE", 1)
    assert [act(beyond, n) for n in range(3)] == [True, True, False]
    assert ending(beyond.complete(1, "ENV_DONE")) == (reason, 1)


def test_token_limits():
    with pytest.raises(Refused, match="no room"):
        Recorder(max_turn_tokens=8, max_output_tokens=8)
    rollout = Recorder(max_turn_tokens=3, max_output_tokens=4).rollout()
    rollout.observe("hi", token_ids=[9])
    assert rollout.tokens_left == 3
    rollout.reply("ho", token_ids=[1, 2], logprobs=[-1, -2])
    assert rollout.tokens_left == 2
    with pytest.raises(Refused, match="length is unknown"):
        rollout.reply("uncounted")
    record = rollout.complete(1)
    names = ("token_ids", "loss_mask", "logprobs", "input_tokens", "output_tokens", "token_budget")
    assert [record[name] for name in names] == [[9, 1, 2], [0, 1, 1], [0, -1, -2], 1, 2, 4]


WORKER = """
import os, threading
from pipeline import Recorder
def work():
    for _ in range(25):
        Recorder("rollouts").rollout(task_id="q", text="x" * 20_000).complete(1)
os.fork()
threads = [threading.Thread(target=work) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
os.kill(os.getpid(), 9)
"""


def test_killed_workers_lose_no_completed_record(cli):
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], stdout=subprocess.PIPE) for _ in range(2)]
    for worker in workers:
        worker.communicate()
    cli("run", "input.path=rollouts", "output.dir=out")
    assert decisions("out")["decision"].to_list() == ["admitted"] * 400


def test_a_token_list_with_a_turn_missing_is_refused():
    rollout = Recorder().rollout()
    rollout.observe("question")
    with pytest.raises(Refused, match="Some turns"):
        rollout.reply("answer", token_ids=[3])
    rollout.observe(token_ids=[1, 2])
    rollout.reply("answer", token_ids=[3])
    with pytest.raises(Refused, match="Some turns"):
        rollout.reply("more")
    assert rollout.complete(1)["loss_mask"] == [0, 0, 1]


def test_the_folder_is_fixed_when_the_recorder_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorder = Recorder("rollouts")
    (tmp_path / "sandbox").mkdir()
    monkeypatch.chdir("sandbox")
    recorder.rollout().complete(1)
    (written,) = tmp_path.rglob("*.jsonl")
    assert written.parent == tmp_path / "rollouts"
    written.unlink()
    recorder.rollout().complete(1)
    assert [path == written for path in tmp_path.rglob("*.jsonl")] == [False]


def test_a_url_is_no_folder():
    with pytest.raises(Refused, match="local folder"):
        Recorder("s3://bucket/rollouts")


def test_it_needs_neither_polars_nor_pydantic():
    program = "import sys, pipeline; pipeline.Recorder().rollout().reply('4'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"polars", "pydantic", "numpy"} & set(loaded) == set()


QUESTION = {"role": "user", "content": "Why?"}


@pytest.mark.parametrize(
    ("given", "kept"), [("Why?", [QUESTION]), (QUESTION, [QUESTION]), ((QUESTION,), [QUESTION]), (None, [])]
)
def test_opening_messages_are_taken_as_observe_takes_them(given, kept):
    with Recorder().rollout(messages=given) as rollout:
        assert rollout.complete(1)["messages"] == kept
