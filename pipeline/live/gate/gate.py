"""`Gate`: what a training loop calls. It holds the lock and the callback, and leaves the work to a `Stream`."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import polars as pl

from pipeline.config.functions import load_function
from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.forks import refuse_forked_child
from pipeline.live.gate.copies import own_copy
from pipeline.live.gate.intake import with_changes
from pipeline.live.gate.options import MaxRejected, Options, rejection_bound
from pipeline.live.gate.spool import Spool, is_new_or_empty
from pipeline.live.gate.state import GateState, restored_options, saved_options
from pipeline.live.gate.state_file import read_state, write_state
from pipeline.live.gate.stream import Stream
from pipeline.sources.excluded_tasks import excluded_tasks
from pipeline.trainers.batch import Batch
from pipeline.vocabulary import Record

OnDecision = Callable[[pl.DataFrame], object]
Location = str | os.PathLike[str]


def _live_policy(given: Policy) -> Policy:
    """The policy as a gate applies it. Refuses settings that a stream can't meet, and code that only a file names."""
    policy = Policy.model_validate(given)
    policy.refuse_unnamed_code()
    for function in policy.functions:
        load_function(function)
    if policy.exclude_tasks is not None:
        excluded_tasks(policy.exclude_tasks)  # So that a bad file is refused at once.
    needs_all_input = {"batch.shuffle_seed": policy.batch.shuffle_seed, "input.order_by": policy.input.order_by}
    for key, value in needs_all_input.items():
        if value is not None:
            raise Refused(f"{key} needs all the input at once, which a Gate never has. Leave it unset.")
    return Policy.from_config(policy.model_dump(), code=policy.functions)


def _without_step(policy: Policy) -> object:
    return policy.model_dump(mode="json", exclude={"staleness": {"current_step"}})


def _policy_to_go_on_with(state: GateState, given: Policy | None, code: Sequence[str]) -> Policy:
    saved = Policy.from_config(state.policy, code=code)
    if given is None:
        return _live_policy(saved)
    policy = _live_policy(given)
    if state.payloads and state.payloads.rows and _without_step(policy) != _without_step(saved):
        raise Refused(
            "policy= differs from the saved gate's, which still holds records that it read under its own. "
            "Restore without policy=, flush(), save again, and then restore with the new policy."
        )
    if saved.staleness.current_step is None:
        return policy
    return with_changes(policy, "staleness", current_step=saved.staleness.current_step)


