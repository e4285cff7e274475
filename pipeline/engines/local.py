"""What runs the tasks of a pass over the payload: this machine's cores, or (see `runs.ray_engine`) a cluster."""

import gc
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from pipeline.errors import AdmitError

Task = TypeVar("Task")
Result = TypeVar("Result")
# Told what is being done, and how much of it is finished, from 0 to 1.
Progress = Callable[[str, float], None]

# Each worker holds some tens of megabytes, and a disk rarely feeds more of them.
_MOST_WORKERS = 16


class Engine(Protocol):
    workers: int

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], *, in_python: bool = False
    ) -> Iterator[Result]:
        """Start all tasks now, and give their results in order. `in_python` work holds the interpreter's lock."""
        ...

    def close(self) -> None: ...


def _start_worker() -> None:
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    gc.set_threshold(200_000, 50, 100)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _in_order(futures: deque[Future[Result]]) -> Iterator[Result]:
    try:
        while futures:
            yield futures.popleft().result()
    except BrokenExecutor:
        raise AdmitError("A worker process was killed, perhaps for memory. Run again with fewer workers=<n>.") from None


class LocalEngine:
    def __init__(self, workers: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.workers = workers or min(cores, _MOST_WORKERS)
        self._threads = ThreadPoolExecutor(self.workers)
        self._processes: Executor | None = None

    def _executor(self, in_python: bool) -> Executor:
        if not in_python or self.workers == 1:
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
        executor = self._executor(in_python and len(tasks) > 1)
        return _in_order(deque(executor.submit(work, task) for task in tasks))

    def close(self) -> None:
        # A task can take minutes, and a job that is stopping has no use for its result.
        for process in list(getattr(self._processes, "_processes", {}).values()):
            process.kill()
        for executor in filter(None, (self._threads, self._processes)):
            executor.shutdown(cancel_futures=True)


def reported(results: Iterator[Result], total: int, progress: Progress, doing: str) -> Iterator[Result]:
    progress(doing, 0)
    for done, result in enumerate(results, 1):
        progress(doing, done / total)
        yield result
