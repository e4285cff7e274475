"""The token checks and measures of records that are dicts."""

from collections.abc import Sequence, Sized
from itertools import repeat
from typing import Any

import msgspec

from pipeline.conversations.messages import from_json_text
from pipeline.sources.json.number_lists import unparsed
from pipeline.sources.json.text import parse
from pipeline.sources.measures.built_in import BUILT_IN, READ_MESSAGES, Payload
from pipeline.sources.measures.token_checks import TOKEN_HOLDERS, check_tokens
from pipeline.sources.measures.user_functions import call_on_each
from pipeline.sources.raw_dicts import values_at
from pipeline.sources.request import Request
from pipeline.vocabulary import HAS_MESSAGES, HAS_TOKENS, Record

# Working columns, named by one of these and the measure as `measures` names it. The jobs of a sweep share one reading,
# so two functions may have one name, and a function that fails must cost only the jobs that use it.
MEASURE = "@measure:"
MEASURE_FAULT = "@measure_fault:"
# The JSON text of a null or an empty list is no longer than this.
_LONGEST_EMPTY = 16


def needs_whole_records(request: Request) -> bool:
    """Whether a user's function is among the measures. It may read any field."""
    return any(name not in BUILT_IN for name in request.measures)


def messages_path(request: Request) -> str | None:
    """Where the conversation lies, if a built-in measure reads it."""
    return None if READ_MESSAGES.isdisjoint(request.measures) else request.messages_path


def has_messages_path(request: Request) -> str | None:
    """Where the conversation lies, if `HAS_MESSAGES` is wanted."""
    return request.messages_path if request.marks_messages else None


def is_conversation(value: Any) -> bool:
    """Whether a record's `messages` hold anything. They may be a list, an array, JSON text or the decoder's `Raw`."""
    if isinstance(value, msgspec.Raw):
        value = value if len(value) > _LONGEST_EMPTY else parse(bytes(value))
    if isinstance(value, str) and len(value) <= _LONGEST_EMPTY:
        value = from_json_text(value)
    return isinstance(value, Sized) and len(value) > 0


def token_fields_by_record(columns: dict[str, list[Any]]) -> list[Record]:
    """Each record's token fields, from a column of each."""
    values = (map(unparsed, column) for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def built_in_columns(
    request: Request, messages: Sequence[Any] | None, tokens: Sequence[Record] | None, height: int
) -> dict[str, list[Any]]:
    """The requested built-in measures, from each record's conversation and token fields, where there are any."""
    names = [name for name in request.measures if name in BUILT_IN]
    if not names:
        return {}
    payloads = list(map(Payload, messages or repeat(None, height), tokens or repeat({})))
    return {MEASURE + name: list(map(BUILT_IN[name], payloads)) for name in names}


def user_columns(request: Request, records: Sequence[Record], *, disposable: bool) -> dict[str, list[Any]]:
    """The users' own measures of whole records. Records are `disposable` if the caller won't read them again."""
    columns: dict[str, list[Any]] = {}
    names = [name for name in request.measures if name not in BUILT_IN]
    for name in names:
        measured = call_on_each(name, request.working_folder, records, disposable=disposable and name == names[-1])
        columns[MEASURE + name] = measured.values
        if any(measured.faults):
            columns[MEASURE_FAULT + name] = measured.faults
    return columns


def _token_fields_of(records: Sequence[Record], keys: set[str], request: Request) -> list[Record] | None:
    paths = request.token_paths
    if all(values_at(records, keys, paths[name]) is None for name in TOKEN_HOLDERS if name in paths):
        return None
    columns = {name: values_at(records, keys, path) for name, path in paths.items()}
    return token_fields_by_record({name: values for name, values in columns.items() if values is not None})


def measure_records(
    records: Sequence[Record], request: Request, keys: set[str], *, disposable: bool = False
) -> dict[str, list[Any]]:
    """The token checks, if any record has tokens, and the requested measures. `keys` are all the records' keys."""
    tokens = _token_fields_of(records, keys, request)
    checks = check_tokens(tokens) if tokens else {}
    columns = checks if any(checks.get(HAS_TOKENS, ())) else {}
    path = has_messages_path(request)
    conversations = None if path is None else values_at(records, keys, path)
    if conversations is not None:
        columns[HAS_MESSAGES] = list(map(is_conversation, conversations))
    if request.measures:
        path = messages_path(request)
        messages = None if path is None else values_at(records, keys, path)
        columns |= built_in_columns(request, messages, tokens, len(records))
        columns |= user_columns(request, records, disposable=disposable)
    return columns
