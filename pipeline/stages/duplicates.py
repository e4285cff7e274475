"""Copies of one trajectory: one survives, and the others are `duplicate`."""

import polars as pl

from pipeline.config.policy_sections import Reading
from pipeline.errors import Refused
from pipeline.stages.columns import by_word, field
from pipeline.vocabulary import IDENTITY, is_platform_ending
from pipeline.wording import place_of


def _refuse_conflicts(copies: pl.DataFrame, identity: list[str]) -> None:
    finished = copies.filter(pl.col("decision").is_null(), pl.col("ending") == "done", pl.col("reward").is_not_null())
    results = finished.with_columns(output_tokens=field(copies, "output_tokens")).unique(
        [*identity, "reward", "output_tokens"], keep="first", maintain_order=True
    )
    conflicts = results.filter(pl.len().over(identity) > 1)
    if conflicts.is_empty():
        return
    one, other = conflicts.sort(pl.col("@position").min().over(identity), "@position").head(2).to_dicts()
    differing = "reward" if one["reward"] != other["reward"] else "output_tokens"
    raise Refused(
        f"{place_of(one)} and {place_of(other)} both finish trajectory {one['trajectory_id']!r}, with {differing} "
        f"{one[differing]} and {other[differing]}. If the later one is a regrade, set input.on_conflict=latest. "
        "If they are two rollouts with one id, set input.on_conflict=keep_all."
    )


def _all_differ(hashes: pl.Series) -> bool:
    ordered = hashes.to_numpy(writable=True)
    ordered.sort()  # Much faster than counting them in a hash table, and in no more room.
    return not (ordered[1:] == ordered[:-1]).any()


def mark_duplicates(frame: pl.DataFrame, reading: Reading, *within: str) -> pl.DataFrame:
    """Ready beats not ready, then a platform ending beats any other, then the latest wins.

    Copies must also agree in the columns `within`.
    """
    if "trajectory_id" not in frame or reading.on_conflict == "keep_all":
        return frame
    identity = [name for name in (*IDENTITY, *within) if name in frame]
    # The hash only narrows the search: candidates are compared by value below.
    hashes = frame["trajectory_id"].hash()
    if _all_differ(hashes):
        return frame
    copies = frame.with_row_index("@position").filter(
        hashes.is_duplicated(), pl.col("trajectory_id").is_not_null(), pl.col("decision").ne_missing("invalid")
    )
    if reading.on_conflict == "refuse":
        _refuse_conflicts(copies, identity)
    ready = pl.col("decision").ne_missing("pending")
    by_platform = by_word("termination_reason", is_platform_ending, pl.Boolean()).fill_null(False)
    beaten = (
        copies.sort(ready, by_platform, "@position")
        .select("@position", *(pl.col(name).last().over(identity) for name in ("source", "row")),
                survives=pl.struct(identity).is_last_distinct())
        .filter(~pl.col("survives"))
        .sort("@position")
    )  # fmt: skip
    if beaten.is_empty():
        return frame
    details = (
        frame["detail"].clone() if "detail" in frame else pl.repeat(None, frame.height, dtype=pl.String, eager=True)
    )
    survivors = beaten.select(pl.format("The copy at {}:{} is the one kept.", "source", "row")).to_series()
    return frame.with_columns(
        decision=frame["decision"].clone().scatter(beaten["@position"], "duplicate"),
        detail=details.scatter(beaten["@position"], survivors),
    )
