"""A run's `admitted/` files as a DuckDB table expression."""

import json
import re
from pathlib import Path
from typing import Any

import duckdb

from pipeline.analysis.sql_text import file_list, literal, name
from pipeline.sources.json_text import parse

# DuckDB's limit is 128.
_DEEPEST = 100
_SURROGATE = re.compile("[\ud800-\udfff]")
_GUESSED_FROM_TEXT = ("date", "time", "timestamp", "uuid")


def _as_written(dtype: Any) -> str:
    """The type, but with text that looks like a date or UUID left as text."""
    if dtype.id == "struct":
        return f"STRUCT({', '.join(f'{name(key)} {_as_written(inner)}' for key, inner in dtype.children)})"
    if dtype.id == "list":
        return f"{_as_written(dtype.children[0][1])}[]"
    if dtype.id == "map":
        return f"MAP(VARCHAR, {_as_written(dtype.children[1][1])})"
    return "VARCHAR" if dtype.id.startswith(_GUESSED_FROM_TEXT) else str(dtype)


def _json_lines(connection: duckdb.DuckDBPyConnection, paths: list[str]) -> str:
    options = f"{file_list(paths)}, format='newline_delimited', hive_partitioning=false, records=true"
    # No line is longer than its file. Room for one costs memory, so it is not granted where none can need it.
    options += f", maximum_object_size={max(1 << 24, *(Path(path).stat().st_size for path in paths))}"
    whole = "sample_size=-1, maximum_sample_files=-1, field_appearance_threshold=0, map_inference_threshold=-1"
    guessed = connection.sql(f"from read_json({options}, {whole})")
    columns = (f"{literal(c)}: {literal(_as_written(t))}" for c, t in zip(guessed.columns, guessed.types, strict=True))
    return f"read_json({options}, columns={{{', '.join(columns)}}})"


def _readable(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict | list) and depth > _DEEPEST:
        return json.dumps(value)
    if isinstance(value, dict):
        return {_readable(key): _readable(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list):
        return [_readable(inner, depth + 1) for inner in value]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _readable_copy(path: str, folder: Path) -> str:
    """DuckDB rejects half a surrogate pair and very deep nesting. The first becomes U+FFFD, the second JSON text."""
    with open(path, "rb") as lines, (copy := folder / f"readable-{Path(path).name}").open("w") as out:
        out.writelines(json.dumps(_readable(parse(line))) + "\n" for line in lines)
    return str(copy)


def payload_table(connection: duckdb.DuckDBPyConnection, paths: list[str], scratch: Path) -> str:
    if paths[0].endswith(".parquet"):
        return f"read_parquet({file_list(paths)}, hive_partitioning=false, can_have_nan=true)"
    try:
        return _json_lines(connection, paths)
    except duckdb.InvalidInputException:
        return _json_lines(connection, [_readable_copy(path, scratch) for path in paths])
