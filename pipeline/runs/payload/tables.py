"""Copying admitted rows from Parquet to Parquet, in batch order, in bounded memory.

Where a file's rows come from a few row groups, these are decoded once and kept while they are needed. Where they
come from all over the input, each row group is first dealt out to the files that want its rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import polars as pl

from pipeline import storage
from pipeline.engines.local import Engine
from pipeline.runs.file_names import FileNames
from pipeline.runs.manifest import StoredFile
from pipeline.runs.payload.row_groups import HELD, POSITION, RowGroup, admitted_rows, describe, load
from pipeline.runs.payload.shards import BLOB, cut, written
from pipeline.runs.payload.table_schema import CommonSchema
from pipeline.sources.tasks import ROW
from pipeline.vocabulary import ADDED_COLUMNS

GROUP = "@row_group"
_MOST_SHARDS_A_TASK = 16


class Located(NamedTuple):
    plan: pl.DataFrame
    groups: list[RowGroup]
    schemas: dict[str, pl.Schema]


def locate(plan: pl.DataFrame, blobs: dict[int, str], engine: Engine) -> Located:
    """Add to each row the number of the row group that holds it."""
    described = list(engine.map(describe, list(blobs.items())))
    groups = [group for _, found in described for group in found]
    starts = pl.Series([(group.blob << 32) + group.first_row for group in groups], dtype=pl.Int64)
    place = pl.col(BLOB).cast(pl.Int64) * 2**32 + pl.col(ROW)
    located = plan.with_columns((pl.lit(starts).search_sorted(place, side="right") - 1).alias(GROUP))
    return Located(located, groups, {path: schema for path, (schema, _) in zip(blobs.values(), described, strict=True)})


def by_input(plan: pl.DataFrame, groups: list[RowGroup]) -> list[tuple[list[RowGroup], pl.DataFrame]]:
    """Shares of the input in file order: a few row groups of one blob, and the rows wanted from them."""
    wanted = plan.select(GROUP, ROW).with_row_index(POSITION).sort(GROUP, ROW)
    shares: list[list[int]] = []
    size = 0
    for number in wanted[GROUP].unique(maintain_order=True):
        size += groups[number].size
        if not shares or size > 8 * HELD or groups[number].blob != groups[shares[-1][0]].blob:
            shares.append([])
            size = groups[number].size
        shares[-1].append(number)
    edges = [*wanted[GROUP].search_sorted(pl.Series([share[0] for share in shares], dtype=pl.UInt32)), wanted.height]
    return [([groups[n] for n in share], wanted[a:b]) for share, (a, b) in zip(shares, pairwise(edges), strict=True)]


@dataclass(frozen=True)
class Writer:
    schema: CommonSchema
    codec: Literal["zstd", "lz4"]

    def write(self, rows: pl.DataFrame, plan: pl.DataFrame, path: str) -> StoredFile:
        with storage.open_write(path) as file:
            level = 1 if self.codec == "zstd" else None
            rows.hstack(plan.select(ADDED_COLUMNS)).write_parquet(
                file, compression=self.codec, compression_level=level, statistics=False
            )
        return written(path, plan)

    def copy(self, task: tuple[list[tuple[pl.DataFrame, str]], dict[int, RowGroup]]) -> list[StoredFile]:
        shards, groups = task
        held: dict[int, pl.DataFrame] = {}
        files = []
        for plan, path in shards:
            numbers = plan[GROUP].unique().sort()
            held = {number: held[number] for number in numbers if number in held}
            held = {n: held[n] if n in held else self.schema.conform(load(groups[n])) for n in numbers}
            heights = pl.Series([groups[number].rows for number in numbers])
            shifts = heights.cum_sum() - heights - pl.Series([groups[number].first_row for number in numbers])
            rows = pl.concat(held.values())[plan[ROW] + shifts.gather(numbers.search_sorted(plan[GROUP]))]
            files.append(self.write(rows, plan, path))
        return files

    def deal(self, task: tuple[list[RowGroup], pl.DataFrame, pl.Series, str]) -> list[tuple[int, str, int, int]]:
        """Spill rows by the shard that wants them. Returns each piece's shard, path, offset and length."""
        groups, wanted, shard_ends, path = task
        pieces, offset = [], 0
        with storage.open_write(path) as spill:
            for rows, here in admitted_rows(groups, wanted):
                marked = self.schema.conform(rows).with_columns(here[POSITION])
                shard = shard_ends.search_sorted(here[POSITION], side="right").alias(GROUP)
                for (number,), piece in (
                    marked.with_columns(shard).partition_by(GROUP, as_dict=True, include_key=False).items()
                ):
                    length = spill.write(piece.write_ipc_stream(None).getbuffer())
                    pieces.append((number, path, offset, length))
                    offset += length
        return pieces

    def collect(self, task: tuple[pl.DataFrame, str, list[tuple[str, int, int]]]) -> list[StoredFile]:
        plan, path, places = task
        pieces = []
        for spill, offset, length in places:
            with storage.open_read(spill) as file:
                file.seek(offset)
                pieces.append(pl.read_ipc_stream(file.read(length)))
        return [self.write(pl.concat(pieces).sort(POSITION).drop(POSITION), plan, path)]


def _lie_together(needs: list[set[int]], groups: list[RowGroup]) -> bool:
    """Whether reading row groups as each shard needs them holds little at a time, and decodes little twice."""

    def size(numbers: set[int]) -> int:
        return sum(groups[number].size for number in numbers)

    loaded = sum(size(need - before) for before, need in pairwise([set(), *needs]))
    return max(map(size, needs)) <= 5 * HELD and loaded <= 2 * size(set().union(*needs))


def write_tables(
    plan: pl.DataFrame, blobs: dict[int, str], parts: FileNames, engine: Engine, scratch: str
) -> tuple[int, Iterator[list[StoredFile]], list[str]]:
    """Start the tasks. Returns their number, their results, and the fields stored as JSON text."""
    plan, groups, schemas = locate(plan, blobs, engine)
    # Where zstd gained little on the input, as with log-probabilities, LZ4 does nearly as well in half the time.
    dense = sum(group.size * group.zstd_ratio for group in groups) > 0.6 * sum(group.size for group in groups)
    writer = Writer(CommonSchema.of(schemas), "lz4" if dense else "zstd")
    row_sizes = pl.Series([group.size // group.rows + 40 for group in groups])
    shards = [
        (shard, parts.path(n, "parquet")) for n, shard in enumerate(cut(plan, row_sizes.gather(plan[GROUP]), HELD))
    ]
    needs = [set(shard[GROUP].unique()) for shard, _ in shards]
    if _lie_together(needs, groups):
        step = min(-(-len(shards) // (2 * engine.workers)), _MOST_SHARDS_A_TASK)
        tasks = [
            (shards[at : at + step], {number: groups[number] for need in needs[at : at + step] for number in need})
            for at in range(0, len(shards), step)
        ]
        return len(tasks), engine.map(writer.copy, tasks), writer.schema.json_text_fields
    ends = pl.Series([shard.height for shard, _ in shards], dtype=pl.UInt32).cum_sum()
    deals = [(*share, ends, f"{scratch}/dealt-{number}") for number, share in enumerate(by_input(plan, groups))]
    places: list[list[tuple[str, int, int]]] = [[] for _ in shards]
    for pieces in engine.map(writer.deal, deals):
        for number, path, offset, length in pieces:
            places[number].append((path, offset, length))
    collections = [(shard, path, place) for (shard, path), place in zip(shards, places, strict=True)]
    return len(shards), engine.map(writer.collect, collections), writer.schema.json_text_fields
