"""Which records to read, in which order, and where each one lies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import msgspec
import polars as pl

from pipeline.config.policy_sections import Reading
from pipeline.runs.manifest import StoredFile
from pipeline.sources.tasks import LENGTH, OFFSET, REWRITE, ROW
from pipeline.stages.columns import batch_order
from pipeline.vocabulary import ADDED_COLUMNS

# The number of the file that a record is copied from.
FILE = "@file"
# The number of a record's set of folder fields.
FOLDER = "@folder"


@dataclass(frozen=True)
class Origin:
    """Where one input file's records are copied from: the file itself, or a scratch file that the first pass wrote."""

    # JSON Lines, or Parquet if `is_table`. None if nothing will be read from it.
    path: str | None
    is_table: bool
    # Where its records begin, in a scratch table that several input files share.
    first_row: int = 0
    # What its path gives to records that lack it.
    folder_fields: Mapping[str, object] = field(default_factory=dict)
    # Whether a record may already have a folder field, or one of `ADDED_COLUMNS`.
    has_added_fields: bool = False


@dataclass(frozen=True)
class Plan:
    """Records to read, in the order in which they are wanted."""

    # One row for each record: FILE, with ROW for a table's record and OFFSET and LENGTH for a JSON one. Where any
    # record needs them, also FOLDER, REWRITE and `ADDED_COLUMNS`.
    rows: pl.DataFrame
    # The path of each FILE, and which of them are tables.
    paths: Mapping[int, str]
    tables: frozenset[int]
    # The fields that each FOLDER stands for.
    folder_fields: Sequence[Mapping[str, object]]
    # `input.columns`, which says what a field under another name holds.
    mapped_columns: Mapping[str, str | bool]

    @property
    def adds_columns(self) -> bool:
        """Whether the records gain `ADDED_COLUMNS`, as they do in `admitted/`."""
        return ADDED_COLUMNS[0] in self.rows

    @property
    def is_all_tables(self) -> bool:
        """Whether every one of its files is a table."""
        return len(self.tables) == len(self.paths)

    def part(self, rows: pl.DataFrame) -> "Plan":
        """The plan for some of these rows, with only the files that they lie in."""
        paths = {number: self.paths[number] for number in rows[FILE].unique().sort()}
        return replace(self, rows=rows, paths=paths, tables=self.tables.intersection(paths))

    def cut(self, sizes: pl.Series, limit: int) -> list["Plan"]:
        """Consecutive parts, in each of which the records' `sizes` add up to about `limit`."""
        running_total = sizes.cast(pl.Int64).cum_sum()
        marks = pl.int_range(limit, running_total[-1], limit, eager=True)
        edges = [0, *running_total.search_sorted(marks, side="right"), self.rows.height]
        return [self.part(self.rows[start:end]) for start, end in pairwise(edges) if end > start]

    def stored_at(self, path: str) -> StoredFile:
        """The manifest's entry for the file in `admitted/` to which this plan's records were written."""
        batch_ids = self.rows["batch_id"]
        file = StoredFile.at(path, self.rows.height)
        return msgspec.structs.replace(file, first_batch=batch_ids[0], last_batch=batch_ids[-1])


class OutputFile(NamedTuple):
    """A file of `admitted/` for one task to write."""

    plan: Plan
    path: str


def by_source(values: Sequence[int | None], dtype: type[pl.DataType] = pl.UInt32) -> pl.Expr:
    """For each record, the value of its input file. `source` is an Enum, whose codes are positions in `values`."""
    return pl.lit(pl.Series(values, dtype=dtype)).gather(pl.col("source").to_physical())


def make_plan(records: pl.DataFrame, origins: Sequence[Origin], reading: Reading) -> Plan:
    """The plan for these records, in their order. `source` is an Enum, whose codes are positions in `origins`."""
    paths = dict(enumerate(dict.fromkeys(origin.path for origin in origins if origin.path)))
    numbers: dict[str | None, int] = {path: number for number, path in paths.items()}
    tables = frozenset(numbers[origin.path] for origin in origins if origin.path and origin.is_table)
    columns = {FILE: by_source([numbers.get(origin.path) for origin in origins])}
    if tables:
        columns[ROW] = (by_source([origin.first_row for origin in origins]) + pl.col("row") - 1).cast(pl.UInt32)

    # Compared as text, since Python takes 0, 0.0 and false for equal.
    field_sets = {repr(origin.folder_fields): origin.folder_fields for origin in origins}
    if any(field_sets.values()):
        set_numbers = {text: number for number, text in enumerate(field_sets)}
        columns[FOLDER] = by_source([set_numbers[repr(origin.folder_fields)] for origin in origins])
    if any(origin.has_added_fields for origin in origins):
        may_have_them = by_source([origin.has_added_fields for origin in origins], pl.Boolean)
        columns[REWRITE] = may_have_them | (pl.col(REWRITE) if REWRITE in records else False)
    if "batch_id" in records:
        columns |= {name: pl.col(name).cast(pl.Int64) for name in ("group_index", "batch_id")}

    rows = records.with_columns(**columns).drop("source", "row")
    return Plan(rows, paths, tables, list(field_sets.values()), reading.columns)


def in_batch_order(decided: pl.DataFrame) -> pl.DataFrame:
    """The admitted among some decided records, in the order of `admitted/`."""
    return decided[batch_order(decided)]


def columns_to_plan(decided: pl.DataFrame) -> pl.DataFrame:
    """What `make_plan` needs of a job's decided records."""
    return decided.select(name for name in ("source", "row", *ADDED_COLUMNS, OFFSET, LENGTH) if name in decided)
