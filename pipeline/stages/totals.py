"""What some decisions add up to. Manifests hold these, so Polars is not imported."""

from collections import Counter
from dataclasses import dataclass, field

from pipeline.vocabulary import DECISIONS


@dataclass(frozen=True, kw_only=True)
class Caution:
    """An outcome that follows the settings but is often not what was meant."""

    code: str
    count: int
    message: str


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The counts of a set of decided records. Those of sets that share no group can be added."""

    records: int = 0
    # How many records got each decision that occurs, in the order of `DECISIONS`.
    decisions: dict[str, int] = field(default_factory=dict)
    # The records that the failure limit counts, and the failures among them.
    counted: int = 0
    failures: int = 0
    # The admitted groups, their batches, and their records' mean reward.
    groups: int = 0
    batches: int = 0
    mean_training_reward: float | None = None
    cautions: tuple[Caution, ...] = ()

    def __add__(self, other: "Totals") -> "Totals":
        counts = Counter(self.decisions) + Counter(other.decisions)
        shares = [
            each.mean_training_reward * each.decisions["admitted"] / counts["admitted"]
            for each in (self, other)
            if each.mean_training_reward is not None
        ]
        return Totals(
            records=self.records + other.records,
            decisions={decision: counts[decision] for decision in DECISIONS if counts[decision]},
            counted=self.counted + other.counted,
            failures=self.failures + other.failures,
            groups=self.groups + other.groups,
            batches=self.batches + other.batches,
            mean_training_reward=sum(shares) if shares else None,
            cautions=other.cautions or self.cautions,
        )
