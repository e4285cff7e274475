"""Why a model stopped writing: the clients' many words, reduced to five outcomes."""

from typing import Literal

from pipeline.errors import Refused
from pipeline.vocabulary import code_of

Outcome = Literal["finished", "cut_off", "cancelled", "failed", "filtered"]

FINISH_REASONS: dict[Outcome, tuple[str, ...]] = {
    "finished": (
        "stop", "end_turn", "stop_sequence", "tool_calls", "tool_use", "function_call", "completed", "eos", "eos_token",
    ),
    "cut_off": (
        "length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded",
        "context_length_exceeded", "incomplete", "pause_turn", "compaction", "repetition",
        # The model wrote an invalid tool call. That is its own doing, and no outage.
        "schema_enforcement_failed",
    ),
    "cancelled": ("abort", "aborted", "cancelled", "canceled"),
    "failed": ("error", "failed", "server_timeout"),
    # `refusal` is Anthropic's word for a reply that its safety classifier stopped.
    "filtered": ("content_filter", "refusal"),
}  # fmt: skip

_OUTCOME_BY_CODE = {code_of(word): outcome for outcome, words in FINISH_REASONS.items() for word in words}
_REMEDY = "Say how the reply ended: pass finish_reason= as stop, length, abort, error or content_filter."


def outcome_of(finish_reason: object) -> Outcome:
    """What a client's finish reason means. One that is missing or unknown is refused."""
    if finish_reason is None:
        raise Refused(f"This response has no finish reason, as happens when a stream breaks off. {_REMEDY}")
    outcome = _OUTCOME_BY_CODE.get(code_of(str(finish_reason)))
    if outcome is None:
        raise Refused(f"The finish reason {finish_reason!r} is not known. {_REMEDY}")
    return outcome
