"""Start-up on two cores: Hydra composes in a child process while this one imports what the job needs."""

import os
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

Result = TypeVar("Result")


def while_importing(module: str, work: Callable[[], Result]) -> Result:
    """The result of `work`, which must have no effect but its result: if the child fails, it runs again here."""
    # Once Polars is in, there is little left to import, and its threads make forking unsafe.
    if "polars" in sys.modules or sys.platform != "linux":
        return work()
    source, sink = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with open(sink, "wb") as pipe:
                pipe.write(pickle.dumps(work()))
        finally:
            os._exit(0)
    os.close(sink)
    with open(source, "rb") as pipe:
        import_module(module)
        answer = pipe.read()
    os.waitpid(child, 0)
    result: Result = pickle.loads(answer) if answer else work()
    return result
