"""Files of records as a DuckDB table expression, with every value read as it was written."""

import json
import re
from pathlib import Path
from typing import Any

import duckdb

from pipeline.analysis.sql_text import file_list, identifier, literal

# DuckDB's limit is 128.
_DEEPEST = 100
_SURROGATE = re.compile("[\ud800-\udfff]")
_GUESSED_FROM_TEXT = ("date", "time", "timestamp", "uuid")
_LOOK_AT_EVERY_RECORD = (
    "sample_size=-1, maximum_sample_files=-1, field_appearance_threshold=0, map_inference_threshold=-1"
)
_REJECTED = (duckdb.InvalidInputException, duckdb.NotImplementedException, duckdb.BinderException)


def _as_written(dtype: Any) -> str:
    """The type, but with text that looks like a date or UUID left as text."""
    if dtype.id == "struct":
        fields = (f"{identifier(key)} {_as_written(inner)}" for key, inner in dtype.children)
        return f"STRUCT({', '.join(fields)})"
    if dtype.id == "list":
        return f"{_as_written(dict(dtype.children)['child'])}[]"
    if dtype.id == "map":
        return f"MAP(VARCHAR, {_as_written(dict(dtype.children)['value'])})"
    return "VARCHAR" if dtype.id.startswith(_GUESSED_FROM_TEXT) else str(dtype)


def _read_options(paths: list[str]) -> str:
    # No line is longer than its file. Room for one costs memory, so it is not granted where none can need it.
    longest_line = max(1 << 24, *(Path(path).stat().st_size for path in paths))
    options = "format='newline_delimited', hive_partitioning=false, records=true"
    return f"{file_list(paths)}, {options}, maximum_object_size={longest_line}"


def _guess_types(connection: duckdb.DuckDBPyConnection, paths: list[str]) -> dict[str, str]:
    guessed = connection.sql(f"from read_json({_read_options(paths)}, {_LOOK_AT_EVERY_RECORD})")
    return {column: _as_written(dtype) for column, dtype in zip(guessed.columns, guessed.types, strict=True)}


def _has_renamed_column(columns: set[str]) -> bool:
    """DuckDB numbers a name that differs from another only in case, and would then look for a field of that name."""
    without_numbers = {re.sub(r"_\d+$", "", column) for column in columns} - columns
    return not {name.lower() for name in without_numbers}.isdisjoint(name.lower() for name in columns)


class _Mender:
    """Mends what DuckDB rejects, at one place within the records.

    Half a surrogate pair becomes U+FFFD, and very deep nesting becomes JSON text. A key that is empty, or that differs
    from an earlier one only in case, gets `_1` after it.
    """

    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._new_keys: dict[str, str] = {}
        self._taken_keys = {""}
        # By key, with None for a list's items.
        self._below: dict[str | None, _Mender] = {}

    def _new_key(self, key: str) -> str:
        if key not in self._new_keys:
            new_key = _SURROGATE.sub("\ufffd", key)
            while new_key.lower() in self._taken_keys:
                new_key += "_1"
            self._taken_keys.add(new_key.lower())
            self._new_keys[key] = new_key
        return self._new_keys[key]

    def _mender_of(self, key: str | None) -> "_Mender":
        if key not in self._below:
            self._below[key] = _Mender(self._depth + 1)
        return self._below[key]

    def mend(self, value: object) -> object:
        if isinstance(value, dict | list) and self._depth > _DEEPEST:
            return json.dumps(value)
        if isinstance(value, dict):
            return {self._new_key(key): self._mender_of(key).mend(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._mender_of(None).mend, value))
        return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _mended_copies(paths: list[str], folder: Path) -> list[str]:
    from pipeline.sources.json.text import parse

    mender = _Mender()
    copies = [str(folder / f"mended-{number}.jsonl") for number in range(len(paths))]
    for path, copy in zip(paths, copies, strict=True):
        with open(path, "rb") as lines, open(copy, "w") as out:
            out.writelines(json.dumps(mender.mend(parse(line))) + "\n" for line in lines)
    return copies


def _has_no_fields(paths: list[str]) -> bool:
    for path in paths:
        with open(path, "rb") as lines:
            if any(line.strip() != b"{}" for line in lines):
                return False
    return True


def payload_table(connection: duckdb.DuckDBPyConnection, paths: list[str], scratch: Path) -> str | None:
    """SQL that reads these Parquet or JSON Lines files, or None if no record in them has a field.

    JSON that DuckDB would reject is mended in `scratch`.
    """
    if paths[0].endswith(".parquet"):
        return f"read_parquet({file_list(paths)}, hive_partitioning=false, can_have_nan=true)"
    if _has_no_fields(paths):
        return None
    try:
        types = _guess_types(connection, paths)
    except _REJECTED:
        types = None
    if types is None or _has_renamed_column(set(types)):
        paths = _mended_copies(paths, scratch)
        types = _guess_types(connection, paths)
    columns = ", ".join(f"{literal(column)}: {literal(dtype)}" for column, dtype in types.items())
    return f"read_json({_read_options(paths)}, columns={{{columns}}})"
