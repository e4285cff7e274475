"""Copies of one trajectory: one survives, and the others are `duplicate`."""

import polars as pl

from pipeline.config.policy_sections import Reading
from pipeline.errors import Refused
from pipeline.stages.columns import UNDECIDED, by_word, field
from pipeline.vocabulary import GLOBAL_ID, HAS_MESSAGES, HAS_TOKENS, IDENTITY, is_platform_ending
from pipeline.wording import place_of

_POSITION = "@position"
# Equal for the copies of one trajectory.
_IDENTITY = "@identity"


def _all_differ(hashes: pl.Series) -> bool:
    ordered = hashes.to_numpy(writable=True)
    ordered.sort()  # Much faster than counting them in a hash table, and in no more room.
    return not (ordered[1:] == ordered[:-1]).any()


def identity_fields(records: pl.DataFrame) -> list[pl.Expr]:
    """The values that the copies of one trajectory share. An id that its tool makes unique is enough alone."""
    others = [field(records, name).alias(name) for name in IDENTITY if name != "trajectory_id"]
    if GLOBAL_ID in records:
        is_global = pl.col(GLOBAL_ID).cast(pl.Boolean).fill_null(False)
        others = [pl.when(~is_global).then(other) for other in others]
    return [pl.col("trajectory_id"), *others]


def _refuse_conflicts(copies: pl.DataFrame) -> None:
    finished = copies.filter(UNDECIDED, pl.col("ending") == "done", pl.col("reward").is_not_null())
    finished = finished.with_columns(output_tokens=field(copies, "output_tokens"))
    results = finished.unique([_IDENTITY, "reward", "output_tokens"], keep="first", maintain_order=True)
    conflicts = results.filter(pl.len().over(_IDENTITY) > 1)
    if conflicts.is_empty():
        return
    one, other = conflicts.sort(pl.col(_POSITION).min().over(_IDENTITY), _POSITION).head(2).to_dicts()
    differing = "reward" if one["reward"] != other["reward"] else "output_tokens"
    raise Refused(
        f"{place_of(one)} and {place_of(other)} both finish trajectory {one['trajectory_id']!r}, with {differing} "
        f"{one[differing]} and {other[differing]}. If the later one is a whole new copy, set input.on_conflict=latest; "
        "if it is only a grade, name its file in input.grades. If they are two rollouts with one id, set "
        "input.on_conflict=keep_all."
    )


def _refuse_bare_grades(ranked: pl.DataFrame) -> None:
    """A grade with no conversation or tokens would take the place of the rollout that it grades, and lose it."""
    flags = [pl.col(name).cast(pl.Boolean).fill_null(False) for name in (HAS_MESSAGES, HAS_TOKENS) if name in ranked]
    if not flags:
        return
    has_rollout = pl.any_horizontal(flags)
    is_bare_grade = ~has_rollout & (pl.col("ending") == "done") & pl.col("reward").is_not_null()
    bare = ranked.filter(pl.col(_IDENTITY).is_last_distinct(), is_bare_grade, has_rollout.any().over(_IDENTITY))
    if bare.height:
        first = bare.row(0, named=True)
        raise Refused(
            f"{place_of(first)} has a grade for trajectory {first['trajectory_id']!r} but no messages or tokens, so "
            "it would replace the rollout by a bare grade. Name its file in input.grades, and not in input.path."
        )


def _size_of_run(records: pl.DataFrame, reading: Reading) -> list[pl.Expr]:
    """A sort key, if one is needed, by which a trial in its job beats a stray copy, so that its group stays whole."""
    if GLOBAL_ID not in records or "run_id" not in records or reading.on_conflict == "latest":
        return []
    sizes = records["run_id"].value_counts()
    return [pl.col("run_id").replace_strict(sizes["run_id"], sizes["count"])]


def mark_duplicates(records: pl.DataFrame, reading: Reading, *within: str) -> pl.DataFrame:
    """Decide `duplicate` for all but one copy of each trajectory.

    Ready beats not ready, then a platform ending beats any other, then the larger run's, then the latest wins.
    Copies must also agree in the columns `within`.
    """
    if "trajectory_id" not in records or reading.on_conflict == "keep_all":
        return records
    # The hash only narrows the search: candidates are compared by value below.
    hashes = records["trajectory_id"].hash()
    if _all_differ(hashes):
        return records
    is_candidate = pl.col("trajectory_id").is_not_null() & pl.col("decision").ne_missing("invalid")
    copies = records.with_row_index(_POSITION).filter(hashes.is_duplicated(), is_candidate)
    copies = copies.with_columns(pl.struct(*identity_fields(copies), *within).alias(_IDENTITY))
    is_ready = pl.col("decision").ne_missing("pending")
    by_platform = by_word("termination_reason", is_platform_ending, pl.Boolean()).fill_null(False)
    ranked = copies.sort(is_ready, by_platform, *_size_of_run(records, reading), _POSITION)
    if reading.on_conflict == "refuse":
        _refuse_conflicts(copies)
    elif not within:  # A gate has taken the copy already, and has no input.grades.
        _refuse_bare_grades(ranked)
    survivor = (pl.col(name).last().over(_IDENTITY) for name in ("source", "row"))
    beaten = (
        ranked.with_columns(survivor)
        .filter(~pl.col(_IDENTITY).is_last_distinct())
        .select(_POSITION, detail=pl.format("The copy at {}:{} is the one kept.", "source", "row"))
        .sort(_POSITION)
    )
    if beaten.is_empty():
        return records
    details = records["detail"].clone() if "detail" in records else beaten["detail"].clear(records.height)
    return records.with_columns(
        decision=records["decision"].clone().scatter(beaten[_POSITION], "duplicate"),
        detail=details.scatter(beaten[_POSITION], beaten["detail"]),
    )
