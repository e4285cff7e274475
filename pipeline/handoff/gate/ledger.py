"""The deciding fields of the records that a gate holds, and the batch job's stages applied to them."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import polars as pl

from pipeline.handoff.gate.roster import Key
from pipeline.policy import Policy
from pipeline.stages import decide, groups
from pipeline.stages.columns import DECISION, FIELD_TYPES, UNDECIDED, first_that_applies
from pipeline.stages.duplicates import mark_duplicates
from pipeline.stages.eligibility import screen
from pipeline.stages.validation import as_text, join
from pipeline.vocabulary import COMPONENT, IDENTITY, kept_name


def _with(policy: Policy, section: str, **changes: Any) -> Policy:
    return policy.model_copy(update={section: getattr(policy, section).model_copy(update=changes)})


def _tuples(columns: Iterable[pl.Series]) -> Iterator[Key]:
    return zip(
        *(column.to_list() if column.null_count() < len(column) else repeat(None, len(column)) for column in columns),
        strict=True,
    )


class Ledger:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # In arrival order, with a column for every field that any record so far has had.
        self.held = pl.DataFrame(schema={"row": pl.Int64, "source": pl.String})
        self.groups_judged = self.groups_admitted = self.batches = 0
        # Whether a record fails is settled on arrival. The filters wait for the hand-over.
        self._on_arrival = _with(policy, "staleness", max_lag=None).model_copy(update={"where": None})
        self._optional = dict(FIELD_TYPES) | {kept_name(name): pl.Null() for name in policy.kept_fields}
        self._optional |= {COMPONENT + name: pl.Float64() for name in policy.reward.weights or ()}

    def set_step(self, step: int) -> None:
        self.policy = _with(self.policy, "staleness", current_step=step)

    def padded(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A few records may lack a field that the stream has."""
        return frame.with_columns(
            pl.lit(None, dtype).alias(name) for name, dtype in self._optional.items() if name not in frame
        )

    def add(self, typed: pl.DataFrame) -> pl.DataFrame:
        """Hold new records. Returns them with the decisions that the failure limit needs."""
        self.held = join([self.held, typed])
        return screen(decide.understand(self.padded(typed), self.policy.input), self._on_arrival)

    def places(self, screened: pl.DataFrame) -> Iterator[tuple[int, Key, Key | None, bool, bool]]:
        """For the roster: each readable record's row, group key, identity, readiness, and whether it is alone."""
        readable = screened.filter(pl.col("decision").ne_missing("invalid")) if "detail" in screened else screened
        key = groups.group_key(readable, self.policy)
        if self.policy.groups.by is None:
            key.setdefault("policy_step", pl.lit(None))
        facts = readable.select(
            "row",
            pl.col("decision").ne_missing("pending").alias("@ready"),
            groups.is_ungrouped(readable, self.policy).alias("@alone"),
            *(value.alias(f"@key {name}") for name, value in key.items()),
        )
        rows, ready, alone, *parts = facts
        if self.policy.groups.by is not None:  # 7 in one call and "7" in the next are one id.
            parts = facts.select(as_text(part.name, part.dtype).alias(part.name) for part in parts).get_columns()
        identities: Iterable[Key | None] = repeat(None, readable.height)
        if self.policy.input.on_conflict != "keep_all":
            identities = (
                each if each[0] is not None else None for each in _tuples(readable[name] for name in IDENTITY)
            )
        return zip(rows.to_list(), _tuples(parts), identities, ready.to_list(), alone.to_list(), strict=True)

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
        numbers = pl.Series("@queued", chain.from_iterable(map(repeat, range(len(queue)), map(len, queue))), pl.UInt32)
        reading = (
            policy.input.model_copy(update={"on_conflict": "latest"})
            if policy.input.on_conflict == "refuse"
            else policy.input
        )
        frame = mark_duplicates(decide.understand(frame.with_columns(numbers), reading), reading, "@queued")
        frame = frame.with_columns(group_key=pl.when(pl.col("decision").ne_missing("duplicate")).then("@queued"))
        outcome = decide.decide_groups(decide.judge_records(frame, policy), trips, policy)
        frame, table = outcome.records, outcome.groups
        waits = (table["decision"] == "remainder") & (not final)
        done = frame.filter(~waits.gather(frame["@queued"])).with_columns(
            group_key=pl.lit((~waits).cum_sum().cast(pl.Int64) + (self.groups_judged - 1)).gather("group_key"),
            group_index=pl.col("group_index").cast(pl.Int64) + self.groups_admitted,
            batch_id=pl.col("batch_id").cast(pl.Int64) + self.batches,
        )
        self.groups_judged += int((~waits).sum())
        self.groups_admitted += table["group_index"].count()
        self.batches += table["batch_id"].drop_nulls().n_unique()
        return done, waits.arg_true().to_list()
