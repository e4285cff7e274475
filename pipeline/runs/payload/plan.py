"""Which record goes where in `admitted/`, and which writer takes it there."""

from collections.abc import Iterator

import polars as pl

from pipeline.engines.local import Engine, reported
from pipeline.runs.file_names import FileNames
from pipeline.runs.job_input import JobInput
from pipeline.runs.manifest import Payload, StoredFile
from pipeline.runs.payload.fetching import Shard, cut_shards
from pipeline.runs.payload.json_lines import write_json_lines
from pipeline.runs.payload.shards import BLOB
from pipeline.sources.tasks import LENGTH, OFFSET, REWRITE, ROW
from pipeline.vocabulary import ADDED_COLUMNS

_JSON_FILE_BYTES = 96 << 20
_TABLES = ("parquet", "csv")


def placing_columns(records: pl.DataFrame) -> pl.DataFrame:
    """What `write_admitted` needs of decided records."""
    return records.select(
        name for name in ("source", "row", *ADDED_COLUMNS, OFFSET, LENGTH, REWRITE) if name in records
    )


def _plan(records: pl.DataFrame, rollouts: JobInput) -> tuple[pl.DataFrame, dict[int, str], set[int]]:
    """The admitted records in batch order, the blobs that hold them, and which of those are tables."""
    reports = rollouts.summaries
    numbers = {blob: number for number, blob in enumerate(dict.fromkeys(report.blob for report in reports))}
    tables = {numbers[report.blob] for report in reports if report.format in _TABLES}
    file = pl.col("source").to_physical()
    places = [pl.lit(pl.Series([numbers[r.blob] for r in reports], dtype=pl.UInt32)).gather(file).alias(BLOB)]
    if tables:
        first_rows = pl.Series([report.first_row for report in reports], dtype=pl.UInt32)
        places.append((pl.lit(first_rows).gather(file) + pl.col("row") - 1).alias(ROW))
    order = (
        records.select(pl.col("group_index").cast(pl.UInt32)).with_row_index().drop_nulls()
        .sort("group_index", maintain_order=True)["index"]
    )  # fmt: skip
    plan = records[order].with_columns(*places, pl.col("group_index", "batch_id").cast(pl.Int64)).drop("source", "row")
    used = set(plan[BLOB].unique())
    return plan, {number: str(blob) for blob, number in numbers.items() if number in used}, tables & used


def _shards(plan: pl.DataFrame, blobs: dict[int, str], parts: FileNames, extension: str) -> list[Shard]:
    return [
        Shard(shard, {blob: blobs[blob] for blob in shard[BLOB].unique()}, parts.path(number, extension))
        for number, shard in enumerate(cut_shards(plan, _JSON_FILE_BYTES))
    ]


def _json_as_parquet(shards: list[Shard], engine: Engine) -> tuple[int, Iterator[list[StoredFile]], list[str]]:
    from pipeline.runs.payload.json_to_parquet import survey, write_parquet

    shapes, *others = engine.map(survey, shards, in_python=True)
    for other in others:
        shapes.widen(other.fields)
    results = engine.map(write_parquet, [(shard, shapes) for shard in shards], in_python=True)
    return len(shards), results, shapes.json_text_fields


def write_admitted(
    records: pl.DataFrame, rollouts: JobInput, parts: FileNames, format: str
) -> tuple[list[StoredFile], Payload]:
    """Returns the files, and the manifest's description of the payload."""
    engine = rollouts.engine
    plan, blobs, tables = _plan(records, rollouts)
    if format == "auto":
        format = "parquet" if all(r.format in _TABLES for r in rollouts.summaries if r.records) else "jsonl"
    # The writers for tables bring in PyArrow, which a JSON job does without.
    if format == "parquet" and tables == blobs.keys():
        from pipeline.runs.payload.tables import write_tables

        total, results, json_text = write_tables(plan, blobs, parts, engine, rollouts.scratch)
    else:
        if tables:
            from pipeline.runs.payload.tables_to_json import respool

            plan = respool(plan, blobs, {blob: blobs[blob] for blob in sorted(tables)}, engine, rollouts.scratch)
        shards = _shards(plan, blobs, parts, format)
        if format == "parquet":
            total, results, json_text = _json_as_parquet(shards, engine)
        else:
            total, results, json_text = len(shards), engine.map(write_json_lines, shards), []
    files = [file for files in reported(results, total, rollouts.progress, "Writing batches") for file in files]
    return files, Payload(format="parquet" if format == "parquet" else "jsonl", json_text_fields=tuple(json_text))
