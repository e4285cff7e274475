"""What TRL generated, as records: how each rollout truly ended, its lengths and, for measures, its content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.vocabulary import Record

# A conversation, or plain text.
Turns = list[dict[str, Any]] | str


@dataclass(frozen=True)
class Limits:
    """What can end a rollout under the trainer's settings."""

    end_tokens: frozenset[int]
    pad_token: int
    max_tokens: int | None
    has_stop_strings: bool
    # None if TRL runs no tools, so that a tool call is simply the model's answer.
    max_tool_rounds: int | None


@dataclass(frozen=True)
class Generation:
    """One process's rollouts, as TRL's `_generate` returns them. Each list has one entry a rollout."""

    prompts: Sequence[Turns]
    completions: Sequence[Turns]
    prompt_ids: Sequence[list[int]]
    completion_ids: Sequence[list[int]]
    # 1 for the model's tokens, and 0 for a tool's or the environment's. None if all are the model's.
    model_masks: Sequence[list[int]] | None
    # What a `rollout_func` returned besides tokens.
    extra_fields: Mapping[str, Any]
    # By row: the outage that a tool met.
    outages: Mapping[int, str]

    def records(self, limits: Limits) -> list[Record]:
        """Each rollout's ending and lengths."""
        reasons = self._reported("termination_reason")
        errors = self._reported("error")
        records = []
        for row, tokens in enumerate(self.completion_ids):
            sampled = len(tokens) if self.model_masks is None else sum(self.model_masks[row])
            record = {
                "termination_reason": reasons[row] or self._reason(row, limits),
                "error": self.outages.get(row) or errors[row],
                "output_tokens": sampled,
                "input_tokens": len(self.prompt_ids[row]) + len(tokens) - sampled,
                "token_budget": limits.max_tokens,
            }
            records.append(record)
        return records

    def content(self, row: int) -> Record:
        """A rollout's messages and tokens."""
        prompt_ids = self.prompt_ids[row]
        completion_ids = self.completion_ids[row]
        mask = [1] * len(completion_ids) if self.model_masks is None else self.model_masks[row]
        return {
            "messages": _as_messages(self.prompts[row], "user") + _as_messages(self.completions[row], "assistant"),
            "token_ids": [*prompt_ids, *completion_ids],
            "loss_mask": [0] * len(prompt_ids) + list(mask),
        }

    def _reported(self, field: str) -> list[Any]:
        values = self.extra_fields.get(field)
        return values if isinstance(values, list) else [values] * len(self.completion_ids)

    def _reason(self, row: int, limits: Limits) -> str:
        if row in self.outages:
            return "ERROR"
        if not self._last_reply_is_whole(row, limits):
            return "TRUNCATION"
        turns = self.completions[row]
        if limits.max_tool_rounds is None or isinstance(turns, str):
            return "ENV_DONE"
        if turns[-1].get("role") == "tool":
            # The tool's result used up the budget, and left no room for a reply.
            return "LIMIT_REACHED"
        if turns[-1].get("tool_calls"):
            # TRL leaves a call unanswered at its iteration limit, or if the result doesn't fit.
            replies = sum(turn.get("role") == "assistant" for turn in turns)
            return "MAX_STEPS" if replies > limits.max_tool_rounds else "LIMIT_REACHED"
        return "ENV_DONE"

    def _last_reply_is_whole(self, row: int, limits: Limits) -> bool:
        tokens = self.completion_ids[row]
        for position in reversed(range(len(tokens))):
            is_the_models = self.model_masks is None or self.model_masks[row][position]
            if is_the_models and tokens[position] in limits.end_tokens:
                return True
            if is_the_models and tokens[position] != limits.pad_token:
                # Only a stop string ends a reply early without an end token.
                return limits.has_stop_strings and (limits.max_tokens is None or position + 1 < limits.max_tokens)
        return False


def _as_messages(turns: Turns, role: str) -> list[dict[str, Any]]:
    return [{"role": role, "content": turns}] if isinstance(turns, str) else turns
