"""Time limits, cancellation, delegates and token sequences."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from pipeline import Recorder, Refused

CALLS_A_TOOL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "ls", "arguments": "{}"}}]}


@pytest.fixture
def wait(monkeypatch):
    """Move the Recorder's clock on by so many seconds."""
    now = [0.0]
    monkeypatch.setattr("pipeline.live.recorder.rollout.monotonic", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.mark.parametrize(
    ("last_reply", "seconds", "error", "reason"),
    [
        (None, 61, TimeoutError, "TIMEOUT"),
        (CALLS_A_TOOL, 61, TimeoutError, "TIMEOUT"),
        (CALLS_A_TOOL, 59.99, asyncio.CancelledError, "TIMEOUT"),
        (CALLS_A_TOOL, 10, TimeoutError, "ERROR"),
        (CALLS_A_TOOL, 10, asyncio.CancelledError, "CANCELLED"),
        (CALLS_A_TOOL, 61, KeyboardInterrupt, "CANCELLED"),
        (CALLS_A_TOOL, 61, ConnectionError, "ERROR"),
        ("The answer is 4, so the grader is what timed out.", 61, TimeoutError, "ERROR"),
    ],
)
def test_a_timeout_is_max_seconds_stopping_the_agent(wait, last_reply, seconds, error, reason):
    with suppress(error), Recorder(max_seconds=60).rollout() as rollout:
        if last_reply:
            rollout.reply(last_reply)
        wait(seconds)
        raise error
    assert (rollout.record["termination_reason"], rollout.record["reward"]) == (reason, None)


def test_grading_time_does_not_count_but_asking_for_more_does(wait):
    graded, asking = (Recorder(max_seconds=60).rollout() for _ in range(2))
    assert graded.reply("4") and asking.reply("hm")
    wait(45)
    assert graded.seconds_left == 15
    wait(45)
    assert not asking.next_turn()
    assert [each.complete(1)["termination_reason"] for each in (graded, asking)] == ["ENV_DONE", "TIMEOUT"]


def test_a_request_aborted_at_the_deadline_is_a_timeout(wait):
    rollout = Recorder(max_seconds=60).rollout()
    wait(61)
    rollout.reply("half", finish_reason="abort")
    assert rollout.complete(0)["termination_reason"] == "TIMEOUT"


def test_a_limit_that_came_first_outranks_an_exception():
    with suppress(KeyError), Recorder(max_turns=1).rollout() as rollout:
        rollout.reply("hm")
        rollout.next_turn()
        raise KeyError("answer")
    assert (rollout.record["termination_reason"], rollout.record["reward"]) == ("MAX_STEPS", None)


def search(rollout, number):
    rollout.observe(f"find {number}", token_ids=[number])
    yield
    rollout.reply(f"found {number}", token_ids=[number + 10])


def in_tasks(rollout):
    async def lend(number):
        with rollout.delegate("search"):
            for _ in search(rollout, number):
                await asyncio.sleep(0)

    async def all_three():
        await asyncio.gather(*map(lend, (1, 2, 3)))

    asyncio.run(all_three())


def in_threads(rollout):
    together = threading.Barrier(3)

    def lend(number):
        with rollout.delegate("search"):
            for _ in search(rollout, number):
                together.wait(10)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lend, (1, 2, 3)))


@pytest.mark.parametrize("in_parallel", [in_tasks, in_threads])
def test_parallel_delegates_are_siblings_with_their_own_messages_and_tokens(in_parallel):
    rollout = Recorder(max_hops=1, max_cycles=0).rollout(agent="lead")
    rollout.reply("split it", prompt_ids=[7], token_ids=[8])
    in_parallel(rollout)
    rollout.reply("done", prompt_ids=[7, 8, 5], token_ids=[9])
    record = rollout.complete(1)
    assert (record["termination_reason"], record["delegations"], record["output_tokens"]) == ("ENV_DONE", 3, 5)
    assert [message["content"] for message in record["messages"]] == ["split it", "done"]
    assert sorted([message["content"] for message in each["messages"]] for each in record["delegates"]) == [
        [f"find {number}", f"found {number}"] for number in (1, 2, 3)
    ]
    assert sorted((each["token_ids"], each["loss_mask"]) for each in record["sequences"]) == [
        ([1, 11], [0, 1]),
        ([2, 12], [0, 1]),
        ([3, 13], [0, 1]),
        ([7, 8, 5, 9], [0, 1, 0, 1]),
    ]


def test_nested_delegates_are_a_chain():
    rollout = Recorder(max_cycles=0).rollout(agent="lead")
    with rollout.delegate("search") as outer, rollout.delegate("lead") as inner:
        assert (outer, inner) == (True, False)
    assert rollout.complete(1)["termination_reason"] == "agent_cycle_detected"


@pytest.mark.parametrize(("lead_goes_on", "reason"), [(True, "ENV_DONE"), (False, "TRUNCATION")])
def test_a_delegates_cut_off_is_the_ending_only_if_nothing_follows(lead_goes_on, reason):
    rollout = Recorder().rollout()
    with rollout.delegate("writer"):
        rollout.reply("half", finish_reason="length")
    if lead_goes_on:
        rollout.reply("whole")
    assert rollout.complete(1)["termination_reason"] == reason


def test_a_prompt_that_does_not_continue_starts_a_sequence():
    rollout = Recorder().rollout()
    rollout.reply("a", prompt_ids=[1], token_ids=[2], logprobs=[-1])
    rollout.observe("summary", token_ids=[3])
    rollout.reply("b", prompt_ids=[1, 3], token_ids=[4], logprobs=[-2])
    rollout.observe("more", token_ids=[5])
    rollout.reply("c", token_ids=[6], logprobs=[-3])
    assert rollout.complete(1)["sequences"] == [
        {"token_ids": [1, 2], "loss_mask": [0, 1], "logprobs": [0, -1]},
        {"token_ids": [1, 3, 4, 5, 6], "loss_mask": [0, 0, 1, 0, 1], "logprobs": [0, 0, -2, 0, -3]},
    ]


def test_a_prompt_without_sampled_ids_is_refused():
    with pytest.raises(Refused, match="token_ids="):
        Recorder().rollout().reply("a", prompt_ids=[1])


def test_a_straggler_cannot_change_a_finished_record():
    rollout = Recorder().rollout()
    record = rollout.complete(1)
    assert not rollout.reply("late")
    rollout.observe("later")
    assert record["messages"] == []
