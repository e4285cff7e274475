"""`engine=ray`: the same tasks, run across a cluster. Every node needs Admit, and the same view of input and output."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from pipeline.engines.protocol import Result, Task
from pipeline.engines.ray_internals import without_metadata_lookup
from pipeline.errors import AdmitError, Refused

_RETRIES = 5


def _call(work: Callable[[Task], Result], task: Task) -> Result:
    return work(task)


class RayEngine:
    """Runs tasks on the cluster at `address`, or else on one of its own, on loopback, with `workers` cores."""

    def __init__(self, address: str | None, workers: int | None) -> None:
        starts_a_cluster = address in (None, "local")
        if starts_a_cluster:
            # Read when Ray is imported. It keeps the cluster on loopback, on Linux too.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        try:
            import ray
        except ImportError as error:
            raise Refused("engine=ray needs the ray extra. In Admit's checkout, run: pip install '.[ray]'") from error
        init = partial(ray.init, logging_level=logging.ERROR, log_to_driver=False)
        if starts_a_cluster:
            with without_metadata_lookup():
                init("local", num_cpus=workers, include_dashboard=False)
        else:
            try:
                init(address)
            except (ConnectionError, ValueError) as error:
                message = f"ray.address={address} can't be joined ({error}). Check that its head node is up."
                raise Refused(message) from None
        self._ray = ray
        self.workers = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        # A task that is lost with its worker runs again, and writes the same bytes to the same path.
        self._remote = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_call)

    def _in_order(self, references: deque[Any]) -> Iterator[Any]:
        try:
            while references:
                yield self._ray.get(references.popleft())
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, FileNotFoundError | ModuleNotFoundError):
                raise Refused(
                    f"A Ray worker failed: {error.cause}. Every node needs Admit installed, and must see input.path "
                    "and output.dir, on a shared file system or in S3."
                ) from None
            raise error.cause from None
        except self._ray.exceptions.RayError as error:
            raise AdmitError(f"Ray lost a task for good ({str(error).splitlines()[0]}). Run the job again.") from None

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], *, in_python: bool = False
    ) -> Iterator[Result]:
        """Start all tasks now, and give their results in order. Every task has a process to itself."""
        return self._in_order(deque(self._remote.remote(work, task) for task in tasks))

    def close(self) -> None:
        """Leave the cluster, and stop it if it is this engine's own."""
        self._ray.shutdown()
