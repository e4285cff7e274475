"""JSON records as Parquet, in two passes: one to find each field's type, and one to write."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.runs.manifest import StoredFile
from pipeline.runs.payload.fetching import Fetched, Shard, chunks
from pipeline.runs.payload.shards import written
from pipeline.sources.json.text import parse
from pipeline.sources.shapes import Shapes, by_field
from pipeline.vocabulary import ADDED_COLUMNS


def _parsed(chunk: Fetched) -> list[dict[str, Any]]:
    return [parse(bytes(text) + b"}") for text in chunk.records()]


def survey(shard: Shard) -> Shapes:
    shapes = Shapes(exact=True)
    for chunk in chunks(shard):
        shapes.observe(_parsed(chunk))
    return shapes


def write_parquet(task: tuple[Shard, Shapes]) -> list[StoredFile]:
    shard, shapes = task
    schema = pa.schema([*shapes.schema(), *shard.plan.select(ADDED_COLUMNS).clear().to_arrow().schema])
    with (
        storage.open_write(shard.path) as file,
        pq.ParquetWriter(file, schema, compression="zstd", compression_level=1, write_statistics=False) as writer,
    ):
        for chunk in chunks(shard):
            added = chunk.plan.select(ADDED_COLUMNS).to_arrow().columns
            writer.write_table(pa.table([*shapes.table(by_field(_parsed(chunk))).columns, *added], schema=schema))
    return [written(shard.path, shard.plan)]
