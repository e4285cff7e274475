"""Admit: the gate between RL rollouts and the trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.errors import AdmitError, FailureLimitExceeded, Refused

if TYPE_CHECKING:
    from pipeline.handoff.batch import Batch
    from pipeline.handoff.gate import Gate
    from pipeline.handoff.in_memory import admit
    from pipeline.handoff.recorder import Recorder
    from pipeline.handoff.run import Run, open_run
    from pipeline.policy import Policy

__version__ = "0.1.0"
__all__ = [
    "AdmitError",
    "Batch",
    "FailureLimitExceeded",
    "Gate",
    "Policy",
    "Recorder",
    "Refused",
    "Run",
    "admit",
    "open_run",
]

# Imported on first use, so that reading processes and `admit --help` start without Polars.
_HOMES = {
    "Batch": "pipeline.handoff.batch",
    "Gate": "pipeline.handoff.gate",
    "Policy": "pipeline.policy",
    "Recorder": "pipeline.handoff.recorder",
    "Run": "pipeline.handoff.run",
    "open_run": "pipeline.handoff.run",
    "admit": "pipeline.handoff.in_memory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
