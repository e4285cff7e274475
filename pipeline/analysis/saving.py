"""A query's rows as a file."""

from pathlib import Path

import duckdb

from pipeline.analysis.sql_text import identifier, literal

# Each format's options for DuckDB's COPY.
FORMATS = {
    "csv": "format csv",
    "json": "format json, array true",
    "jsonl": "format json",
    "parquet": "format parquet",
}


def _guarded(value: str, dtype: str, format: str) -> str:
    """In CSV, text that a spreadsheet would run as a formula gets an apostrophe first. JSON has no NaN."""
    if format == "csv" and dtype == "VARCHAR":
        is_formula = f"regexp_matches({value}, '^\\s*[-=+@]') and try_cast({value} as double) is null"
        return f"if({is_formula}, '''' || {value}, {value})"
    if format in ("json", "jsonl") and dtype in ("DOUBLE", "FLOAT"):
        return f"if(isfinite({value}), {value}, null)"
    return value


def save_rows(rows: duckdb.DuckDBPyRelation, format: str, path: Path) -> None:
    """Write the rows in one of `FORMATS`."""
    columns = []
    for position, (name, dtype) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        columns.append(f"{_guarded(f'#{position}', str(dtype), format)} as {identifier(name)}")
    rows.project(", ".join(columns)).query("result", f"copy result to {literal(str(path))} ({FORMATS[format]})")
