"""A run's `admitted/` files as a DuckDB table expression."""

import json
import re
from pathlib import Path
from typing import Any

import duckdb

from pipeline.analysis.sql_text import file_list, literal, name
from pipeline.sources.json.text import parse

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


def _json_lines(connection: duckdb.DuckDBPyConnection, paths: list[str], *, strict: bool) -> str:
    options = f"{file_list(paths)}, format='newline_delimited', hive_partitioning=false, records=true"
    # No line is longer than its file. Room for one costs memory, so it is not granted where none can need it.
    options += f", maximum_object_size={max(1 << 24, *(Path(path).stat().st_size for path in paths))}"
    whole = "sample_size=-1, maximum_sample_files=-1, field_appearance_threshold=0, map_inference_threshold=-1"
    guessed = connection.sql(f"from read_json({options}, {whole})")
    # DuckDB numbers a name that differs from another only in case, and would then look for a field of that name.
    stems = {re.sub(r"_\d+$", "", column) for column in guessed.columns} - set(guessed.columns)
    if strict and not {*map(str.lower, stems)}.isdisjoint(map(str.lower, guessed.columns)):
        raise duckdb.InvalidInputException
    columns = (f"{literal(c)}: {literal(_as_written(t))}" for c, t in zip(guessed.columns, guessed.types, strict=True))
    return f"read_json({options}, columns={{{', '.join(columns)}}})"


class _Readable:
    """Mends what DuckDB rejects, at one place in the records.

    Half a surrogate pair becomes U+FFFD, and very deep nesting JSON text. A key that is empty, or that differs from
    an earlier one only in case, gets `_1` after it.
    """

    def __init__(self, depth: int = 0) -> None:
        self._depth, self._taken = depth, {""}
        # None stands for a list's items.
        self._below: dict[str | None, tuple[str, _Readable]] = {}

    def _at(self, key: str | None) -> "tuple[str, _Readable]":
        if key not in self._below:
            spelling = self.mend(key or "")
            while key is not None and spelling.lower() in self._taken:
                spelling += "_1"
            self._taken.add(spelling.lower())
            self._below[key] = spelling, _Readable(self._depth + 1)
        return self._below[key]

    def mend(self, value: Any) -> Any:
        if isinstance(value, dict | list) and self._depth > _DEEPEST:
            return json.dumps(value)
        if isinstance(value, dict):
            return {self._at(key)[0]: self._at(key)[1].mend(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._at(None)[1].mend, value))
        return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value

    def copy(self, path: str, folder: Path) -> str:
        with open(path, "rb") as lines, (copy := folder / f"readable-{Path(path).name}").open("w") as out:
            out.writelines(json.dumps(self.mend(parse(line))) + "\n" for line in lines)
        return str(copy)


def payload_table(connection: duckdb.DuckDBPyConnection, paths: list[str], scratch: Path) -> str:
    if paths[0].endswith(".parquet"):
        return f"read_parquet({file_list(paths)}, hive_partitioning=false, can_have_nan=true)"
    try:
        return _json_lines(connection, paths, strict=True)
    except (duckdb.InvalidInputException, duckdb.NotImplementedException, duckdb.BinderException):
        readable = _Readable()
        return _json_lines(connection, [readable.copy(path, scratch) for path in paths], strict=False)
