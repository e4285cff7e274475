"""Admit: the gate between RL rollouts and the trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.errors import AdmitError, FailureLimitExceeded, Refused

if TYPE_CHECKING:
    from pipeline.handoff.in_memory import admit
    from pipeline.policy import Policy

__version__ = "0.1.0"
__all__ = ["AdmitError", "FailureLimitExceeded", "Policy", "Refused", "admit"]

# Imported on first use, so that reading processes and `admit --help` start without Polars.
_HOMES = {
    "Policy": "pipeline.policy",
    "admit": "pipeline.handoff.in_memory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
