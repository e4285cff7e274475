"""Writing `admitted/`: which writer takes a plan's records there, in which tasks.

The modules for tables are imported late. They bring in PyArrow, which a job on JSON does without.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain
from math import ceil
from typing import NamedTuple

from pipeline.engines.protocol import Result, Task
from pipeline.runs.file_names import FileNames
from pipeline.runs.manifest import PayloadFormat, PayloadLayout, StoredFile
from pipeline.runs.payload.json_reading import cut_by_bytes
from pipeline.runs.payload.json_writing import write_json_lines
from pipeline.runs.payload.plan import OutputFile, Plan
from pipeline.runs.workspace import Workspace
from pipeline.vocabulary import prefix_added_names

_JSON_FILE_BYTES = 96 << 20
_MOST_FILES_PER_TASK = 16


class Admitted(NamedTuple):
    """What a manifest says of `admitted/`."""

    payload: PayloadLayout | None
    files: tuple[StoredFile, ...]


def _payload_format(plan: Plan, asked_for: str) -> PayloadFormat:
    """What `output.format` comes to for this input: `auto` is Parquet if all of it is tables."""
    return "parquet" if asked_for == "parquet" or (asked_for == "auto" and plan.is_all_tables) else "jsonl"


def as_json_plan(plan: Plan, workspace: Workspace) -> Plan:
    """A plan for the same records, all of which lie in JSON Lines files."""
    if not plan.tables:
        return plan
    from pipeline.runs.payload.tables_to_json import with_tables_as_json

    return with_tables_as_json(plan, workspace.engine, workspace.scratch)


def _write_all(
    write: Callable[[Task], Result], tasks: Sequence[Task], workspace: Workspace, *, in_python: bool = False
) -> list[Result]:
    results = workspace.engine.map(write, tasks, in_python=in_python)
    return list(workspace.reporting("Writing batches", results, len(tasks)))


def _tables_to_parquet(plan: Plan, names: FileNames, workspace: Workspace) -> Admitted:
    from pipeline.runs.payload.row_groups import read_footers
    from pipeline.runs.payload.table_reading import TableReading
    from pipeline.runs.payload.table_writing import codec_for, write_chunks

    engine = workspace.engine
    reading = TableReading(plan, read_footers(plan, engine))
    files_per_task = min(ceil(len(reading.chunk_plans) / (2 * engine.workers)), _MOST_FILES_PER_TASK)
    readers = reading.readers(engine, workspace.scratch, files_per_task)
    files = _write_all(partial(write_chunks, names, codec_for(reading.row_groups)), readers, workspace)
    json_text_fields = tuple(prefix_added_names(reading.types.json_text_fields))
    return Admitted(PayloadLayout(format="parquet", json_text_fields=json_text_fields), tuple(chain(*files)))


def _json_to_parquet(outputs: list[OutputFile], workspace: Workspace) -> Admitted:
    from pipeline.runs.payload.json_to_parquet import first_types, write_parquet

    expected = first_types(outputs[0].plan)
    types = deepcopy(expected)
    for found in _write_all(partial(write_parquet, expected), outputs, workspace, in_python=True):
        types.merge(found)
    if types.types != expected.types:
        _write_all(partial(write_parquet, types), outputs, workspace, in_python=True)
    files = tuple(output.plan.stored_at(output.path) for output in outputs)
    return Admitted(PayloadLayout(format="parquet", json_text_fields=tuple(types.json_text_fields)), files)


def write_admitted(plan: Plan, names: FileNames, asked_for: str, workspace: Workspace) -> Admitted:
    """Write a plan's records as the files of `admitted/`, in the format that `output.format` asked for."""
    format = _payload_format(plan, asked_for)
    if format == "parquet" and plan.is_all_tables:
        return _tables_to_parquet(plan, names, workspace)
    parts = cut_by_bytes(as_json_plan(plan, workspace), _JSON_FILE_BYTES)
    outputs = [OutputFile(part, names.path(number, format)) for number, part in enumerate(parts)]
    if format == "parquet":
        return _json_to_parquet(outputs, workspace)
    files = _write_all(write_json_lines, outputs, workspace)
    return Admitted(PayloadLayout(format="jsonl", json_text_fields=()), tuple(chain(*files)))
