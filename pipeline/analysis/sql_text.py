"""Users' text inside SQL."""

import glob
from collections.abc import Iterable


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def file_list(paths: Iterable[str]) -> str:
    """DuckDB would take r[1].jsonl for a pattern."""
    return f"[{', '.join(literal(glob.escape(path)) for path in paths)}]"
