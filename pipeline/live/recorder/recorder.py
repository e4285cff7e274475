"""`Recorder`: how a harness writes records with true endings. It needs neither Polars nor pydantic."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.errors import Refused
from pipeline.live.recorder.folder import append_record
from pipeline.live.recorder.limits import Limits
from pipeline.live.recorder.rollout import Rollout
from pipeline.vocabulary import Record


class Recorder:
    """Starts rollouts, holds them to their limits, and sends each one's record to `to` when it ends.

    `to` is a function that takes a record, a local folder, or None to leave the record in `rollout.record` only.
    A relative folder is fixed here, so a later change of working directory doesn't move it.

    Every limit is off by default:

    - `max_turns`: the model's replies.
    - `max_turn_tokens`, `max_output_tokens`: the tokens of one reply, and of all replies together.
    - `max_seconds`: the time in which the agent may act.
    - `max_transfers`, `max_delegations`: the calls of `rollout.transfer()` and of `rollout.delegate()`.
    - `max_hops`: the length of the chain of transfers and open delegations.
    - `max_cycles`: how often work returns to an agent on that chain.
    - `require_submission`: a rollout that completes without `rollout.submit()` is a truncation.
    """

    def __init__(
        self,
        to: str | os.PathLike[str] | Callable[[Record], object] | None = None,
        *,
        max_turns: int | None = None,
        max_turn_tokens: int | None = None,
        max_output_tokens: int | None = None,
        max_seconds: float | None = None,
        max_transfers: int | None = None,
        max_delegations: int | None = None,
        max_hops: int | None = None,
        max_cycles: int | None = None,
        require_submission: bool = False,
    ) -> None:
        self.limits = Limits(
            max_turns=max_turns,
            max_turn_tokens=max_turn_tokens,
            max_output_tokens=max_output_tokens,
            max_seconds=max_seconds,
            max_transfers=max_transfers,
            max_delegations=max_delegations,
            max_hops=max_hops,
            max_cycles=max_cycles,
            require_submission=require_submission,
        )
        self._send = to if to is None or callable(to) else partial(append_record, _local_folder(to))

    def rollout(self, **fields: Any) -> Rollout:
        """Start a rollout, to use in a `with` block. `fields`, such as `task_id` and `step`, go into its record."""
        return Rollout(self.limits, self._send, fields)


def _local_folder(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise Refused(f"{path} is not a local folder. Record to one, or pass a function that stores each record.")
    folder = Path(path).expanduser().absolute()
    if folder.is_file():
        raise Refused(f"{path} is a file. Name a folder: each process writes a file of its own there.")
    return folder
