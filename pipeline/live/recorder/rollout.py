"""One rollout in progress: its turns, its limits and how it ends."""

import math
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from time import monotonic, time
from types import MappingProxyType, TracebackType
from typing import Any, Self

from pipeline.conversations.finish_reasons import outcome_of
from pipeline.conversations.messages import ToolCall
from pipeline.conversations.replies import Reply, read_reply
from pipeline.errors import Refused
from pipeline.live.recorder.conversation import Conversation, payload_of
from pipeline.live.recorder.endings import LastReply, is_cancellation, is_overflow, is_stop_signal, reason_after
from pipeline.live.recorder.limits import Limits
from pipeline.values import plain
from pipeline.vocabulary import Record, code_of

# For each rollout, the delegate whose block the running asyncio task or thread is in.
_open_delegates: ContextVar[Mapping["Rollout", Conversation]] = ContextVar("delegates", default=MappingProxyType({}))


class Rollout:
    """One attempt at a task, made by `Recorder.rollout()`. Leaving its `with` block always leaves a record.

    Its methods may be called from several threads or asyncio tasks at once.
    """

    def __init__(self, limits: Limits, send: Callable[[Record], object] | None, fields: Record) -> None:
        _refuse_reserved(fields)
        self._limits = limits
        self._send = send
        self._started = monotonic()
        self._lock = threading.RLock()
        self._fields: Record = {"trajectory_id": uuid.uuid4().hex, "token_budget": limits.max_output_tokens} | fields
        self._lead = Conversation(chain=[fields.get("agent")])
        opening = self._fields.pop("messages", None)
        self._lead.observe(opening if isinstance(opening, str | Mapping | None) else list(opening))
        self._delegates: list[Conversation] = []
        self._counts: Counter[str] = Counter()
        self._output_tokens = 0
        self._all_lengths_known = True
        self._submitted = False
        #: The reason of the first limit that was hit.
        self.limit_reason: str | None = None
        #: The reason for which the Trajectory platform ended the rollout.
        self.platform_reason: str | None = None
        #: The finished record.
        self.record: Record | None = None

    @property
    def messages(self) -> list[Any]:
        """The conversation so far, in the client's own form. Within `delegate()` it is the delegate's."""
        return self._conversation.messages

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The last reply's tool calls, in OpenAI's chat form whatever the client."""
        return self._conversation.tool_calls

    @property
    def cut_off(self) -> bool:
        """Whether the last reply was cut off, as at a length limit."""
        return self._conversation.last_reply.outcome == "cut_off"

    @property
    def running(self) -> bool:
        """Whether the agent may go on: not once the rollout is complete, at a limit, or ended by the platform."""
        if self.record is None and not self._submitted:
            self._check_time()
        return not (self.record or self.limit_reason or self.platform_reason)

    @property
    def tokens_left(self) -> int | None:
        """The `max_tokens` to ask for in the next request, or None with no token limit."""
        per_turn = self._limits.max_turn_tokens
        if self._limits.max_output_tokens is None:
            return per_turn
        in_all = max(self._limits.max_output_tokens - self._output_tokens, 0)
        return in_all if per_turn is None else min(per_turn, in_all)

    @property
    def seconds_left(self) -> float | None:
        """The timeout for the agent's next step, or None with no `max_seconds`."""
        if self._limits.max_seconds is None:
            return None
        return max(self._limits.max_seconds - (monotonic() - self._started), 0)

    def observe(self, message: Any = None, *, token_ids: Sequence[int] = ()) -> None:
        """Add what the model only reads: a system, user or tool message, or a list of them. Text is a user's."""
        with self._lock:
            self._conversation.observe(message, token_ids)

    def next_turn(self) -> bool:
        """Whether the model may reply again. Ask only when the task needs another turn: a no is the ending."""
        with self._lock:
            if self.running:
                self._conversation.has_answered = False
                self._check_time()
                self._check(self._counts["turns"] + 1, self._limits.max_turns, "MAX_STEPS")
                self._check(self._output_tokens + 1, self._limits.max_output_tokens, "LIMIT_REACHED")
            return self.running

    def reply(
        self,
        response: Any = None,
        *,
        finish_reason: str | None = None,
        output_tokens: int | None = None,
        prompt_ids: Sequence[int] | None = None,
        token_ids: Sequence[int] | None = None,
        logprobs: Sequence[float] | None = None,
    ) -> bool:
        """Add the model's turn, and return whether to run its tool calls: only if it finished within every limit.

        `response` is a client's response, a message or text, and the keywords replace what it says. A shape or a
        finish reason that is not known is refused. `prompt_ids` is the whole prompt: if it doesn't continue the
        tokens so far, as after compaction, it starts a new sequence.
        """
        with self._lock:
            if self.record is not None:
                return False
            conversation = self._conversation
            try:
                reply = read_reply(response)
                finish_reason = plain(finish_reason) or reply.finish_reason
                signal = finish_reason if is_stop_signal(str(finish_reason)) else None
                platform_reason = reply.platform_reason or signal
                self.platform_reason = self.platform_reason or platform_reason
                if signal or is_stop_signal(platform_reason) or (platform_reason and not reply.finish_reason):
                    return False
                outcome = outcome_of(finish_reason)
                reply = conversation.with_tokens(reply, prompt_ids, token_ids, logprobs)
                if output_tokens is not None:
                    reply = replace(reply, output_tokens=plain(output_tokens))
                self._check_time()
                last_reply = LastReply(outcome, reply.error, after_limit=self.limit_reason is not None)
                self._add_turn(conversation, reply, last_reply)
            except Refused as refusal:
                # A harness that carries on regardless must not complete as if the reply had finished.
                conversation.last_reply = LastReply("failed", str(refusal))
                raise
            conversation.last_reply = last_reply
            conversation.delegates_last_reply = None
            return self.running and outcome == "finished"

    def submit(self) -> None:
        """Note that the agent has handed in its answer."""
        self._submitted = True

    def transfer(self, agent: str) -> bool:
        """Hand the work, with its conversation, to another agent for good. Returns whether that is allowed."""
        with self._lock:
            self._counts["transfers"] += 1
            self._check(self._counts["transfers"], self._limits.max_transfers, "transfer_limit_exceeded")
            self._add_hop(self._conversation, agent)
            return self.running

    @contextmanager
    def delegate(self, agent: str) -> Iterator[bool]:
        """Have another agent work until the block ends, and yield whether that is allowed.

        Within the block, messages and tokens are the delegate's own. Blocks in other asyncio tasks or threads are
        its siblings, and not part of its chain.
        """
        with self._lock:
            parent = self._conversation
            parent.has_answered = False
            parent.delegates_last_reply = None
            delegate = Conversation(chain=list(parent.chain), agent=agent)
            self._delegates.append(delegate)
            self._counts["delegations"] += 1
            self._check(self._counts["delegations"], self._limits.max_delegations, "delegation_limit_exceeded")
            self._add_hop(delegate, agent)
        outer = _open_delegates.get()
        _open_delegates.set({**outer, self: delegate})
        try:
            yield self.running
        finally:
            _open_delegates.set(outer)
            with self._lock:
                if delegate.deciding_reply.outcome != "finished":
                    parent.delegates_last_reply = delegate.deciding_reply

    def complete(self, reward: Any, reason: str | None = None, **fields: Any) -> Record:
        """End with a grade, or None for none, then send the record and return it. Call it once.

        The platform's reason and a limit's outrank `reason`. `fields` go into the record.
        """
        _refuse_reserved(fields)
        grade = _grade(reward)
        with self._lock:
            if self.record is not None:
                raise Refused("This rollout is complete, and its record is final. Call complete() once.")
            self._refuse_to_overrule_the_platform(reason)
            if is_stop_signal(reason):
                reason = None
            stopped_by = self._stopped_by(reason)
            if stopped_by is not None:
                return self._end(grade, stopped_by, fields)
            last_reply = self._lead.deciding_reply
            missing_submission = self._limits.require_submission and not self._submitted
            reason = reason_after(last_reply, reason, missing_submission=missing_submission)
            return self._end(None if last_reply.outcome == "failed" else grade, reason, last_reply.fields | fields)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        with self._lock:
            if self.record is None:
                self._end_without_grade(error)

    @property
    def _conversation(self) -> Conversation:
        return _open_delegates.get().get(self, self._lead)

    def _refuse_to_overrule_the_platform(self, reason: str | None) -> None:
        if self.platform_reason is None or is_stop_signal(self.platform_reason):
            return
        if reason is None or code_of(reason) != code_of(self.platform_reason):
            raise Refused(
                f"The platform ended this rollout with {self.platform_reason}. "
                "Call complete(reward, reason=rollout.platform_reason)."
            )

    def _check(self, used: float, limit: float | None, reason: str) -> None:
        if limit is not None and used > limit and self.limit_reason is None:
            self.limit_reason = reason

    def _check_time(self) -> None:
        self._check(monotonic() - self._started, self._limits.max_seconds, "TIMEOUT")

    def _add_hop(self, conversation: Conversation, agent: str) -> None:
        if agent in conversation.chain:
            self._counts["cycles"] += 1
        conversation.chain.append(agent)
        self._check(self._counts["cycles"], self._limits.max_cycles, "agent_cycle_detected")
        self._check(len(conversation.chain) - 1, self._limits.max_hops, "max_agent_hops_exceeded")

    def _add_turn(self, conversation: Conversation, reply: Reply, last_reply: LastReply) -> None:
        """Keep what the model wrote, and count it against the limits."""
        limits = self._limits
        length = reply.output_tokens
        if reply.is_empty and (reply.error or last_reply.was_interrupted):
            conversation.tool_calls = []
            return
        has_token_limit = limits.max_turn_tokens or limits.max_output_tokens
        if length is None and has_token_limit and not last_reply.was_interrupted:
            raise Refused(
                "A token limit is set, but this reply's length is unknown. Pass output_tokens= or token_ids=."
            )
        conversation.add_reply(reply)
        self._counts["turns"] += 1
        self._output_tokens += length or 0
        self._all_lengths_known &= length is not None
        # A reply that was cut off wanted at least one more token.
        tokens_wanted = self._output_tokens + 1 if last_reply.outcome == "cut_off" else self._output_tokens
        self._check(self._counts["turns"], limits.max_turns, "MAX_STEPS")
        self._check(length or 0, limits.max_turn_tokens, "TRUNCATION")
        self._check(tokens_wanted, limits.max_output_tokens, "LIMIT_REACHED")

    def _stopped_by(self, given_reason: str | None = None) -> str | None:
        """The reason of the platform or of a limit, if one of them ended the rollout."""
        if is_stop_signal(self.platform_reason):
            return given_reason or self.limit_reason or "LIMIT_REACHED"
        if self.platform_reason:
            return self.platform_reason
        # Retries that use up the turns or the time don't make an outage the model's doing.
        last_reply = self._lead.deciding_reply
        if last_reply.was_interrupted and not last_reply.after_limit:
            return None
        return self.limit_reason

    def _ran_out_of_time(self, error: BaseException) -> bool:
        """Whether this exception is `max_seconds` stopping the agent, and not, say, a slow grader."""
        if self._limits.max_seconds is None or self._submitted or isinstance(error, KeyboardInterrupt):
            return False
        # A timer of the same length, set just before the rollout began, fires just before its deadline.
        head_start = min(self._limits.max_seconds / 20, 1)
        if monotonic() - self._started < self._limits.max_seconds - head_start:
            return False
        return is_cancellation(error) or (isinstance(error, TimeoutError) and not self._lead.has_answered)

    def _end_without_grade(self, error: BaseException | None) -> None:
        """End a rollout whose block was left without `complete()`, by an exception or not."""
        last_reply = self._lead.deciding_reply
        stopped_by = self._stopped_by()
        if error is None:
            if stopped_by is None and not last_reply.was_interrupted:
                self._end(None, "ERROR", {"error": "the harness left without calling complete()"})
            else:
                self._end(None, stopped_by or reason_after(last_reply, None), last_reply.fields)
        elif stopped_by is None and self._ran_out_of_time(error):
            self._end(None, "TIMEOUT", {})
        elif is_cancellation(error):
            self._end(None, stopped_by or "CANCELLED", {})
        else:
            reason = "TRUNCATION" if is_overflow(error) and not self._lead.has_answered else "ERROR"
            self._end(None, stopped_by or reason, {"error": f"{type(error).__name__}: {error}"})

    def _end(self, reward: float | None, reason: str, fields: Record) -> Record:
        record: Record = {"termination_reason": reason, "reward": reward, **self._counts}
        record["output_tokens"] = self._output_tokens if self._all_lengths_known and self._counts["turns"] else None
        record |= payload_of(self._lead, self._delegates)
        record["finished_at"] = time()
        self.record = record | self._fields | fields
        if self._send is not None:
            self._send(self.record)
        return self.record


def _refuse_reserved(fields: Record) -> None:
    for name in ("termination_reason", "reward"):
        if name in fields:
            raise Refused(f"{name} is not a field to pass. Give it as complete(reward, reason).")


def _grade(reward: Any) -> float | None:
    reward = plain(reward)
    if reward is None:
        return None
    if not isinstance(reward, int | float):
        raise Refused(f"The reward {reward!r} is not a number. Give a number, or None for no grade.")
    return float(reward) if math.isfinite(reward) else None
