"""Work that only the main process does, with an outcome that every process shares."""

from collections.abc import Callable
from typing import Any, TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from pipeline.errors import AdmitError

Result = TypeVar("Result")


def on_main_process(work: Callable[[], Result]) -> Result:
    """Call `work` on the main process. Every process returns its result or raises, so none is left waiting."""
    outcome: list[Any] = [None]
    if PartialState().is_main_process:
        try:
            outcome[0] = work()
        except Exception as error:
            # Only Admit's own errors are sure to survive pickling.
            shared = error if isinstance(error, AdmitError) else AdmitError(f"The main process raised {error!r}.")
            broadcast_object_list([shared])
            raise
    broadcast_object_list(outcome)
    if isinstance(outcome[0], AdmitError):
        raise outcome[0]
    result: Result = outcome[0]
    return result
