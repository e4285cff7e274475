"""The gate's side of a TRL step: records of all processes in, a verdict on each rollout out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.policy import Policy
from pipeline.integrations.trainer_gate import TrainerGate
from pipeline.integrations.trl.settings import policy_for_evaluation
from pipeline.integrations.trl.tables import as_table_if_exact
from pipeline.live.in_memory import admit
from pipeline.vocabulary import Record


@dataclass(frozen=True)
class Verdict:
    """What becomes of a generation batch. Lists and arrays have one entry a rollout, over all processes."""

    decisions: list[str]
    trains: NDArray[np.bool_]
    # 0 for a rollout that doesn't train.
    advantages: NDArray[np.float64]
    # For losses that average over rollouts: 0 for one that leaves the denominator, and a mean of 1 over all.
    rollout_weights: NDArray[np.float64]
    trained_tokens: int
    metrics: Mapping[str, float]


class StepGate(TrainerGate):
    """Decides whole generation batches. Only the main process uses it."""

    def decide(self, records: list[Record], step: int) -> Verdict:
        """Decide a training batch, sampled after `step` optimizer steps."""
        size = self.policy.groups.size or 1
        _name_rollouts(records, size, step, first_group=self.records_decided // size)
        self.gate.set_step(step)
        self.gate.submit(as_table_if_exact(records, self.policy), close=True)
        return _verdict(self.take_decisions(), self.policy, self.gate.metrics())

    def evaluate(self, records: list[Record], group_size: int) -> Verdict:
        """Decide an evaluation batch by the same rules. It reaches neither the gate nor the spool."""
        _name_rollouts(records, group_size, step=0, first_group=0)
        policy = policy_for_evaluation(self.policy, group_size, groups=len(records) // group_size)
        return _verdict(admit(records, policy), policy, {})


def _name_rollouts(records: list[Record], group_size: int, step: int, first_group: int) -> None:
    """Give each record its ids, and the task of its group's first. TRL's groups are runs of `group_size` rollouts."""
    for start in range(0, len(records), group_size):
        group_id = str(first_group + start // group_size)
        shared = {name: records[start].get(name) for name in ("task_id", "environment")}
        shared |= {"group_id": group_id, "step": step, "policy_step": step}
        for number, record in enumerate(records[start : start + group_size]):
            record.update(shared, trajectory_id=f"{group_id}-{number}")


def _verdict(decided: pl.DataFrame, policy: Policy, metrics: Mapping[str, float]) -> Verdict:
    decisions = decided["decision"]
    trains = (decisions == "admitted").to_numpy()
    # `keep_in_baseline` asks for what TRL's own masking does, which also keeps a rollout in these denominators.
    counts = decisions.is_in(["admitted", *policy.advantage.keep_in_baseline]).to_numpy()
    return Verdict(
        decisions=decisions.to_list(),
        trains=trains,
        advantages=decided["advantage"].fill_null(0.0).to_numpy(),
        rollout_weights=counts * (len(counts) / max(counts.sum(), 1)),
        trained_tokens=int(decided["output_tokens"].filter(trains).sum()),
        metrics=metrics,
    )
