"""Admit: the gate between RL rollouts and the trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline import forks  # noqa: F401  It has to register its hooks before any fork.
from pipeline.errors import AdmitError, FailureLimitExceeded, Refused, Starved

if TYPE_CHECKING:
    from pipeline.config.policy import Policy
    from pipeline.live.gate import Gate
    from pipeline.live.in_memory import admit
    from pipeline.live.recorder.recorder import Recorder
    from pipeline.trainers.batch import Batch
    from pipeline.trainers.run import Run, open_run

__version__ = "0.2.0"
__all__ = [
    "AdmitError",
    "Batch",
    "FailureLimitExceeded",
    "Gate",
    "Policy",
    "Recorder",
    "Refused",
    "Run",
    "Starved",
    "admit",
    "open_run",
]

# Imported on first use, so that reading processes and `admit --help` start without Polars.
_MODULE_OF = {
    "Batch": "pipeline.trainers.batch",
    "Gate": "pipeline.live.gate",
    "Policy": "pipeline.config.policy",
    "Recorder": "pipeline.live.recorder.recorder",
    "Run": "pipeline.trainers.run",
    "open_run": "pipeline.trainers.run",
    "admit": "pipeline.live.in_memory",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
