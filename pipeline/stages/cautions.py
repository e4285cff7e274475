"""What a run's summary should point out: outcomes that follow the settings but are often not what was meant."""

from typing import Any

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.decide import Outcome
from pipeline.stages.endings import UNUSABLE, describe_unusable
from pipeline.stages.groups import is_ungrouped
from pipeline.stages.tally import Tally, of_its_group
from pipeline.wording import including_flag

_MESSAGES = {
    "unusable": "Records that can't be used: {count}. {unusable}",
    "ungrouped": "Records with no task_id or group_id, and so no advantage: {count}. "
    "Map one with input.columns.task_id=<field>, or set groups.by=[<field>].",
    "all_alone": "Every group has one record, so every advantage is 0. "
    "If attempts at one task differ in a part of the group key, set groups.by=[task_id].",
    "oversized_groups": "Groups larger than groups.size={size}: {count}. "
    "If separate samplings were merged, add the field that tells them apart to groups.by.",
    "no_contrast": "Admitted groups with no contrast, which teach nothing: {count}. "
    "train_on_zero_advantage=false leaves out groups whose rewards are all alike.",
    "zero_outranks": "Groups where an included 0 outranks a finished attempt with a negative reward: {count}. "
    "reward.range=[low,high] maps real rewards onto 0 to 1.",
    "included_passed": "Included records that had passed, yet train at 0: {count}. {flags} leaves them out.",
}


def cautions(outcome: Outcome, policy: Policy) -> list[dict[str, Any]]:
    admitted = pl.col("decision") == "admitted"
    passed = admitted & pl.col("included") & (pl.col("reward") >= 1)
    ungrouped, included_passed, endings = outcome.records.select(
        ungrouped=(admitted & is_ungrouped(outcome.records, policy)).sum(),
        passed=passed.sum(),
        endings=pl.col("ending").filter(passed).unique().cast(pl.String).implode(),
    ).row(0)
    groups = outcome.groups
    sizes = Tally(outcome.records, pl.lit(1), groups.height).count()
    outranked = admitted & pl.col("included") & of_its_group(groups["low"] < 0)
    counts = {
        "all_alone": groups.height if groups.height > 1 and sizes.max() == 1 else 0,
        "oversized_groups": (sizes > policy.groups.size).sum() if policy.groups.size else 0,
        "no_contrast": groups.select((admitted & pl.col("flat")).sum()).item() - ungrouped,
        "zero_outranks": outcome.records.select(pl.col("group_key").filter(outranked).n_unique()).item(),
    }
    if counts["all_alone"]:
        counts["no_contrast"] = 0
    if ungrouped:
        counts["all_alone"] = 0
    unusable = describe_unusable(outcome.records)
    counts["unusable"] = unusable and outcome.records.select(UNUSABLE.sum()).item()
    counts |= {"ungrouped": ungrouped, "included_passed": included_passed}
    flags = " ".join(sorted({f"{including_flag(ending, dict(policy))}=false" for ending in endings}))
    return [
        {
            "code": code,
            "count": counts[code],
            "message": text.format(count=f"{counts[code]:,}", size=policy.groups.size, flags=flags, unusable=unusable),
        }
        for code, text in _MESSAGES.items()
        if counts[code]
    ]
