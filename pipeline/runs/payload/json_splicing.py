"""Adding fields to a JSON record without parsing it: they go in before its closing brace."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from pipeline.runs.payload.plan import FOLDER, Plan
from pipeline.sources.json.text import encode, read_record
from pipeline.sources.tasks import REWRITE
from pipeline.vocabulary import ADDED_COLUMNS, prefix_added_names

Text = bytes | memoryview

_split_into_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def positions_to_check(plan: Plan) -> list[int]:
    """The records that may be empty, be unreadable, or have a field that is about to be added."""
    return plan.rows[REWRITE].arg_true().to_list() if REWRITE in plan.rows else []


def _as_members(fields: Mapping[str, object]) -> bytes:
    """Fields as text that can follow an object's last member."""
    return b"," + encode(fields)[1:-1] if fields else b""


def folder_members(plan: Plan) -> pl.Series:
    """For each record, its folder fields as text that can follow its last member."""
    return pl.Series(map(_as_members, plan.folder_fields), dtype=pl.Binary).gather(plan.rows[FOLDER])


def _rewritten(unclosed: Text, folder_fields: Mapping[str, object], *, adds_columns: bool) -> bytes:
    """A record with the folder fields that it lacks, and with `input_` before any field that an added one would hide.

    Neither `unclosed` nor the result has its closing brace. Values keep their text wherever they can.
    """
    text = bytes(unclosed) + b"}"
    fields: Any
    dump: Callable[[Any], bytes]
    try:
        fields = _split_into_fields(text.decode())
        dump = msgspec.json.encode
    except (ValueError, msgspec.DecodeError, RecursionError):
        fields = read_record(text)  # It also takes NaN, and half a surrogate pair.
        dump = encode
    if not isinstance(fields, dict):
        return b"{"
    lacked = {name: value for name, value in folder_fields.items() if dump(fields.get(name)) == b"null"}
    names = prefix_added_names(list(fields)) if adds_columns else list(fields)
    if fields and names == list(fields) and lacked.keys().isdisjoint(fields):
        return bytes(unclosed) + _as_members(lacked)
    return dump(dict(zip(names, fields.values(), strict=True)) | lacked)[:-1]


def line_pieces(plan: Plan, records: Sequence[Text]) -> list[Text]:
    """Two pieces for each line: a record without its closing brace, and all that follows it."""
    if plan.adds_columns:
        added = plan.rows.select(ADDED_COLUMNS).write_ndjson().encode()
        endings = added.replace(b"{", b",").splitlines(keepends=True)
    else:
        endings = [b"}\n"] * len(records)

    # Records and endings alternate, and assigning to slices saves a loop over them.
    pieces = [*records, *endings]
    pieces[::2] = records
    pieces[1::2] = list(map(bytes.__add__, folder_members(plan), endings)) if FOLDER in plan.rows else endings
    for position in positions_to_check(plan):
        folder_fields = plan.folder_fields[plan.rows[FOLDER][position]] if FOLDER in plan.rows else {}
        record = _rewritten(records[position], folder_fields, adds_columns=plan.adds_columns)
        ending = endings[position]
        pieces[2 * position] = record
        pieces[2 * position + 1] = ending.removeprefix(b",") if record == b"{" else ending
    return pieces
