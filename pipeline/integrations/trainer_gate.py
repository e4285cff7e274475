"""A gate that lives as long as a training run: it starts new or from a checkpoint, and leaves a complete spool."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

import polars as pl

from pipeline.config.policy import Policy
from pipeline.errors import AdmitError
from pipeline.live.gate import Gate

# The gate's file in a trainer's checkpoint folder.
STATE_FILE = "admit_gate.json"


class TrainerGate:
    """Owns a plug-in's `Gate`, and collects the decisions that it makes."""

    def __init__(
        self, policy: Policy, spool: str | os.PathLike[str] | None, max_rejected_groups: int | Literal["auto"] | None
    ) -> None:
        self.policy = policy
        self.records_decided = 0
        self._spool = None if spool is None else os.path.abspath(spool)
        self._max_rejected_groups = max_rejected_groups
        self._gate: Gate | None = None
        self._decided: list[pl.DataFrame] = []

    @property
    def gate(self) -> Gate:
        """The gate. It is made on first use, unless `start` has restored one."""
        if self._gate is None:
            self._gate = Gate(
                self.policy,
                spool=self._spool,
                on_decision=self._collect,
                max_rejected_groups=self._max_rejected_groups,
                # A plug-in submits each group whole, so a short one has nothing to wait for.
                max_wait_seconds=0,
            )
        return self._gate

    def start(self, checkpoint: Path | None) -> None:
        """Restore the gate from a checkpoint folder. If that has none, go on with the present gate, or a new one."""
        if checkpoint is not None and (checkpoint / STATE_FILE).exists():
            self._gate = Gate.restore(
                checkpoint / STATE_FILE,
                policy=self.policy,
                spool=self._spool or False,
                on_decision=self._collect,
                max_rejected_groups=self._max_rejected_groups,
            )
        self.records_decided = int(self.gate.metrics()["records"])

    def _collect(self, decided: pl.DataFrame) -> None:
        self._decided.append(decided)
        self.records_decided += decided.height

    def take_decisions(self) -> pl.DataFrame:
        """The decisions made since the last call, in the records' order. With none, the frame has no columns."""
        frames = self._decided
        self._decided = []
        return pl.concat(frames, how="diagonal_relaxed").sort("row") if frames else pl.DataFrame()

    def save(self, checkpoint: Path) -> None:
        """Write the gate's state into a checkpoint folder."""
        checkpoint.mkdir(parents=True, exist_ok=True)
        self.gate.save(checkpoint / STATE_FILE)

    def finish(self) -> None:
        """Complete the spool. Raises `FailureLimitExceeded` if a run too short for the limit's window mostly failed."""
        if self._gate is not None:
            self._gate.flush()
        self._decided.clear()

    def abandon(self) -> None:
        """Complete the spool while another error is on its way up, without hiding that error."""
        if self._gate is not None:
            with suppress(AdmitError):
                self._gate.discard()
            with suppress(AdmitError):
                self._gate.write_spool()
        self._decided.clear()