class Gate:
    """Applies a policy to records as they arrive, and returns complete batches. Safe across threads.

    A group closes when `groups.size` ready records have arrived, or when it has waited `max_wait_seconds` or for
    `max_wait_records` further records. Up to `retries` failed or discarded records a group leave their places open.
    The last `remembered_groups` closed groups are remembered, so that late and repeated records can be told.

    `max_rejected_groups` in a row raise `Starved`: by default the larger of 1,000 and ten batches, and None for never.
    Final decisions go to the function `on_decision`, as a frame, and to the run folder `spool`.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        max_wait_seconds: float = 3600,
        max_wait_records: float = 100_000,
        remembered_groups: float = 10_000,
        retries: int = 0,
        max_rejected_groups: MaxRejected = "auto",
        spool: Location | None = None,
        on_decision: OnDecision | None = None,
    ) -> None:
        refuse_forked_child()
        policy = _live_policy(policy)
        options = Options(
            max_wait_seconds=max_wait_seconds,
            max_wait_records=max_wait_records,
            remembered_groups=remembered_groups,
            retries=retries,
            max_rejected_groups=rejection_bound(max_rejected_groups, policy),
        )
        state = GateState(policy=policy.model_dump(mode="json"), options=saved_options(options))
        self._begin(policy, state, on_decision)
        if spool is not None:
            self._stream.start_spool(Spool.start(spool, policy))

    def _begin(self, policy: Policy, state: GateState, on_decision: OnDecision | None) -> None:
        if on_decision is not None and not callable(on_decision):
            raise Refused(f"on_decision is a {type(on_decision).__name__}. Give a function, such as a list's append.")
        self.policy = policy
        self._on_decision = on_decision
        self._stream = Stream(policy, state, keeps_decisions=on_decision is not None)
        # `on_decision` runs under the lock, and may call the gate.
        self._lock = threading.RLock()

    @contextmanager
    def _working(self) -> Iterator[Stream]:
        """The stream under the lock, with every record read. Afterwards, new decisions go to `on_decision`."""
        refuse_forked_child()
        with self._lock:
            try:
                self._stream.read()
                yield self._stream
            finally:
                decisions = self._stream.take_decisions()
                if decisions is not None and self._on_decision is not None:
                    self._on_decision(decisions)
                for message in self._stream.take_warnings():
                    warnings.warn(message, stacklevel=4)

    def submit(self, records: Any, *, close: bool = False) -> list[Batch]:
        """Take a table or a list of dicts, and return the batches that are now complete.

        An empty list closes overdue groups and judges the closed ones. `close` says that a step's sampling is over:
        every open group closes, and a short last batch is returned too.

        Raises `FailureLimitExceeded` once the limit has tripped, `Refused` for records that would stop the batch job,
        and `Starved`. The records have been taken all the same, and the next call returns any complete batch.
        """
        refuse_forked_child()
        own = own_copy(records)
        with self._lock:
            is_due = self._stream.take(own, time.monotonic())
            if not (is_due or close):
                return []
            with self._working() as stream:
                if close:
                    stream.advance("close")
                else:
                    stream.advance("wait" if len(own) else "poll")
            return stream.hand_over()

    def flush(self) -> list[Batch]:
        """Close every open group, judge the limit as at the end of the input, and return the remaining batches.

        The spool is then complete. The gate can go on afterwards.
        """
        refuse_forked_child()
        with self._lock:
            with self._working() as stream:
                stream.advance("end")
            return stream.hand_over()

    def discard(self) -> None:
        """Close every open group, and decide `remainder` for all that would have trained: the trainer won't use it."""
        with self._working() as stream:
            stream.advance("discard")

    def set_step(self, step: int) -> None:
        """Set the trainer's step, against which `staleness.max_lag` is checked when a batch is handed over."""
        refuse_forked_child()
        with self._lock:
            self._stream.set_step(int(step))

    def wanted(self) -> list[Record]:
        """The open groups that keep places for retries, oldest first: each one's group fields, and `missing`."""
        with self._working() as stream:
            return stream.wanted()

    def metrics(self) -> dict[str, float]:
        """Counts since the start. `records` is the sum of the decisions' counts and `held`."""
        with self._working() as stream:
            return stream.metrics()

    def write_spool(self) -> None:
        """Write the decisions so far to the spool, if there is one. No group is closed or judged."""
        with self._working() as stream:
            stream.write_spool()

    def save(self, path: Location, *, untrained: Iterable[Batch] = ()) -> None:
        """Write all that the gate knows and holds to one file, which appears whole or not at all.

        The restored gate first returns the `untrained` batches: those handed over that the trainer has yet to use.
        """
        with self._working() as stream:
            stream.write_spool()
            write_state(stream.state([untrained] if isinstance(untrained, Batch) else list(untrained)), path)

    @classmethod
    def restore(
        cls,
        path: Location,
        *,
        spool: Location | Literal[False] | None = None,
        on_decision: OnDecision | None = None,
        policy: Policy | None = None,
        code: Sequence[str] = (),
        max_rejected_groups: MaxRejected | Literal["saved"] = "saved",
    ) -> "Gate":
        """The gate as it was saved. Its spool goes back to then too.

        `spool` is where that folder now lies, a new folder for the decisions from here on, or False for none.
        Nothing that only the file names is imported. If the policy has functions of your own, name them again in
        `code`, or give the `policy`. That may be a changed one if the saved gate held no record.
        """
        refuse_forked_child()
        gate = cls.__new__(cls)
        try:
            state = read_state(path)
            policy = _policy_to_go_on_with(state, policy, code)
            if max_rejected_groups != "saved":
                bound = rejection_bound(max_rejected_groups, policy)
                state.options = saved_options(replace(restored_options(state.options), max_rejected_groups=bound))
            gate._begin(policy, state, on_decision)
        except Refused:
            raise
        except (ValueError, LookupError, TypeError, pl.exceptions.PolarsError) as error:
            raise Refused(f"{path} is damaged or is not a gate's state ({error!r}). Restore an earlier one.") from None
        if spool and (state.spool is None or is_new_or_empty(spool)):
            gate._stream.start_spool(Spool.start(spool, gate.policy))
        elif state.spool and spool is not False:
            gate._stream.spool = Spool.resume(spool or state.spool.path, gate.policy, state.spool)
        return gate
