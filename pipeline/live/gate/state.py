"""The typed content of a gate's state file."""

from math import inf
from typing import Any

import msgspec
from msgspec import Struct

from pipeline.live.gate.failure_tracker import FailureState
from pipeline.live.gate.group_tracker import GroupState
from pipeline.live.gate.held_records import HeldState
from pipeline.live.gate.options import Options
from pipeline.live.gate.payloads import PayloadState
from pipeline.live.gate.problems import Problems
from pipeline.live.gate.saved_values import SavedRecords
from pipeline.live.gate.spool import SpoolState

FORMAT_VERSION = 2


class Counts(Struct):
    """What a gate has counted since its start."""

    records: int = 0
    decisions: dict[str, int] = {}
    late: int = 0
    repeated: int = 0
    # How many groups at the front of the queue have been judged, and accepted, before.
    accepted_in_queue: int = 0


class SavedBatch(Struct):
    """A batch that the restored gate returns first."""

    batch_id: int
    records: SavedRecords


class GateState(Struct, kw_only=True):
    """All that a gate knows and holds. Without more than a policy and options, that of a new gate."""

    format_version: int = FORMAT_VERSION
    # The policy as JSON.
    policy: dict[str, Any]
    # Each field of `Options`, with None for no bound.
    options: dict[str, float | None]
    counts: Counts = msgspec.field(default_factory=Counts)
    held: HeldState = msgspec.field(default_factory=HeldState)
    payloads: PayloadState | None = None
    groups: GroupState = msgspec.field(default_factory=GroupState)
    failures: FailureState = msgspec.field(default_factory=FailureState)
    batches: list[SavedBatch] = []
    problems: Problems = msgspec.field(default_factory=Problems)
    spool: SpoolState | None = None


def saved_options(options: Options) -> dict[str, float | None]:
    """Options for JSON, which has no infinity."""
    return {name: None if bound == inf else bound for name, bound in vars(options).items()}


def restored_options(saved: dict[str, float | None]) -> Options:
    """The options that `saved_options` was given."""
    return Options(**{name: inf if bound is None else bound for name, bound in saved.items()})
