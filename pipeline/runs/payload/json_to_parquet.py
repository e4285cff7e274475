"""Writing JSON records as Parquet.

Every file needs the types that hold the records of all. Those of the first records usually do, so the files are written
with them, and written again only if a later record turns out to need others.
"""

from copy import deepcopy

import pyarrow.parquet as pq

from pipeline import storage
from pipeline.runs.payload.json_reading import cut_by_bytes, read_chunks
from pipeline.runs.payload.plan import OutputFile, Plan
from pipeline.sources.field_types import FieldTypes
from pipeline.sources.json.frames import ParsedLines, observe_lines
from pipeline.vocabulary import ADDED_COLUMNS

# Dictionaries are slow to build for token lists, and zstd does their work for the rest.
_OPTIONS = {"compression": "zstd", "compression_level": 1, "write_statistics": False, "use_dictionary": False}
_FIRST_BYTES = 8 << 20


def first_types(plan: Plan) -> FieldTypes:
    """The types of the fields in a plan's first records."""
    types = FieldTypes(plan.mapped_columns)
    for chunk in read_chunks(cut_by_bytes(plan, _FIRST_BYTES)[0]):
        observe_lines(types, chunk.lines())
    return types


def write_parquet(given: FieldTypes, output: OutputFile) -> FieldTypes:
    """Write one file, and return the given types widened to fit its records. If they widened, it is left incomplete.

    The added columns have the plan's types.
    """
    types = deepcopy(given)
    chunks = read_chunks(output.plan)
    no_rows = types.frame([]).drop(ADDED_COLUMNS).hstack(output.plan.rows.select(ADDED_COLUMNS).clear())
    with (
        storage.open_write(output.path) as file,
        pq.ParquetWriter(file, no_rows.to_arrow().schema, **_OPTIONS) as writer,
    ):
        for chunk in chunks:
            lines = ParsedLines(chunk.lines(), types)
            lines.observe()
            if types.types != given.types:
                break
            own = lines.frame().drop(ADDED_COLUMNS)
            writer.write_table(own.hstack(chunk.plan.rows.select(ADDED_COLUMNS)).rechunk().to_arrow())
    for unwritten in chunks:
        observe_lines(types, unwritten.lines())
    return types
