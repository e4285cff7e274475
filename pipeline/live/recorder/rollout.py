"""One rollout in progress: its limits, its turns and how it ends."""

import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

from pipeline.conversations.replies import read_reply
from pipeline.errors import Refused
from pipeline.values import plain
from pipeline.vocabulary import code_of

_OWN_FIELDS = ("termination_reason", "reward")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each limit stands alone, and None is no limit."""

    max_turns: int | None = None
    max_turn_tokens: int | None = None
    max_output_tokens: int | None = None
    max_seconds: float | None = None
    max_transfers: int | None = None
    max_delegations: int | None = None
    max_hops: int | None = None
    max_cycles: int | None = None
    require_submission: bool = False

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            may_be_zero = name not in ("max_turns", "max_turn_tokens", "max_output_tokens", "max_seconds")
            if limit is not None and not (limit > 0 or (limit == 0 and may_be_zero)):
                raise Refused(f"{name}={limit} must be {'0 or more' if may_be_zero else 'above 0'}. None is no limit.")
        if self.max_output_tokens and self.max_turn_tokens and self.max_output_tokens <= self.max_turn_tokens:
            raise Refused(
                f"max_output_tokens={self.max_output_tokens} leaves no room above max_turn_tokens="
                f"{self.max_turn_tokens}, so one long reply would end the rollout. Raise the first or lower the second."
            )


def _grade(reward: Any) -> float | None:
    reward = plain(reward)
    if reward is not None and not isinstance(reward, int | float):
        raise Refused(f"The reward {reward!r} is not a number. Give a number, or None for no grade.")
    return float(reward) if reward is not None and math.isfinite(reward) else None


class Rollout:
    def __init__(self, limits: Limits, take: Callable[[dict[str, Any]], None], fields: dict[str, Any]) -> None:
        self._refuse_own(fields)
        self._limits, self._take, self._started = limits, take, time.monotonic()
        self._fields: dict[str, Any] = {
            "trajectory_id": uuid.uuid4().hex,
            "token_budget": limits.max_output_tokens,
        } | fields
        self.messages: list[Any] = list(self._fields.pop("messages", ()))
        self._tokens: dict[str, list[Any]] = {"token_ids": [], "loss_mask": [], "logprobs": []}
        self._counts = dict.fromkeys(("turns", "transfers", "delegations", "cycles"), 0)
        self._output_tokens, self._all_counted = 0, True
        # The agents that the work has passed through on its way to the current one.
        self._chain = [fields.get("agent")]
        self._submitted = False
        # Whether the model has read messages, since its last reply, for which no token ids were given.
        self._unspelt = bool(self.messages)
        self._context_spelt = False
        # Whether the last reply was cut off. Its tool calls must not be run.
        self.cut_off = False
        # The reason of the limit that was hit first, and the reason for which the platform ended the run.
        self.limit_reason: str | None = None
        self.platform_reason: str | None = None
        self.record: dict[str, Any] | None = None

    @staticmethod
    def _refuse_own(fields: Mapping[str, Any]) -> None:
        for name in fields.keys() & _OWN_FIELDS:
            raise Refused(f"{name} is not a field to pass. Give it as complete(reward, reason).")

    def _check(self, used: float, limit: float | None, reason: str) -> None:
        if limit is not None and used > limit:
            self.limit_reason = self.limit_reason or reason

    @property
    def running(self) -> bool:
        """False once it is complete, a limit is hit or the platform has ended it."""
        if self.record is None:
            self._check(time.monotonic() - self._started, self._limits.max_seconds, "TIMEOUT")
        return not (self.record or self.limit_reason or self.platform_reason)

    @property
    def tokens_left(self) -> int | None:
        """The `max_tokens` to ask for in the next request."""
        total, per_turn = self._limits.max_output_tokens, self._limits.max_turn_tokens
        rooms = [per_turn, None if total is None else max(total - self._output_tokens, 0)]
        return min((room for room in rooms if room is not None), default=None)

    def next_turn(self) -> bool:
        """Whether the model may reply again. Ask only when the task needs another turn: a no is the ending."""
        if self.running:
            self._check(self._counts["turns"] + 1, self._limits.max_turns, "MAX_STEPS")
            self._check(self._output_tokens + 1, self._limits.max_output_tokens, "LIMIT_REACHED")
        return self.running

    def _add_tokens(self, token_ids: Sequence[int], own: bool, logprobs: Sequence[float] | None) -> None:
        token_ids = list(plain(token_ids))
        if logprobs is not None and len(logprobs) != len(token_ids):
            raise Refused(f"{len(logprobs)} logprobs came with {len(token_ids)} token_ids. Give one for each.")
        self._tokens["token_ids"] += token_ids
        self._tokens["loss_mask"] += [int(own)] * len(token_ids)
        self._tokens["logprobs"] += [None if own else 0.0] * len(token_ids) if logprobs is None else plain(logprobs)

    def observe(self, message: Any = None, *, token_ids: Sequence[int] = ()) -> None:
        """What the model only reads: a system, user or tool message. Text is a user's."""
        if message is not None:
            self.messages.append({"role": "user", "content": message} if isinstance(message, str) else plain(message))
            self._unspelt = True
        self._context_spelt |= len(token_ids) > 0
        self._add_tokens(token_ids, False, None)

    def _refuse_gaps(self, token_ids: Sequence[int]) -> None:
        """A token list with a turn missing would train the replies without what they answered."""
        has_own = 1 in self._tokens["loss_mask"]
        if len(token_ids):
            gap = (self._unspelt and not self._context_spelt) or (self._counts["turns"] and not has_own)
        else:
            gap = has_own
        if gap:
            raise Refused("Some turns have token_ids and some have none. Give them to observe() and reply() alike.")
        self._unspelt = self._context_spelt = False

    def reply(
        self,
        response: Any = None,
        *,
        finish_reason: str | None = None,
        output_tokens: int | None = None,
        token_ids: Sequence[int] = (),
        logprobs: Sequence[float] | None = None,
    ) -> bool:
        """The model's turn: a client's response, a message or text. Returns whether to run its tool calls."""
        reply, limits = read_reply(response), self._limits
        count = next((n for n in (output_tokens, reply.output_tokens, len(token_ids) or None) if n is not None), None)
        if count is None and not reply.platform_reason and (limits.max_turn_tokens or limits.max_output_tokens):
            raise Refused(
                "A token limit is set, but this reply's length is unknown. Pass output_tokens= or token_ids=."
            )
        if not reply.platform_reason:
            self._refuse_gaps(token_ids)
        self._add_tokens(token_ids, True, logprobs)
        self.messages += [] if reply.message is None else [reply.message]
        self.platform_reason = self.platform_reason or reply.platform_reason
        self.cut_off = code_of(finish_reason or reply.finish_reason or "") in ("LENGTH", "MAX_TOKENS")
        self._counts["turns"] += 1
        self._output_tokens += count or 0
        self._all_counted &= count is not None or bool(reply.platform_reason)
        self._check(self._counts["turns"], limits.max_turns, "MAX_STEPS")
        self._check(count or 0, limits.max_turn_tokens, "TRUNCATION")
        # A reply that was cut off wanted at least one more token.
        self._check(self._output_tokens + self.cut_off, limits.max_output_tokens, "LIMIT_REACHED")
        return self.running and not self.cut_off

    def submit(self) -> None:
        """The agent has handed in its answer."""
        self._submitted = True

    def _hop(self, agent: str, kind: str, limit: int | None, reason: str) -> bool:
        self._counts[kind] += 1
        self._counts["cycles"] += agent in self._chain
        self._chain.append(agent)
        self._check(self._counts[kind], limit, reason)
        self._check(self._counts["cycles"], self._limits.max_cycles, "agent_cycle_detected")
        self._check(len(self._chain) - 1, self._limits.max_hops, "max_agent_hops_exceeded")
        return self.running

    def transfer(self, agent: str) -> bool:
        """Hand the work to another agent for good. Returns whether that is allowed."""
        return self._hop(agent, "transfers", self._limits.max_transfers, "transfer_limit_exceeded")

    @contextmanager
    def delegate(self, agent: str) -> Iterator[bool]:
        """Lend work to another agent until the block ends. Gives whether that is allowed."""
        depth = len(self._chain)
        try:
            yield self._hop(agent, "delegations", self._limits.max_delegations, "delegation_limit_exceeded")
        finally:
            del self._chain[depth:]

    def complete(self, reward: Any, reason: str | None = None, **fields: Any) -> dict[str, Any]:
        """End with a grade (None for none), and write the record. A limit's ending outranks `reason`."""
        self._refuse_own(fields)
        if self.record is not None:
            raise Refused("This rollout is complete, and its record is final. Call complete() once.")
        if self.platform_reason and code_of(reason or "") != code_of(self.platform_reason):
            raise Refused(
                f"The platform ended this rollout with {self.platform_reason}. "
                "Call complete(reward, reason=rollout.platform_reason)."
            )
        unfinished = self.cut_off or (self._limits.require_submission and not self._submitted)
        return self._end(_grade(reward), reason or ("TRUNCATION" if unfinished else "ENV_DONE"), fields)

    def _end(self, reward: float | None, reason: str, fields: dict[str, Any]) -> dict[str, Any]:
        if not self.running:
            reason = self.platform_reason or self.limit_reason or reason
        record: dict[str, Any] = {name: count for name, count in self._counts.items() if count}
        record["output_tokens"] = self._output_tokens if self._all_counted and self._counts["turns"] else None
        if self._tokens["token_ids"]:
            record |= self._tokens | {"input_tokens": self._tokens["loss_mask"].count(0)}
            if record["logprobs"].count(None) == record["loss_mask"].count(1) > 0:
                del record["logprobs"]
        record |= {"messages": list(self.messages), "finished_at": time.time()}
        self.record = {"termination_reason": reason, "reward": reward} | record | self._fields | fields
        self._take(self.record)
        return self.record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self.record is not None:
            return
        if kind is not None:
            self._end(None, "ERROR", {"error": f"{kind.__name__}: {error}"})
        else:
            self._end(None, "ERROR", {"error": "the harness left without calling complete()"} if self.running else {})
