"""Refusing work in a forked child that would hang.

A forked child inherits Polars' thread pools but none of their threads, so its first query waits for ever. The same
holds for the S3 client. A child that was forked before those threads started is safe, and is left alone.
"""

import os
import re
import sys

from pipeline.errors import Refused

_POOL_THREAD = re.compile(r"polars-\d|async-executor|tokio")
# In the ninth field of /proc/self/stat, Linux marks a process that was forked and has not started another program.
_FORKED_WITHOUT_EXEC = 0x40


def _has_pool_threads(process: int) -> bool:
    """Whether a process has started the threads. Where the system doesn't say, it is taken to have."""
    try:
        threads = os.listdir(f"/proc/{process}/task")
    except OSError:
        return True
    for thread in threads:
        try:
            with open(f"/proc/{process}/task/{thread}/comm", errors="replace") as name:
                if _POOL_THREAD.match(name.read()):
                    return True
        except OSError:  # The thread has just ended.
            continue
    return False


def _was_forked_before_import() -> bool:
    """Whether this process lost the threads before it imported Admit, which therefore never saw the fork."""
    if "polars" not in sys.modules or not os.path.exists("/proc/self/stat"):
        return False
    with open("/proc/self/stat", errors="replace") as stat:
        fields_after_name = stat.read().rpartition(")")[2].split()
    is_forked = bool(int(fields_after_name[6]) & _FORKED_WITHOUT_EXEC)
    return is_forked and _has_pool_threads(os.getppid()) and not _has_pool_threads(os.getpid())


_threads_are_lost = _was_forked_before_import()
_child_will_lose_threads = False


def _before_fork() -> None:
    global _child_will_lose_threads
    _child_will_lose_threads = _threads_are_lost or ("polars" in sys.modules and _has_pool_threads(os.getpid()))


def _after_fork_in_child() -> None:
    global _threads_are_lost
    _threads_are_lost = _child_will_lose_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)


def refuse_forked_child(*, started_in: int | None = None) -> None:
    """Raise `Refused` if Polars would hang in this process. Call it before any query, and before taking a lock.

    `started_in` is the id of the process that began some reading, whose open files no other process may move on.
    """
    if _threads_are_lost or (started_in is not None and started_in != os.getpid()):
        raise Refused(
            "This process was forked after its parent had begun to use Admit or Polars, whose threads don't survive a "
            'fork. Start workers with spawn: multiprocessing.get_context("spawn"), or '
            'DataLoader(..., multiprocessing_context="spawn").'
        )
