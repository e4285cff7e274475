"""The decision `untrainable`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rewards import IS_FINISHED
from pipeline.stages.rules.base import Case, FilterRule, Rejection
from pipeline.stages.tally import Tally, group_count, of_its_group
from pipeline.vocabulary import HAS_TOKENS, TOKEN_FAULT

_LACKS_TOKENS = "it has no tokens, while another record of its group has"


class Untrainable(FilterRule):
    """The record's tokens can't be trained on, so it must not move its group's baseline either."""

    decision = "untrainable"
    order = 290
    meaning = "its token lists can't be trained on"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """Its token lists are faulty, or it has none while another record of its group has.

        An included record stays: it counts in the baseline at 0, and gives no row.
        """
        faults = []
        if TOKEN_FAULT in records and records[TOKEN_FAULT].count():
            faults.append(pl.col(TOKEN_FAULT))
        if HAS_TOKENS in records and "group_key" in records and not records[HAS_TOKENS].all(ignore_nulls=False):
            has_tokens = pl.col(HAS_TOKENS).cast(pl.Boolean).fill_null(False)
            group_has_tokens = of_its_group(Tally(records, has_tokens, group_count(records)).max()) > 0
            faults.append(pl.when(group_has_tokens & ~has_tokens).then(pl.lit(_LACKS_TOKENS)))
        if not faults:
            return None
        fault = pl.coalesce(faults)
        return Rejection(fault.is_not_null() & IS_FINISHED, detail=fault)

    def remedy(self, case: Case) -> str:
        """Only the harness can help."""
        return "No setting admits it. Have the harness record whole token lists, or map them with input.columns."
