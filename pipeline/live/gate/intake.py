"""Submitted records to typed and screened ones, such that no record can keep another from being read."""

from dataclasses import dataclass

import polars as pl

from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.live.gate.copies import Submitted
from pipeline.live.gate.faults import sort_out_faults
from pipeline.sources.memory import SOURCE, read_records
from pipeline.sources.request import Request
from pipeline.stages import decide, groups
from pipeline.stages.columns import FIELD_TYPES, UNDECIDED
from pipeline.stages.decisions import first_that_applies
from pipeline.stages.decisions_table import decisions_table
from pipeline.stages.eligibility import screen
from pipeline.stages.expressions import evaluate
from pipeline.stages.validation import join, validate
from pipeline.vocabulary import COMPONENT, kept_name

# True for an invalid record on which a measure or an expression failed. Its group is known all the same.
_UNJUDGED = "@unjudged"
_NO_TASK = "it names no task_id or group_id, so it can't be put in a group"


@dataclass(frozen=True)
class Screened:
    """New records in arrival order."""

    # As they were read, with only the fields that they have. The invalid ones are left out.
    typed: pl.DataFrame
    # All of them, with the decisions up to `ungraded`. Filters wait for the hand-over, when the step is known.
    decided: pl.DataFrame
    # Those of `decided` that take a place in a group: all but the ones whose fields can't be read or name none.
    placed: pl.DataFrame
    # The rows of those that are invalid because they name no task or group.
    ungrouped: list[int]


def with_changes(policy: Policy, section: str, **changes: object) -> Policy:
    """A policy with some settings of one section changed."""
    return policy.model_copy(update={section: getattr(policy, section).model_copy(update=changes)})


