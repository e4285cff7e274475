"""Writing JSON records as Parquet, in two passes: one to find each field's type, and one to write."""

from copy import deepcopy

import pyarrow.parquet as pq

from pipeline import storage
from pipeline.runs.manifest import StoredFile
from pipeline.runs.payload.json_reading import Chunk, read_chunks
from pipeline.runs.payload.plan import OutputFile
from pipeline.sources.field_types import FieldTypes
from pipeline.sources.json.text import parse
from pipeline.vocabulary import ADDED_COLUMNS, Record


def _parsed(chunk: Chunk) -> list[Record]:
    """A chunk's records without the added columns, whose types are known."""
    records = list(map(parse, chunk.lines()))
    for record in records:
        for name in ADDED_COLUMNS:
            del record[name]
    return records


def find_types(no_types: FieldTypes, output: OutputFile) -> FieldTypes:
    """The types of the fields in one file's records."""
    types = deepcopy(no_types)
    for chunk in read_chunks(output.plan):
        types.observe(_parsed(chunk))
    return types


def write_parquet(types: FieldTypes, output: OutputFile) -> list[StoredFile]:
    """Write one file, with the types that hold the records of all."""
    schema = types.frame([]).hstack(output.plan.rows.select(ADDED_COLUMNS).clear()).to_arrow().schema
    with (
        storage.open_write(output.path) as file,
        pq.ParquetWriter(file, schema, compression="zstd", compression_level=1, write_statistics=False) as writer,
    ):
        for chunk in read_chunks(output.plan):
            table = types.frame(_parsed(chunk)).hstack(chunk.plan.rows.select(ADDED_COLUMNS))
            writer.write_table(table.to_arrow())
    return [output.plan.stored_at(output.path)]
