"""Records as the lines of JSON that a run stores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import polars as pl

from pipeline.forks import refuse_forked_child
from pipeline.sources.field_types import FieldTypes
from pipeline.sources.json.text import parse
from pipeline.sources.request import dig
from pipeline.trainers.records import Columns
from pipeline.trainers.records.json_numbers import JsonNumbers
from pipeline.trainers.records.tables import with_added_columns_last
from pipeline.vocabulary import TOKEN_FIELDS, Record

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_objects = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode
# Polars spreads slices of this many lists over its threads.
_LISTS_A_SLICE = 64


def _split(line: bytes) -> Record:
    """A record whose values are still JSON text, as `msgspec.Raw`, unless it needs Python's own parser."""
    try:
        return _decode_object(line)
    except ValueError:  # NaN, or half a surrogate pair.
        record: Record = parse(line)
        return record


def _decoded(value: Any) -> Any:
    return parse(memoryview(value)) if type(value) is msgspec.Raw else value


def _decoded_but_for_numbers(value: Any) -> Any:
    """The value, or `JsonNumbers` for a list of numbers."""
    if type(value) is not msgspec.Raw:
        return value
    text = bytes(value)
    return JsonNumbers.of(text) or parse(text)


def _sequences(value: Any) -> Any:
    """The field `sequences`, with `JsonNumbers` for the lists in each of its objects."""
    if type(value) is not msgspec.Raw:
        return value
    try:
        objects = _decode_objects(value)
    except ValueError:
        return _decoded(value)
    return [{name: _decoded_but_for_numbers(inner) for name, inner in each.items()} for each in objects]


def _decoder(name: str) -> Callable[[Any], Any]:
    if name == "sequences":
        return _sequences
    return _decoded_but_for_numbers if name in TOKEN_FIELDS else _decoded


def _value_at(fields: Record, path: str, decode: Callable[[Any], Any]) -> Any:
    if path in fields:
        return decode(fields[path])
    head = path.partition(".")[0]
    return dig({head: _decoded(fields[head])}, path) if head in fields else None


def _token_lists(records: list[Record]) -> dict[str, list[JsonNumbers | None]]:
    """The token fields that are plain lists of numbers wherever these split records have them."""
    found = {}
    for name in TOKEN_FIELDS:
        values = [_decoded_but_for_numbers(record.get(name)) for record in records]
        if set(map(type, values)) - {type(None)} == {JsonNumbers}:
            found[name] = values
    return found


def _with_stand_ins(records: list[Record], token_lists: Mapping[str, list[JsonNumbers | None]]) -> list[Record]:
    """The split records decoded, with one number of the same type in place of each of these token lists."""
    records = [dict(record) for record in records]
    for name, values in token_lists.items():
        for record, numbers in zip(records, values, strict=True):
            if numbers is not None:
                record[name] = [0] if numbers.is_whole else [0.0]
    return [{name: _decoded(value) for name, value in record.items()} for record in records]


def survey(chunks: Iterable[list[bytes]], columns: Columns) -> FieldTypes:
    """The type of each field over all these lines. It decodes no token, and no field once that is JSON text."""
    types = FieldTypes(columns)
    for lines in chunks:
        settled = dict.fromkeys(types.json_text_fields)
        records = [_split(line) | settled for line in lines]
        types.observe(_with_stand_ins(records, _token_lists(records)))
    return types


class JsonRecords:
    """See `BatchRecords`. `field_types` gives the types of the whole run's fields, and is called only for a frame."""

    def __init__(self, lines: list[bytes], field_types: Callable[[], FieldTypes]) -> None:
        self._lines = lines
        self._field_types = field_types

    def __len__(self) -> int:
        return len(self._lines)

    def __reduce__(self) -> tuple[type["JsonRecords"], tuple[list[bytes], Callable[[], FieldTypes]]]:
        # Without the split records, which would double the size.
        return JsonRecords, (self._lines, self._field_types)

    @cached_property
    def _split_records(self) -> list[Record]:
        return [_split(line) for line in self._lines]

    def select(self, paths: Mapping[str, str]) -> list[Record]:
        """The value at each path. Other fields are not decoded."""
        keys = set().union(*self._split_records)
        present = [(name, path, _decoder(name)) for name, path in paths.items() if path in keys or "." in path]
        return [
            {name: _value_at(fields, path, decode) for name, path, decode in present} for fields in self._split_records
        ]

    def dicts(self, positions: Sequence[int]) -> list[Record]:
        """These lines, parsed."""
        return [parse(self._lines[position]) for position in positions]

    def frame(self, positions: Sequence[int]) -> pl.DataFrame:
        """Token lists go straight from their text to Polars, without a Python object for each token."""
        refuse_forked_child()
        types = self._field_types()
        records = [_split(self._lines[position]) for position in positions]
        token_lists = {
            name: values for name, values in _token_lists(records).items() if name not in types.json_text_fields
        }
        table = types.frame(_with_stand_ins(records, token_lists))
        if token_lists:
            texts = pl.DataFrame(
                {name: [each and each.text.decode() for each in values] for name, values in token_lists.items()},
                schema=dict.fromkeys(token_lists, pl.String),
            )
            decoded = [pl.col(name).str.json_decode(table.schema[name]) for name in token_lists]
            slices = [part.lazy().select(decoded) for part in texts.iter_slices(_LISTS_A_SLICE)]
            table = table.with_columns(pl.concat(pl.collect_all(slices)))
        return with_added_columns_last(table)
