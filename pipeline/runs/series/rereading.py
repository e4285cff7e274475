"""Telling new records from earlier ones, in a file that had to be read again from its start.

Records are matched by id, since a tool that writes its file anew may also reorder it. A record keeps the `row` that
it was first given, so that `<source>:<row>` means one record throughout a series.
"""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from pipeline.errors import Refused
from pipeline.runs.folder import damage_in
from pipeline.runs.series.folder import final_decisions
from pipeline.runs.series.history import History
from pipeline.runs.series.waiting import IS_FINAL, STATE
from pipeline.sources import parquet
from pipeline.stages.columns import field, record_id

_KEY = ["@source", "@id", "@is_invalid", "@occurrence"]
_EARLIER_ROW = "@earlier_row"
_EARLIER_REWARD = "@earlier_reward"
_NEW_ROW = "@new_row"


class Reread(NamedTuple):
    """What is left to judge of files that were read again."""

    # The new records and those that were waiting, with `waiting.STATE`.
    records: pl.DataFrame
    # For each file, the records that are not at their `row`: where they are now, or 0 if they are gone.
    moved_rows: dict[str, dict[int, int]]


def _key(records: pl.DataFrame, is_invalid: pl.Expr) -> list[pl.Expr]:
    """All of `_KEY` but the occurrence. A record that can now be read is not the one that was invalid."""
    return [
        pl.col("source").cast(pl.String).alias("@source"),
        record_id(records).cast(pl.String).alias("@id"),
        is_invalid.alias("@is_invalid"),
    ]


def _with_occurrence(records: pl.DataFrame) -> pl.DataFrame:
    return records.with_columns(pl.int_range(pl.len()).over(_KEY[:-1]).alias("@occurrence"))


def _earlier_records(history: History, waiting: pl.DataFrame, sources: Collection[str]) -> pl.DataFrame:
    """Every record that these files have given so far, judged or waiting."""
    is_theirs = pl.col("source").cast(pl.String).is_in(list(sources))
    row = pl.col("row").cast(pl.UInt32).alias(_EARLIER_ROW)
    still_waiting = waiting.filter(is_theirs, ~pl.col(IS_FINAL))
    tables = [still_waiting.select(*_key(waiting, pl.lit(False)), row, *STATE.names())]
    for run in history.runs:
        if any(entry.source in sources for entry in run.manifest.inputs):
            with damage_in([run], pl.exceptions.PolarsError):
                scans = (parquet.scan(f"{run.path}/{file.name}") for file in final_decisions(run))
                columns = ("source", "row", "trajectory_id", "decision", "reward")
                judged = pl.concat(scan.select(columns).filter(is_theirs) for scan in scans).collect()
            key = _key(judged, pl.col("decision") == "invalid")
            reward = pl.col("reward").alias(_EARLIER_REWARD)
            tables.append(judged.select(*key, row, reward).with_columns(pl.lit(True).alias(IS_FINAL)))
    earlier = pl.concat(tables, how="diagonal")
    if _EARLIER_REWARD not in earlier:
        earlier = earlier.with_columns(pl.lit(None, pl.Float64).alias(_EARLIER_REWARD))
    return _with_occurrence(earlier.sort(_EARLIER_ROW))


def _refuse_regraded(matched: pl.DataFrame) -> None:
    regraded = matched.filter(field(matched, "reward") != pl.col(_EARLIER_REWARD))
    if regraded.height:
        first = regraded.row(0, named=True)
        raise Refused(
            f"{first['@source']} has changed in the part that the series has already read: {first['@id']} was judged "
            f"with the reward {first[_EARLIER_REWARD]}, and now has {first['reward']}. Put the file back as it was, or "
            "move it out of input.path."
        )


def _moved_rows(matched: pl.DataFrame, earlier: pl.DataFrame) -> dict[str, dict[int, int]]:
    moved = matched.select("@source", _NEW_ROW, "row").filter(pl.col(_NEW_ROW) != pl.col("row"))
    gone = earlier.filter(IS_FINAL).join(matched, on=_KEY, how="anti").select("@source", _EARLIER_ROW, pl.lit(0))
    moved_rows: dict[str, dict[int, int]] = {}
    for source, row, now in (*moved.iter_rows(), *gone.iter_rows()):
        moved_rows.setdefault(source, {})[row] = now
    return moved_rows


def without_judged(
    records: pl.DataFrame, sources: Collection[str], waiting: pl.DataFrame, history: History, *, has_own_grades: bool
) -> Reread:
    """Sort out the typed `records` of the files `sources`. Refuses if a judged record's own grade has changed."""
    earlier = _earlier_records(history, waiting, sources)
    is_invalid = pl.col("detail").is_not_null() if "detail" in records else pl.lit(False)
    keyed = _with_occurrence(records.with_columns(_key(records, is_invalid)))
    matched = keyed.join(earlier, on=_KEY, how="left", maintain_order="left")
    if has_own_grades:
        _refuse_regraded(matched)

    # A new record keeps its own row unless an earlier record has that one, and then goes after all the others.
    taken = earlier.select("@source", pl.col(_EARLIER_ROW).alias("row"), pl.lit(True).alias("@is_taken")).unique()
    last_rows = earlier.group_by("@source").agg(pl.col(_EARLIER_ROW).max().alias("@last_row"))
    matched = matched.join(taken, on=["@source", "row"], how="left", maintain_order="left")
    matched = matched.join(last_rows, on="@source", how="left", maintain_order="left")
    needs_a_row = pl.col(_EARLIER_ROW).is_null() & pl.col("@is_taken").is_not_null()
    last_row = pl.max_horizontal("@last_row", pl.col("row").max().over("@source"))
    spare_row = last_row + needs_a_row.cum_sum().over("@source")
    new_row = pl.coalesce(_EARLIER_ROW, pl.when(needs_a_row).then(spare_row), "row")
    matched = matched.with_columns(new_row.cast(pl.UInt32).alias(_NEW_ROW))

    to_judge = matched.filter(pl.col(IS_FINAL).ne_missing(True)).with_columns(row=_NEW_ROW)
    return Reread(to_judge.select(*records.columns, *STATE.names()), _moved_rows(matched, earlier))