class Intake:
    """Reads records and takes the decisions that the failure limit and the groups need on arrival."""

    def __init__(self, policy: Policy, request: Request) -> None:
        self._policy = policy
        self._request = request
        self._expressions = [each for each in policy.expressions if each.key.startswith(("input.", "reward."))]
        self._without_expressions = with_changes(with_changes(policy, "input", ending_when={}), "reward", formula=None)
        own_fields = (*map(kept_name, policy.kept_fields), *policy.measure_names)
        types: dict[str, pl.DataType] = dict.fromkeys(own_fields, pl.Null())
        types |= {COMPONENT + name: pl.Float64() for name in policy.component_names}
        named = {name for expression in policy.expressions for name in expression.fields}.union(policy.groups.by or ())
        self._nulls = {name: pl.lit(None, dtype).alias(name) for name, dtype in (FIELD_TYPES | types).items()}
        self._named_in_settings = [name for name in self._nulls if name in types or name in named]

    def refuse_unfit_expressions(self) -> None:
        """Refuse an expression that no record could satisfy the types of, such as `task_id = 7`."""
        nothing = self.with_all_fields(pl.DataFrame(schema={"source": pl.String, "row": pl.Int64}))
        for expression in self._policy.expressions:
            if all(name in FIELD_TYPES for name in expression.fields):
                evaluate(nothing, expression)

    def with_all_fields(self, records: pl.DataFrame) -> pl.DataFrame:
        """Add every field that these records lack, as nulls. A few records may lack one that the stream has."""
        return self.with_fields(records, list(self._nulls))

    def with_own_fields(self, records: pl.DataFrame) -> pl.DataFrame:
        """Add, as nulls, the lacking fields that settings name, so that every frame of decisions has them."""
        return self.with_fields(records, self._named_in_settings)

    def with_fields(self, records: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        """Add those of these fields that the records lack, as nulls."""
        present = set(records.columns)
        lacking = [self._nulls[name] for name in names if name not in present]
        return records.with_columns(lacking) if lacking else records

    def read(self, records: Submitted, first_row: int) -> pl.DataFrame:
        """The typed fields of some records. One that makes the reader itself fail has only a `detail`."""
        try:
            raw = read_records(records, self._request, first_row)
            if self._policy.measures and "detail" in raw:
                raw = raw.with_columns(pl.col("detail").is_not_null().alias(_UNJUDGED))
            return validate([raw])
        except (Exception, pl.exceptions.PanicException) as error:
            if len(records) <= 1:
                detail = f"reading it raised {error!a:.200}"
                return pl.DataFrame({"row": [first_row], "source": [SOURCE], "detail": [detail]})
        half = len(records) // 2
        return join([self.read(records[:half], first_row), self.read(records[half:], first_row + half)])

    def screen(self, typed: pl.DataFrame) -> Screened:
        """Decide `invalid` through `ungraded` for new records."""
        faults: dict[int, str] = {}
        sound = typed
        try:
            decided = self._decide(typed, self._policy)
        except Refused:
            sorted_out = sort_out_faults(typed, self._expressions)
            sound = sorted_out.sound
            faults = sorted_out.faults
            decided = self._decide(sound, self._policy)
        ungrouped = self._eligible_but_ungrouped(decided)
        faults |= dict.fromkeys(ungrouped, _NO_TASK)
        if faults:
            others = decided.filter(~pl.col("row").is_in(ungrouped))
            decided = join([others, self.as_invalid(typed, faults)]).sort("row")
        if "detail" not in decided:
            return Screened(sound, decided, decided, ungrouped)
        invalid = decided.filter(decision="invalid")["row"]
        is_valid = ~pl.col("row").is_in(invalid.implode())
        is_unjudged = pl.col(_UNJUDGED).fill_null(False) if _UNJUDGED in decided else pl.lit(False)
        placed = decided.filter(is_valid | (is_unjudged & ~groups.is_ungrouped(decided, self._policy)))
        return Screened(sound.filter(is_valid).drop(_UNJUDGED, strict=False), decided, placed, ungrouped)

    def _decide(self, typed: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        with_endings = decide.apply_reading(self.with_own_fields(typed), policy.input)
        return screen(with_endings, policy, filters=False)

    def _eligible_but_ungrouped(self, decided: pl.DataFrame) -> list[int]:
        has_every_task = "task_id" in decided and not decided["task_id"].has_nulls()
        if has_every_task or self._policy.groups.size == 1:
            return []
        return decided.filter(UNDECIDED & groups.is_ungrouped(decided, self._policy))["row"].to_list()

    def as_invalid(self, typed: pl.DataFrame, faults: dict[int, str]) -> pl.DataFrame:
        """The records with these rows, decided `invalid` with these details."""
        faulty = typed.filter(pl.col("row").is_in(list(faults)))
        earlier = [pl.col("detail")] if "detail" in faulty else []
        detail = pl.coalesce(*earlier, pl.col("row").replace_strict(faults, return_dtype=pl.String))
        return self._decide(
            faulty.with_columns(pl.lit(True).alias(_UNJUDGED), detail=detail), self._without_expressions
        )

    def outside_groups(self, decided: pl.DataFrame, copies: list[int]) -> pl.DataFrame:
        """The `decisions` of screened records that are invalid, or late for their group. `copies` are repeats."""
        is_copy = pl.col("row").is_in(copies)
        own = pl.col("decision")
        is_late = own.ne_missing("invalid")
        decided = decided.with_columns(
            first_that_applies({"duplicate": is_copy, "remainder": UNDECIDED}, earlier=pl.when(~is_copy).then(own)),
            detail=pl.when(is_late)
            .then(pl.lit("It arrived after its group had closed."))
            .otherwise("detail" if "detail" in decided else None),
            included=False,
            **dict.fromkeys(("training_reward", "shaped_reward", "advantage"), pl.lit(None, pl.Float64)),
            **dict.fromkeys(("group_key", "group_index", "batch_id"), pl.lit(None, pl.Int64)),
        )
        return decisions_table(decided, self._policy)
