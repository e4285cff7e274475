"""`engine=ray`: the same tasks, run across a cluster. Every node needs Admit, and the same view of input and output."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pipeline.engines.local import Result, Task
from pipeline.errors import AdmitError, Refused

_RETRIES = 5


def _call(work: Callable[[Task], Result], task: Task) -> Result:
    return work(task)


def keep_ray_private() -> None:
    """Call before starting a node. Ray's API server asks for cloud metadata even with dashboard and statistics off."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from ray._private.node import Node

    Node.start_api_server = lambda *_, **__: None


class RayEngine:
    def __init__(self, address: str | None, workers: int | None) -> None:
        if address is None:
            # Read when Ray is imported. It keeps a cluster of our own on loopback, on Linux too.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        try:
            import ray
        except ImportError as error:
            raise Refused("engine=ray needs the ray extra. In Admit's checkout, run: pip install '.[ray]'") from error
        keep_ray_private()
        own = {"num_cpus": workers, "include_dashboard": False} if address is None else {}
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **own)
        except (ConnectionError, ValueError) as error:
            raise Refused(f"ray.address={address} can't be joined ({error}). Check that its head node is up.") from None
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
        return self._in_order(deque(self._remote.remote(work, task) for task in tasks))

    def close(self) -> None:
        self._ray.shutdown()
