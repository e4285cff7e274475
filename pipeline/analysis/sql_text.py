"""Users' text and values inside SQL."""

import glob
import json
from collections.abc import Iterable


def literal(value: object) -> str:
    """A value as a SQL constant. A list or a map becomes its JSON text."""
    if value is None or isinstance(value, bool | int):
        return json.dumps(value)
    if isinstance(value, float):
        return f"'{value!r}'::double"
    text = value if isinstance(value, str) else json.dumps(value)
    quoted = "'" + text.replace("'", "''") + "'"
    # A NUL would end the statement.
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def identifier(name: str) -> str:
    """A column's name, quoted."""
    return '"' + name.replace('"', '""') + '"'


def equals(expression: str, value: object) -> str:
    """A predicate that an expression has this value, which may be null."""
    return f"{expression} is null" if value is None else f"{expression} = {literal(value)}"


def one_of(expression: str, values: Iterable[object]) -> str:
    """A predicate that an expression has one of these values, of which there is at least one."""
    return f"{expression} in ({', '.join(map(literal, values))})"


def union(selects: Iterable[str]) -> str:
    """The rows of all these queries, with their columns matched by name."""
    return " union all by name ".join(f"({select})" for select in selects)


def file_list(paths: Iterable[str]) -> str:
    """A list of files for DuckDB, which would otherwise take r[1].jsonl for a pattern."""
    return f"[{', '.join(literal(glob.escape(path)) for path in paths)}]"
