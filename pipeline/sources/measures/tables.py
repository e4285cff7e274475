"""The token checks and measures of a table, and choosing one policy's measures among those that were worked out."""

from collections.abc import Iterable, Sequence

import polars as pl

from pipeline.config.functions import function_name
from pipeline.sources.field_types import deciding_column
from pipeline.sources.measures import records
from pipeline.sources.measures.built_in import BUILT_IN
from pipeline.sources.measures.records import MEASURE, MEASURE_FAULT
from pipeline.sources.measures.token_checks import TOKEN_HOLDERS
from pipeline.sources.measures.token_columns import check_token_columns, token_fields_of
from pipeline.sources.raw import column_at
from pipeline.sources.request import Request, fields_on
from pipeline.vocabulary import HAS_MESSAGES, HAS_TOKENS

# As Python objects, the payload of this many rows takes little memory.
_ROWS_AT_ONCE = 512


def measured_fields(request: Request, fields: Iterable[str]) -> list[str]:
    """Those of a table's columns that the token checks and measures read."""
    fields = list(fields)
    if records.needs_whole_records(request):
        return fields
    holders = (path for name, path in request.token_paths.items() if name in TOKEN_HOLDERS)
    paths = list(request.token_paths.values()) if fields_on(holders, fields) else []
    paths += filter(None, (records.messages_path(request), records.has_messages_path(request)))
    return fields_on(paths, fields)


def _token_table(table: pl.DataFrame, request: Request) -> pl.DataFrame | None:
    """The token fields under their standard names, or None if the table can't have tokens."""
    found = {name: column_at(table, path) for name, path in request.token_paths.items()}
    columns = {name: column for name, column in found.items() if column is not None}
    if columns.keys().isdisjoint(TOKEN_HOLDERS):
        return None
    return pl.DataFrame(
        {name: column.arr.to_list() if column.dtype == pl.Array else column for name, column in columns.items()}
    )


def _measures(table: pl.DataFrame, tokens: pl.DataFrame | None, request: Request) -> dict[str, pl.Series]:
    path = records.messages_path(request)
    messages = None if path is None else column_at(table, path)
    if not {"sequence_tokens", "repetition"}.intersection(request.measures):
        tokens = None
    columns: dict[str, list[object]] = {}
    for start in range(0, table.height, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        height = min(_ROWS_AT_ONCE, table.height - start)
        some_messages = None if messages is None else messages[rows].to_list()
        some_tokens = None if tokens is None else token_fields_of(tokens[rows])
        found = records.built_in_columns(request, some_messages, some_tokens, height)
        if records.needs_whole_records(request):
            found |= records.user_columns(request, table[rows].to_dicts(), disposable=True)
        for name, values in found.items():
            columns.setdefault(name, [None] * table.height)[rows] = values
    return {name: deciding_column(values) for name, values in columns.items()}


def _has_messages(conversations: pl.Series) -> pl.Series:
    if conversations.dtype == pl.List:
        return (conversations.list.len() > 0).fill_null(False)
    return pl.Series(map(records.is_conversation, conversations.to_list()), dtype=pl.Boolean)


def measure_table(table: pl.DataFrame, request: Request) -> dict[str, pl.Series]:
    """The token checks, if any row has tokens, and the requested measures."""
    tokens = _token_table(table, request)
    checks = {} if tokens is None else check_token_columns(tokens)
    columns = checks if checks and checks[HAS_TOKENS].any() else {}
    path = records.has_messages_path(request)
    conversations = None if path is None else column_at(table, path)
    if conversations is not None:
        columns[HAS_MESSAGES] = _has_messages(conversations)
    if request.measures:
        columns |= _measures(table, tokens, request)
    return columns


def with_measures(raw: pl.DataFrame, measures: Sequence[str]) -> pl.DataFrame:
    """A raw table with these measures under their own names, and no others. Where one failed, `detail` says so."""
    working = [name for name in raw.columns if name.startswith((MEASURE, MEASURE_FAULT))]
    if not working and not measures:
        return raw
    faults = [MEASURE_FAULT + name for name in measures if MEASURE_FAULT + name in raw]
    added = {}
    for name in measures:
        column = raw.get_column(MEASURE + name, default=None)
        values = pl.lit(None) if column is None else pl.lit(column)
        if name in BUILT_IN:
            values = values.cast(pl.Float64 if name == "repetition" else pl.Int64)
        added[function_name(name)] = values
    if faults:
        # A record that can't be read has its own reason, which comes first.
        added["detail"] = pl.coalesce(pl.lit(raw[name]) for name in ("detail", *faults) if name in raw)
    return raw.with_columns(**added).drop(working)
