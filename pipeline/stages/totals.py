"""What some decisions add up to. Manifests hold these, so Polars is not imported."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Caution:
    """An outcome that follows the settings but is often not what was meant."""

    code: str
    count: int
    # `<what is counted>: <count>. <advice>`
    message: str

    def __add__(self, later: "Caution") -> "Caution":
        count = self.count + later.count
        return replace(self, count=count, message=self.message.replace(f": {self.count:,}.", f": {count:,}.", 1))


def is_most(part: int, whole: int) -> bool:
    """Whether a part is over half of the whole, and more than a couple."""
    return part > 2 and 2 * part > whole


def in_rule_order(counts: Mapping[str, int]) -> dict[str, int]:
    """Counts by decision, in the order in which the rules apply."""
    from pipeline.stages.rules import DECISIONS

    return {decision: counts[decision] for decision in DECISIONS if counts.get(decision)}


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The counts of a set of decided records. Those of sets that share no group or batch can be added."""

    records: int = 0
    # How many records got each decision that occurs, in the order of the rules.
    decisions: dict[str, int] = field(default_factory=dict)
    # How many of the `filtered` ones each of `rules`, `where` and `exclude_tasks` left out.
    filtered_by: dict[str, int] = field(default_factory=dict)
    # The records that the failure limit counts, and the failures among them.
    counted: int = 0
    failures: int = 0
    # The admitted groups, their batches, and their records' mean reward.
    groups: int = 0
    batches: int = 0
    mean_training_reward: float | None = None
    # The admitted records' mean of each reward component and penalty, by its column. A missing value counts as 0.
    term_means: dict[str, float] = field(default_factory=dict)
    cautions: tuple[Caution, ...] = ()

    def __add__(self, later: "Totals") -> "Totals":
        decisions = Counter(self.decisions) + Counter(later.decisions)
        weighted_means = [
            each.mean_training_reward * (each.decisions["admitted"] / decisions["admitted"])
            for each in (self, later)
            if each.mean_training_reward is not None
        ]
        term_means: dict[str, float] = {}
        for each in (self, later):
            for column, mean in each.term_means.items():
                weighted = mean * (each.decisions["admitted"] / decisions["admitted"])
                term_means[column] = term_means.get(column, 0.0) + weighted
        cautions = {caution.code: caution for caution in self.cautions}
        for caution in later.cautions:
            cautions[caution.code] = cautions[caution.code] + caution if caution.code in cautions else caution
        attempts = self.counted + later.counted + decisions["discarded"]
        for code in ("mostly_stale", "mostly_timed_out"):  # What holds for most of a part may not for the whole.
            if code in cautions and not is_most(cautions[code].count, attempts):
                del cautions[code]
        return Totals(
            records=self.records + later.records,
            decisions=in_rule_order(decisions),
            filtered_by=dict(Counter(self.filtered_by) + Counter(later.filtered_by)),
            counted=self.counted + later.counted,
            failures=self.failures + later.failures,
            groups=self.groups + later.groups,
            batches=self.batches + later.batches,
            mean_training_reward=sum(weighted_means) if weighted_means else None,
            term_means=term_means,
            cautions=tuple(cautions.values()),
        )
