"""Appending records to a folder, in which each process has a JSON Lines file of its own."""

import os
import threading
import time
from pathlib import Path

from pipeline.values import as_json
from pipeline.vocabulary import Record

_lock = threading.Lock()
_file_by_folder: dict[Path, Path] = {}


def append_record(folder: Path, record: Record) -> None:
    """Add one line, whole or not at all. It is with the operating system when this returns."""
    unwritten = memoryview((as_json(record) + "\n").encode())
    with _lock, open(_own_file(folder), "ab", buffering=0) as file:
        size = file.tell()
        try:
            while unwritten:
                written = file.write(unwritten)
                unwritten = unwritten[written:]
        except BaseException:
            # Half a line would spoil the next record too.
            file.truncate(size)
            raise


def _own_file(folder: Path) -> Path:
    # A deleted file's name is not used again: a series would take the new file for the old one, changed.
    if folder not in _file_by_folder or not _file_by_folder[folder].exists():
        folder.mkdir(parents=True, exist_ok=True)
        _file_by_folder[folder] = folder / f"rollouts-{time.time_ns()}-{os.urandom(4).hex()}.jsonl"
    return _file_by_folder[folder]


def _forget_the_parents_files() -> None:
    global _lock
    _lock = threading.Lock()
    _file_by_folder.clear()


os.register_at_fork(after_in_child=_forget_the_parents_files)
