"""Which termination reason follows from a rollout's last reply, or from an exception."""

from dataclasses import dataclass

from pipeline.conversations.finish_reasons import Outcome
from pipeline.conversations.overflow import is_context_overflow
from pipeline.vocabulary import Record, code_of, ending_of

_REASON_BY_OUTCOME: dict[Outcome, str] = {
    "finished": "ENV_DONE",
    "cut_off": "TRUNCATION",
    "cancelled": "CANCELLED",
    "failed": "ERROR",
    "filtered": "content_filter_blocked",
}


@dataclass(frozen=True)
class LastReply:
    """How the latest reply of a conversation ended."""

    outcome: Outcome = "finished"
    error: str | None = None
    # Whether a limit had been hit before it came.
    after_limit: bool = False

    @property
    def was_interrupted(self) -> bool:
        """Whether something other than the model or a length limit stopped it."""
        return self.outcome not in ("finished", "cut_off")

    @property
    def fields(self) -> Record:
        """What it adds to the record: the `error` of a reply that failed."""
        if self.outcome != "failed":
            return {}
        return {"error": self.error or "the model's last reply ended in an error"}


def reason_after(last_reply: LastReply, given: str | None, *, missing_submission: bool = False) -> str:
    """The reason for a rollout that no limit stopped. A given one stands, unless it calls an interruption done."""
    if given and not (last_reply.was_interrupted and ending_of(given) == "done"):
        return given
    if last_reply.outcome == "finished" and missing_submission:
        return "TRUNCATION"
    return _REASON_BY_OUTCOME[last_reply.outcome]


def is_stop_signal(reason: str | None) -> bool:
    """Whether this is the Trajectory platform's way of saying "stop". Unlike its other reasons, it doesn't say why."""
    return reason is not None and code_of(reason) == "TRAJECTORY_CANCELLED"


def is_overflow(error: BaseException) -> bool:
    """Whether an exception is a model client's refusal of a prompt that doesn't fit the context."""
    is_bad_request = getattr(error, "status_code", None) == 400
    return is_bad_request and is_context_overflow(f"{getattr(error, 'code', '')} {error}")


def is_cancellation(error: BaseException) -> bool:
    """Whether an exception is Ctrl-C, or the cancellation of an asyncio task, a future or a coroutine."""
    # By name, as asyncio and concurrent.futures have one each, and importing them would slow every worker's start.
    return isinstance(error, KeyboardInterrupt | GeneratorExit) or type(error).__name__ == "CancelledError"
