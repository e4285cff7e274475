"""Records as the lines of JSON that a run stores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import polars as pl

from pipeline.forks import refuse_forked_child
from pipeline.sources.field_types import FieldTypes
from pipeline.sources.json.frames import decoded, decoded_but_for_numbers, frame_of, observe_lines, split_record
from pipeline.sources.json.text import parse
from pipeline.sources.request import dig
from pipeline.trainers.records import Columns
from pipeline.trainers.records.tables import with_added_columns_last
from pipeline.vocabulary import TOKEN_FIELDS, Record

_decode_objects = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode


def _sequences(value: Any) -> Any:
    """The field `sequences`, with `JsonNumbers` for the lists in each of its objects."""
    if type(value) is not msgspec.Raw:
        return value
    try:
        objects = _decode_objects(value)
    except ValueError:
        return decoded(value)
    return [{name: decoded_but_for_numbers(inner) for name, inner in each.items()} for each in objects]


def _decoder(name: str) -> Callable[[Any], Any]:
    if name == "sequences":
        return _sequences
    return decoded_but_for_numbers if name in TOKEN_FIELDS else decoded


def _value_at(fields: Record, path: str, decode: Callable[[Any], Any]) -> Any:
    if path in fields:
        return decode(fields[path])
    head = path.partition(".")[0]
    return dig({head: decoded(fields[head])}, path) if head in fields else None


def field_types_of(chunks: Iterable[list[bytes]], columns: Columns) -> FieldTypes:
    """The type of each field over all these lines."""
    types = FieldTypes(columns)
    for lines in chunks:
        observe_lines(types, lines)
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
        return [split_record(line) for line in self._lines]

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
        """These lines, with the types of the whole run."""
        refuse_forked_child()
        table = frame_of([self._lines[position] for position in positions], self._field_types())
        return with_added_columns_last(table)
