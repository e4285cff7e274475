"""`engine=local`: tasks run on this machine's cores."""

import gc
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor

from pipeline.engines.protocol import Result, Task
from pipeline.errors import AdmitError

# Each worker holds some tens of megabytes, and a disk rarely feeds more of them.
_MOST_WORKERS = 16


def _start_worker() -> None:
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        parent = parent_process()
        if parent is not None:
            parent.join()
        os._exit(1)

    # Parsing makes many objects and no cycles, so the collector's passes would find nothing.
    gc.set_threshold(200_000, 50, 100)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    threading.Thread(target=end_with_parent, daemon=True).start()


def _in_order(futures: deque[Future[Result]]) -> Iterator[Result]:
    try:
        while futures:
            yield futures.popleft().result()
    except BrokenExecutor:
        raise AdmitError("A worker process was killed, perhaps for memory. Run again with workers=1.") from None


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class LocalEngine:
    """Runs tasks on this machine: in threads, or in processes where they hold the interpreter's lock."""

    def __init__(self, workers: int | None = None, *, processes: bool = True) -> None:
        """By default there is a worker for each core. Without `processes`, all work runs in threads."""
        self.workers = workers or min(_usable_cores(), _MOST_WORKERS)
        self._may_start_processes = processes and self.workers > 1
        self._threads = ThreadPoolExecutor(self.workers)
        self._processes: Executor | None = None

    def _executor(self, in_python: bool) -> Executor:
        if not (in_python and self._may_start_processes):
            return self._threads
        if self._processes is None:
            from concurrent.futures import ProcessPoolExecutor
            from multiprocessing import get_context

            # A forked child would inherit Polars' threads mid-step, and the run folder's lock.
            self._processes = ProcessPoolExecutor(self.workers, get_context("spawn"), _start_worker)
        return self._processes

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], *, in_python: bool = False
    ) -> Iterator[Result]:
        """Start all tasks now, and give their results in order. A lone task is not worth a process."""
        executor = self._executor(in_python and len(tasks) > 1)
        return _in_order(deque(executor.submit(work, task) for task in tasks))

    def close(self) -> None:
        """Stop the workers, and give up any task that has not finished."""
        if self._processes is not None:
            # A task can take minutes. Before Python 3.14 the pool has no public way to end its processes.
            for process in list(getattr(self._processes, "_processes", {}).values()):
                process.kill()
            self._processes.shutdown(cancel_futures=True)
        self._threads.shutdown(cancel_futures=True)
