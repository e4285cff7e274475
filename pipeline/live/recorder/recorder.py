"""`Recorder`: how a harness writes right records. It needs neither Polars nor pydantic."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.live.recorder.rollout import Limits, Rollout
from pipeline.values import as_json


class Recorder:
    """Starts rollouts, and takes each one's record when it ends.

    `to` is a folder, a function that takes a record, or None to leave it in `rollout.record` only. In a folder,
    each process appends to a file of its own, and a record is with the operating system once `complete()` returns.
    """

    def __init__(
        self, to: str | os.PathLike[str] | Callable[[dict[str, Any]], object] | None = None, **limits: Any
    ) -> None:
        self.limits, self._to = Limits(**limits), to

    def rollout(self, **fields: Any) -> Rollout:
        """A rollout to use in a `with` block. `fields`, such as task_id and step, go into its record."""
        return Rollout(self.limits, self._take, fields)

    def _take(self, record: dict[str, Any]) -> None:
        if callable(self._to):
            self._to(record)
        elif self._to is not None:
            _append(Path(self._to), (as_json(record) + "\n").encode())


def _become_a_new_writer() -> None:
    global _lock, _file_name
    _lock, _file_name = threading.Lock(), f"rollouts-{time.time_ns()}-{os.urandom(4).hex()}.jsonl"


_lock: threading.Lock
_file_name: str
_become_a_new_writer()
os.register_at_fork(after_in_child=_become_a_new_writer)


def _append(folder: Path, line: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with _lock, open(folder / _file_name, "ab", buffering=0) as file:
        size, left = file.tell(), memoryview(line)
        try:
            while left:
                left = left[file.write(left) :]
        except BaseException:
            # Half a line would spoil the next record too.
            file.truncate(size)
            raise
