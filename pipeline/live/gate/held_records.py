"""The deciding fields of the records that a gate holds, and the batch job's stages applied to them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages import decide, groups
from pipeline.stages.columns import DECISION, FIELD_TYPES, UNDECIDED, first_that_applies
from pipeline.stages.duplicates import mark_duplicates
from pipeline.stages.eligibility import screen
from pipeline.stages.validation import as_text, join
from pipeline.vocabulary import COMPONENT, IDENTITY, kept_name


def _with(policy: Policy, section: str, **changes: Any) -> Policy:
    return policy.model_copy(update={section: getattr(policy, section).model_copy(update=changes)})


def _spelt(frame: pl.DataFrame, parts: dict[str, pl.Expr]) -> pl.Expr:
    """Named values as one text, equal for two records exactly when the values are. Nulls leave no trace in it."""
    values = frame.select(**parts) if parts else pl.DataFrame()
    texts = {c.name: as_text(c.name, c.dtype) if c.dtype != pl.String else pl.col(c.name) for c in values if c.count()}
    pieces = [
        pl.concat_str(pl.lit(f"{name}:"), text.str.len_bytes(), pl.lit(":"), text) for name, text in texts.items()
    ]
    return pl.lit(values.select(pl.concat_str(pieces, ignore_nulls=True)).to_series() if pieces else "")


class HeldRecords:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # In arrival order, with a column for every field that any record so far has had.
        self.held = pl.DataFrame(schema={"row": pl.Int64, "source": pl.String})
        self.groups_judged = self.groups_admitted = self.batches = 0
        # Whether a record fails is settled on arrival. The filters wait for the hand-over.
        self._on_arrival = _with(policy, "staleness", max_lag=None).model_copy(update={"where": None})
        optional = FIELD_TYPES | {kept_name(name): pl.Null() for name in policy.kept_fields}
        optional |= {COMPONENT + name: pl.Float64() for name in policy.reward.weights or ()}
        self._nulls = {name: pl.lit(None, dtype).alias(name) for name, dtype in optional.items()}

    def set_step(self, step: int) -> None:
        self.policy = _with(self.policy, "staleness", current_step=step)

    def padded(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A few records may lack a field that the stream has."""
        present = set(frame.columns)
        return frame.with_columns(null for name, null in self._nulls.items() if name not in present)

    def add(self, typed: pl.DataFrame) -> pl.DataFrame:
        """Hold new records. Returns them with the decisions that the failure limit needs."""
        self.held = join([self.held, typed])
        return screen(decide.understand(self.padded(typed), self.policy.input), self._on_arrival)

    def places(self, screened: pl.DataFrame) -> Iterator[tuple[int, str, str | None, bool, bool]]:
        """For the roster: each readable record's row, group key, identity, readiness, and whether it is alone."""
        readable = screened.filter(pl.col("decision").ne_missing("invalid")) if "detail" in screened else screened
        key = groups.group_key(readable, self.policy)
        identity = pl.lit(None)
        if self.policy.input.on_conflict != "keep_all":
            # Copies are looked for within a group, whose records share the key already.
            own = (name for name in IDENTITY if name not in key or name in ("trajectory_id", "policy_step"))
            identity = pl.when(pl.col("trajectory_id").is_not_null()).then(
                _spelt(readable, {n: pl.col(n) for n in own})
            )
        facts = readable.select(
            "row",
            key=_spelt(readable, key),
            identity=identity,
            ready=pl.col("decision").ne_missing("pending"),
            alone=groups.is_ungrouped(readable, self.policy),
        )
        return zip(*(column.to_list() for column in facts), strict=True)

    def _take(self, rows: list[int]) -> pl.DataFrame:
        return self.held[self.held["row"].search_sorted(pl.Series(rows, dtype=pl.Int64))]

    def release(self, rows: pl.Series) -> None:
        self.held = self.held.filter(~pl.col("row").is_in(rows.implode())).rechunk()

    def refuse_conflicts(self, rows: Iterable[int]) -> None:
        mark_duplicates(decide.understand(self._take(sorted(rows)), self.policy.input), self.policy.input)

    def outsiders(self, invalid: list[int], late: list[int], late_copies: list[int]) -> pl.DataFrame:
        """Decisions for records that are in no open group. One that would have been eligible is left over."""
        frame = decide.understand(self.padded(self._take(sorted([*invalid, *late, *late_copies]))), self.policy.input)
        is_copy = pl.col("row").is_in(late_copies)
        frame = frame.with_columns(decision=pl.when(is_copy).then(pl.lit("duplicate", DECISION)).otherwise("decision"))
        return decide.judge_records(frame, self._on_arrival).with_columns(
            first_that_applies({"remainder": UNDECIDED}),
            detail=pl.coalesce(
                *(["detail"] if "detail" in frame else []), pl.lit("It arrived after its group had closed.")
            ),
            **dict.fromkeys(("training_reward", "shaped_reward", "advantage"), pl.lit(None, pl.Float64)),
            **dict.fromkeys(("group_key", "group_index", "batch_id"), pl.lit(None, pl.Int64)),
        )

    def judge(
        self, queue: list[list[int]], trips: list[dict[str, Any]], *, final: bool, tripped: bool
    ) -> tuple[pl.DataFrame, list[int]]:
        """Decide closed groups. Returns the records whose decisions are final, and the groups that wait on."""
        # Until the end, a short last batch waits for more groups, which is what `remainder` then means.
        policy = self.policy if final else _with(self.policy, "batch", drop_last=True)
        frame = self._take(list(chain.from_iterable(queue)))
        if tripped:
            frame = self.padded(frame)
        else:
            decide.require_basics(frame, policy.input)
            groups.group_key(frame, policy)
        numbers = pl.Series("@queued", np.repeat(np.arange(len(queue), dtype=np.uint32), list(map(len, queue))))
        reading = (
            policy.input.model_copy(update={"on_conflict": "latest"})
            if policy.input.on_conflict == "refuse"
            else policy.input
        )
        frame = mark_duplicates(decide.understand(frame.with_columns(numbers), reading), reading, "@queued")
        frame = frame.with_columns(group_key=pl.when(pl.col("decision").ne_missing("duplicate")).then("@queued"))
        outcome = decide.decide_groups(decide.judge_records(frame, policy), trips, policy)
        frame, table = outcome.records, outcome.groups
        waits = [decision == "remainder" and not final for decision in table["decision"].to_list()]
        is_final = pl.lit(pl.Series(waits)).not_()
        done = frame.filter(is_final.gather("@queued")).with_columns(
            group_key=(is_final.cum_sum().cast(pl.Int64) + (self.groups_judged - 1)).gather("group_key"),
            group_index=pl.col("group_index").cast(pl.Int64) + self.groups_admitted,
            batch_id=pl.col("batch_id").cast(pl.Int64) + self.batches,
        )
        self.groups_judged += waits.count(False)
        self.groups_admitted += table["group_index"].count()
        self.batches += len(set(table["batch_id"].to_list()) - {None})
        return done, [number for number, waiting in enumerate(waits) if waiting]
