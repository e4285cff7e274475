"""Writing `admitted/`: which writer takes a plan's records there, in which tasks.

The modules for tables are imported late. They bring in PyArrow, which a job on JSON does without.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

from pipeline.runs.file_names import FileNames
from pipeline.runs.manifest import PayloadFormat, PayloadLayout, StoredFile
from pipeline.runs.payload.json_reading import cut_by_bytes
from pipeline.runs.payload.json_writing import write_json_lines
from pipeline.runs.payload.plan import OutputFile, Plan
from pipeline.runs.workspace import Workspace
from pipeline.sources.field_types import FieldTypes
from pipeline.vocabulary import prefix_added_names

_JSON_FILE_BYTES = 96 << 20
_MOST_FILES_PER_TASK = 16


class Admitted(NamedTuple):
    """What a manifest says of `admitted/`."""

    payload: PayloadLayout | None
    files: tuple[StoredFile, ...]


class _Started(NamedTuple):
    tasks: int
    results: Iterator[list[StoredFile]]
    json_text_fields: Sequence[str] = ()


def _payload_format(plan: Plan, asked_for: str) -> PayloadFormat:
    """What `output.format` comes to for this input: `auto` is Parquet if all of it is tables."""
    return "parquet" if asked_for == "parquet" or (asked_for == "auto" and plan.is_all_tables) else "jsonl"


def as_json_plan(plan: Plan, workspace: Workspace) -> Plan:
    """A plan for the same records, all of which lie in JSON Lines files."""
    if not plan.tables:
        return plan
    from pipeline.runs.payload.tables_to_json import with_tables_as_json

    return with_tables_as_json(plan, workspace.engine, workspace.scratch)


def _tables_to_parquet(plan: Plan, names: FileNames, workspace: Workspace) -> _Started:
    from pipeline.runs.payload.row_groups import read_footers
    from pipeline.runs.payload.table_reading import TableReading
    from pipeline.runs.payload.table_writing import codec_for, write_chunks

    engine = workspace.engine
    reading = TableReading(plan, read_footers(plan, engine))
    files_per_task = min(ceil(len(reading.chunk_plans) / (2 * engine.workers)), _MOST_FILES_PER_TASK)
    readers = reading.readers(engine, workspace.scratch, files_per_task)
    results = engine.map(partial(write_chunks, names, codec_for(reading.row_groups)), readers)
    return _Started(len(readers), results, prefix_added_names(reading.types.json_text_fields))


def _json_to_parquet(outputs: list[OutputFile], workspace: Workspace) -> _Started:
    from pipeline.runs.payload.json_to_parquet import find_types, write_parquet

    no_types = FieldTypes(outputs[0].plan.mapped_columns)
    types, *others = workspace.engine.map(partial(find_types, no_types), outputs, in_python=True)
    for other in others:
        types.merge(other)
    results = workspace.engine.map(partial(write_parquet, types), outputs, in_python=True)
    return _Started(len(outputs), results, types.json_text_fields)


def _start(plan: Plan, names: FileNames, format: PayloadFormat, workspace: Workspace) -> _Started:
    if format == "parquet" and plan.is_all_tables:
        return _tables_to_parquet(plan, names, workspace)
    parts = cut_by_bytes(as_json_plan(plan, workspace), _JSON_FILE_BYTES)
    outputs = [OutputFile(part, names.path(number, format)) for number, part in enumerate(parts)]
    if format == "parquet":
        return _json_to_parquet(outputs, workspace)
    return _Started(len(outputs), workspace.engine.map(write_json_lines, outputs))


def write_admitted(plan: Plan, names: FileNames, asked_for: str, workspace: Workspace) -> Admitted:
    """Write a plan's records as the files of `admitted/`, in the format that `output.format` asked for."""
    format = _payload_format(plan, asked_for)
    started = _start(plan, names, format, workspace)
    results = workspace.reporting("Writing batches", started.results, started.tasks)
    files = tuple(file for its_files in results for file in its_files)
    return Admitted(PayloadLayout(format=format, json_text_fields=tuple(started.json_text_fields)), files)
