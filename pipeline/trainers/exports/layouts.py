"""TRL's conversational layouts. Each is one function from a group's attempts to rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.conversations.templates import TemplateMessage
from pipeline.conversations.tools import Tool

Conversation = list[TemplateMessage]


@dataclass(frozen=True)
class Attempt:
    """An admitted record whose messages can be exported."""

    messages: Conversation
    tools: list[Tool]
    environment: str | None
    task_id: str | None
    # It ended by itself and was graded, so its reward is not the 0 that a flag gives.
    finished: bool
    passed: bool
    training_reward: float
    shaped_reward: float
    # Whether its group's training rewards differ by more than rounding.
    has_contrast: bool


class Example(NamedTuple):
    """A row to write: its conversations by column, the attempt that gives its tools and task, and KTO's label."""

    conversations: dict[str, Conversation]
    attempt: Attempt
    label: bool | None = None


class Skipped(NamedTuple):
    """An attempt or a pair that gives no row, and the cause in words."""

    cause: str


def _reply_positions(*conversations: Conversation) -> Iterator[int]:
    """Each position up to which the conversations agree, and at which all reply to a user or tool turn."""
    for position, turns in enumerate(zip(*conversations, strict=False)):
        all_reply = all(turn["role"] == "assistant" for turn in turns)
        if position and all_reply and conversations[0][position - 1]["role"] in ("user", "tool"):
            yield position
        if any(turn != turns[0] for turn in turns):
            return


def sft(group: list[Attempt]) -> Iterator[Example | Skipped]:
    """Each attempt that passed."""
    for attempt in group:
        if attempt.passed:
            yield Example({"messages": attempt.messages}, attempt)
        else:
            yield Skipped("not a passing, finished attempt")


def kto(group: list[Attempt]) -> Iterator[Example | Skipped]:
    """Each attempt, split at its first reply and labelled by whether it passed."""
    for attempt in group:
        split = next(_reply_positions(attempt.messages), None)
        if split is None:
            yield Skipped("no reply to a user or tool turn")
        else:
            conversations = {"prompt": attempt.messages[:split], "completion": attempt.messages[split:]}
            yield Example(conversations, attempt, attempt.passed)


def dpo(group: list[Attempt]) -> Iterator[Example | Skipped]:
    """The best finished attempt against the worst, the second best against the second worst, and so on."""
    unpaired = sorted(group, key=lambda attempt: (attempt.training_reward, attempt.shaped_reward))
    while len(unpaired) > 1 and unpaired[0].has_contrast:
        best = max((rank for rank, attempt in enumerate(unpaired) if attempt.finished), default=0)
        if unpaired[best].training_reward <= unpaired[0].training_reward:
            break
        chosen = unpaired.pop(best)
        yield _pair(chosen, rejected=unpaired.pop(0))
    for _ in unpaired:
        yield Skipped("no better or worse attempt to pair with")


def _pair(chosen: Attempt, rejected: Attempt) -> Example | Skipped:
    if chosen.messages == rejected.messages:
        return Skipped("a pair with the same messages")
    split = max(_reply_positions(chosen.messages, rejected.messages), default=None)
    # The tools are part of the prompt.
    if split is None or chosen.tools != rejected.tools:
        return Skipped("a pair with no shared prompt")
    prompt = chosen.messages[:split]
    return Example({"prompt": prompt, "chosen": chosen.messages[split:], "rejected": rejected.messages[split:]}, chosen)


LAYOUTS: dict[str, Callable[[list[Attempt]], Iterator[Example | Skipped]]] = {"sft": sft, "dpo": dpo, "kto": kto}
