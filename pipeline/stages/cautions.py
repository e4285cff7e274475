"""What a run's summary should point out: outcomes that follow the settings but are often not what was meant.

Each check is given decided records, with whole groups, and returns a caution whose count may be 0.
"""

from collections.abc import Callable
from math import sqrt

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.arithmetic import is_flat
from pipeline.stages.decisions import decided_as, got_past
from pipeline.stages.endings import UNUSABLE, describe_unusable
from pipeline.stages.groups import is_ungrouped
from pipeline.stages.lost_rollouts import advice_on_solved_timeouts, advice_on_stale, advice_on_timeouts
from pipeline.stages.tally import Tally, group_count, of_its_group
from pipeline.stages.totals import Caution, is_most
from pipeline.wording import setting

_ADMITTED = decided_as("admitted")
_INCLUDED = _ADMITTED & pl.col("included")
_ATTEMPT = got_past("unknown_reason")
_STALE = decided_as("discarded", "off_policy")
_TIMED_OUT = pl.col("ending") == "timeout"
# Stale records are the long ones if they are so many times as long as the others, and by so many standard errors.
_LONGER = 1.5
_STANDARD_ERRORS = 4


def _caution(code: str, subject: str, count: int, advice: str) -> Caution:
    return Caution(code=code, count=count, message=f"{subject}: {count:,}. {advice}")


def _count(records: pl.DataFrame, condition: pl.Expr) -> int:
    return int(records.select(condition.sum()).item())


def _unusable(records: pl.DataFrame, policy: Policy) -> Caution:
    count = _count(records, UNUSABLE)
    return _caution("unusable", "Records that can't be used", count, describe_unusable(records) or "")


def _ungrouped(records: pl.DataFrame, policy: Policy) -> Caution:
    return _caution(
        "ungrouped",
        "Records with no task_id or group_id, and so no advantage",
        _count(records, _ADMITTED & is_ungrouped(records, policy) & pl.col("advantage").is_null()),
        "Map one with input.columns.task_id=FIELD, or name the fields that a group shares in groups.by.",
    )


def _oversized_groups(records: pl.DataFrame, policy: Policy) -> Caution:
    count = 0
    if policy.groups.size:
        count = int((Tally(records, pl.lit(1), group_count(records)).count() > policy.groups.size).sum())
    return _caution(
        "oversized_groups",
        f"Groups larger than groups.size={policy.groups.size}",
        count,
        "If separate samplings were merged, add the field that tells them apart to groups.by.",
    )


def _no_contrast(records: pl.DataFrame, policy: Policy) -> Caution:
    grouped = _ADMITTED & ~is_ungrouped(records, policy)
    if policy.advantage.estimator == "none":
        rewards = Tally(records, pl.when(grouped).then("shaped_reward"), group_count(records))
        count = pl.select(is_flat(pl.lit(rewards.min()), pl.lit(rewards.max())).sum()).item()
    else:
        largest = Tally(records, pl.when(grouped).then(pl.col("advantage").abs()), group_count(records)).max()
        count = int((largest == 0).sum())
    if count > 1 and records["group_key"].count() == group_count(records):
        return _caution(
            "all_alone",
            "Every group has one record, so it has nothing to be compared with. Such groups",
            count,
            f"If attempts at one task differ in a part of the group key, set {setting('groups.by', ['task_id'])}.",
        )
    return _caution(
        "no_contrast",
        "Admitted groups with no contrast, which teach nothing",
        count,
        "train_on_zero_advantage=false leaves out groups whose rewards are all alike.",
    )


def _zero_outranks(records: pl.DataFrame, policy: Policy) -> Caution:
    count = 0
    if _count(records, pl.col("training_reward") < 0):
        lowest = Tally(records, pl.col("training_reward"), group_count(records)).min()
        outranking = _INCLUDED & of_its_group(lowest < 0)
        count = records.select(pl.col("group_key").filter(outranking).n_unique()).item()
    return _caution(
        "zero_outranks",
        "Groups where an included 0 outranks a finished attempt with a negative reward",
        count,
        f"reward.range maps real rewards onto 0 to 1, as in {setting('reward.range', [-1, 1])}.",
    )


