"""Writing JSON records as Parquet, in two passes: one to find each field's type, and one to write."""

from copy import deepcopy

import pyarrow.parquet as pq

from pipeline import storage
from pipeline.runs.manifest import StoredFile
from pipeline.runs.payload.json_reading import read_chunks
from pipeline.runs.payload.plan import OutputFile
from pipeline.sources.field_types import FieldTypes
from pipeline.sources.json.frames import frame_of, observe_lines
from pipeline.vocabulary import ADDED_COLUMNS

# Dictionaries are slow to build for token lists, and zstd does their work for the rest.
_OPTIONS = {"compression": "zstd", "compression_level": 1, "write_statistics": False, "use_dictionary": False}


def find_types(no_types: FieldTypes, output: OutputFile) -> FieldTypes:
    """The types of the fields in one file's records."""
    types = deepcopy(no_types)
    for chunk in read_chunks(output.plan):
        observe_lines(types, chunk.lines())
    return types


def write_parquet(types: FieldTypes, output: OutputFile) -> list[StoredFile]:
    """Write one file, with the types that hold the records of all. The added columns have the plan's types."""
    no_rows = types.frame([]).drop(ADDED_COLUMNS).hstack(output.plan.rows.select(ADDED_COLUMNS).clear())
    with (
        storage.open_write(output.path) as file,
        pq.ParquetWriter(file, no_rows.to_arrow().schema, **_OPTIONS) as writer,
    ):
        for chunk in read_chunks(output.plan):
            own = frame_of(chunk.lines(), types).drop(ADDED_COLUMNS)
            writer.write_table(own.hstack(chunk.plan.rows.select(ADDED_COLUMNS)).rechunk().to_arrow())
    return [output.plan.stored_at(output.path)]
