"""A rollout's token counts, from the usage that each call of the model reported."""

from collections.abc import Iterable
from typing import NamedTuple, TypedDict


class CallUsage(NamedTuple):
    """One call's tokens, where known. `prompt` is all that it read, history and cached tokens included."""

    prompt: int | None
    completion: int | None


class TokenCounts(TypedDict):
    """A record's token counts, each None if it is not known."""

    output_tokens: int | None
    # Each token that the model only read, once. With `output_tokens`, it is the rollout's length.
    input_tokens: int | None
    # The sum of the prompts, which counts the history again at every call. It is a cost, and never a length.
    billed_input_tokens: int | None


def total(counts: Iterable[int | None]) -> int | None:
    """The sum of the counts that are known, or None if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def token_counts(*conversations: Iterable[CallUsage]) -> TokenCounts:
    """The counts for a rollout's calls, given in order for each of its agents."""
    calls_by_agent = [list(calls) for calls in conversations]
    calls = [call for own in calls_by_agent for call in own]
    return {
        "output_tokens": total(call.completion for call in calls),
        "input_tokens": total(map(_read_once, calls_by_agent)),
        "billed_input_tokens": total(call.prompt for call in calls),
    }


def from_sums(billed: int | None, written: int | None, calls: int | None) -> TokenCounts:
    """The counts for a tool that gives only sums over calls. They show what was read once only after a single call."""
    return {"output_tokens": written, "input_tokens": billed if calls == 1 else None, "billed_input_tokens": billed}


def _read_once(calls: list[CallUsage]) -> int | None:
    """What each prompt added to the call before. It is a lower bound if a harness drops part of the history."""
    added: list[int | None] = []
    context = 0
    for call in calls:
        if call.prompt is not None:
            added.append(max(call.prompt - context, 0))
            context = call.prompt
        context += call.completion or 0
    return total(added)