def _included_passed(records: pl.DataFrame, policy: Policy) -> Caution:
    endings = records.select(pl.col("ending").filter(_INCLUDED & (pl.col("reward") >= 1))).to_series()
    flags = sorted({f"{policy.including_flag(ending)}=false" for ending in endings.unique()})
    subject = "Included records that had passed, yet train at 0"
    return _caution("included_passed", subject, len(endings), f"{' '.join(flags)} leaves them out.")


def _penalties_unused(records: pl.DataFrame, policy: Policy) -> Caution:
    count = 0
    if policy.advantage.estimator == "gdpo" and policy.penalty.names:
        count = _count(records, _ADMITTED & (pl.col("shaped_reward") != pl.col("training_reward")))
    return _caution(
        "penalties_unused",
        "Records with a penalty, which gdpo's advantage doesn't see",
        count,
        "gdpo compares reward components only, so record the cost as one.",
    )


def _count_if_most(records: pl.DataFrame, condition: pl.Expr) -> int:
    count = _count(records, condition & _ATTEMPT)
    return count if is_most(count, _count(records, _ATTEMPT)) else 0


def _mostly_stale(records: pl.DataFrame, policy: Policy) -> Caution:
    subject = "Most records are stale, cancelled or off policy"
    return _caution("mostly_stale", subject, _count_if_most(records, _STALE), advice_on_stale(policy))


def _mostly_timed_out(records: pl.DataFrame, policy: Policy) -> Caution:
    count = _count_if_most(records, _TIMED_OUT)
    return _caution("mostly_timed_out", "Most records timed out", count, advice_on_timeouts(policy))


def _count_if_stale_are_long(records: pl.DataFrame) -> int:
    if "output_tokens" not in records:
        return 0
    lengths = records["output_tokens"]
    stale = records.select(pl.col("output_tokens").filter(_STALE).drop_nulls()).to_series()
    others = lengths.count() - len(stale)
    if min(len(stale), others) < 3:
        return 0
    stale_mean = float(stale.sum()) / len(stale)
    others_mean = (float(lengths.sum()) - float(stale.sum())) / others
    if stale_mean <= _LONGER * others_mean:
        return 0
    spread = records.select(pl.col("output_tokens").filter(~_STALE).std()).item()
    standard_error = spread * sqrt(1 / len(stale) + 1 / others)
    return len(stale) if stale_mean - others_mean > _STANDARD_ERRORS * standard_error else 0


def _stale_are_long(records: pl.DataFrame, policy: Policy) -> Caution:
    subject = "The stale records are the long rollouts, so training favours short ones. Such records"
    return _caution("stale_are_long", subject, _count_if_stale_are_long(records), advice_on_stale(policy))


def _solved_timeouts(records: pl.DataFrame, policy: Policy) -> Caution:
    timeouts = records.select("termination_reason", "reward", "decision").filter(decided_as("timeout"))
    by_reason = timeouts.group_by("termination_reason").agg(
        solved=(pl.col("reward") >= 1).sum(), all_graded=pl.col("reward").is_not_null().all()
    )
    by_reason = by_reason.filter(pl.col("solved") > 0)
    reasons = by_reason["termination_reason"].cast(pl.String).sort().to_list()
    return _caution(
        "solved_timeouts",
        "Solved rollouts that are dropped as timeouts",
        int(by_reason["solved"].sum()),
        advice_on_solved_timeouts(reasons, policy, all_graded=by_reason["all_graded"].all()),
    )


_CHECKS: tuple[Callable[[pl.DataFrame, Policy], Caution], ...] = (
    _unusable,
    _ungrouped,
    _oversized_groups,
    _no_contrast,
    _zero_outranks,
    _included_passed,
    _penalties_unused,
    _mostly_stale,
    _mostly_timed_out,
    _stale_are_long,
    _solved_timeouts,
)


def find_cautions(records: pl.DataFrame, policy: Policy) -> tuple[Caution, ...]:
    """The cautions that these records give cause for."""
    found = (check(records, policy) for check in _CHECKS)
    return tuple(caution for caution in found if caution.count)
