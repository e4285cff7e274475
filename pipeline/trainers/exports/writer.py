"""Writing examples as JSON Lines that `datasets.load_dataset` reads back unchanged."""

import shutil
from collections.abc import Hashable
from typing import IO

from pipeline.trainers.exports.layouts import Example
from pipeline.trainers.surrogates import encode_without_surrogates

# `datasets` takes each column's type from a file's first 10 MB, and fails on a later row that has a new key.
_BYTES_IN_ORDER = 4 << 20


def _shapes(example: Example) -> set[Hashable]:
    """What a reader must have seen to take this row: its columns, and the keys of the messages in each."""
    attempt = example.attempt
    shapes: set[Hashable] = {("tools", bool(attempt.tools)), ("task_id", attempt.task_id is None)}
    for column, conversation in example.conversations.items():
        shapes.update((column, tuple(message), type(message["content"])) for message in conversation)
    return shapes


class ExampleWriter:
    """Writes rows in order, except that in a large file each row with a new shape moves up near the start.

    Other rows wait in `scratch`, an empty file, until `finish`.
    """

    def __init__(self, out: IO[bytes], scratch: IO[bytes]) -> None:
        self._out = out
        self._scratch = scratch
        self._bytes_written = 0
        self._seen_shapes: set[Hashable] = set()

    def write(self, example: Example) -> None:
        """Add a row."""
        row: dict[str, object] = dict(example.conversations)
        if example.label is not None:
            row["label"] = example.label
        if example.attempt.tools:
            # As objects, one tool's schema would gain the keys of another's in a table. TRL takes them as text.
            row["tools"] = encode_without_surrogates(example.attempt.tools).decode()
        row["task_id"] = example.attempt.task_id
        line = encode_without_surrogates(row) + b"\n"
        shapes = _shapes(example)
        if self._bytes_written < _BYTES_IN_ORDER or not shapes <= self._seen_shapes:
            self._seen_shapes |= shapes
            self._bytes_written += self._out.write(line)
        else:
            self._scratch.write(line)

    def finish(self) -> None:
        """Write the rows that have waited."""
        self._scratch.seek(0)
        shutil.copyfileobj(self._scratch, self._out, 1 << 20)
