"""Fields that a file's path gives to the records that lack them: `env=web/`, `step_12/` or `global_step_12.jsonl`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

from pipeline.errors import Refused
from pipeline.sources.files import InputFile
from pipeline.vocabulary import ADDED_COLUMNS, COUNT_FIELDS, TEXT_FIELDS, Record

if TYPE_CHECKING:
    import polars as pl

FolderValue = str | int | float | bool

_PARTITION = re.compile(r"([^\W\d][\w.-]*)=(.+)", re.DOTALL)
_STEP = re.compile(r"(?:global_)?step[_-]([0-9]{1,15})", re.IGNORECASE)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")
# What Spark, PyArrow and Polars name the folder of a null.
_NULL = "__HIVE_DEFAULT_PARTITION__"


def _typed(name: str, text: str) -> FolderValue:
    """A number or boolean only if writing that value would give the same text: 007 and 3.10 stay text."""
    if name in TEXT_FIELDS:
        return text
    if _INTEGER.fullmatch(text) or (name in COUNT_FIELDS and re.fullmatch("[0-9]{1,18}", text)):
        return int(text)
    if _DECIMAL.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    return {"true": True, "false": False}.get(text, text)


def _step_in(name: str) -> dict[str, FolderValue]:
    found = _STEP.fullmatch(name)
    return {"step": int(found[1])} if found else {}


def _partition_in(folder: str) -> dict[str, FolderValue]:
    found = _PARTITION.fullmatch(folder)
    if not found or found[2] == _NULL:
        return {}
    name = f"input_{found[1]}" if found[1] in ADDED_COLUMNS else found[1]
    return {name: _typed(name, unquote(found[2], errors="backslashreplace"))}


def fields_in(folders: Sequence[str], file_name: str) -> dict[str, FolderValue]:
    """The fields that some nested folders' names and a file's name give. Where two give one field, the inner counts."""
    fields: dict[str, FolderValue] = {}
    for folder in folders:
        fields |= _step_in(folder) or _partition_in(folder)
    return fields | _step_in(file_name.partition(".")[0])


def pattern_values(pattern: str, file: InputFile) -> dict[str, str | None]:
    """What `input.path_fields` finds in a file's path. Refuses a file that it doesn't match."""
    found = re.search(pattern, file.source) or re.search(pattern, file.path)
    if not found:
        raise Refused(
            f"input.path_fields={pattern} doesn't match {file.source}. "
            "Mend the pattern, or leave that file out of input.path."
        )
    return found.groupdict()


def with_pattern_values(file: InputFile, pattern: str | None) -> InputFile:
    """The file, with the value from `input.path_fields` for each folder field that the pattern names too."""
    if pattern is None or not file.folder_fields:
        return file
    fields = dict(file.folder_fields)
    for name, text in pattern_values(pattern, file).items():
        if text is None:
            fields.pop(name, None)
        elif name in fields:
            fields[name] = _typed(name, text)
    return replace(file, folder_fields=tuple(fields.items()))


def add_to_record(record: Record, fields: Mapping[str, FolderValue]) -> Record:
    """A record with each of these fields that it lacks, or has as null."""
    return record | {name: value for name, value in fields.items() if record.get(name) is None}


def add_to_table(
    table: "pl.DataFrame", field_sets: Sequence[Mapping[str, object]], set_of_row: "pl.Series | None" = None
) -> "pl.DataFrame":
    """A table with the fields that it lacks, and with them in place of its nulls.

    `set_of_row` says which of `field_sets` each row gets; by default, the first. A column whose type can't hold the
    values becomes text.
    """
    # A worker for JSON imports this module, and does without Polars.
    from pipeline.sources.field_types import deciding_column, with_common_types

    columns = {}
    for name in dict.fromkeys(name for fields in field_sets for name in fields):
        given = deciding_column([fields.get(name) for fields in field_sets]).to_frame(name)
        own = table[name].to_frame() if name in table else given.clear(table.height)
        own, given = with_common_types([own, given])
        values = given[name].new_from_index(0, table.height) if set_of_row is None else given[name].gather(set_of_row)
        columns[name] = own[name].zip_with(own[name].is_not_null(), values)
    return table.with_columns(**columns) if columns else table
