"""JSON lines as a frame. Token lists go straight from their text to Polars, without a Python object for each token."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec
import polars as pl

from pipeline.sources.field_types import FieldTypes
from pipeline.sources.json.number_lists import JsonNumbers
from pipeline.sources.json.text import parse
from pipeline.vocabulary import Record

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_WHITE_SPACE = b" \t\r\n"


def split_record(line: bytes) -> Record:
    """A record whose values are still JSON text, as `msgspec.Raw`, unless it needs Python's own parser."""
    try:
        return _decode_object(line)
    except ValueError:  # NaN, or half a surrogate pair.
        record: Record = parse(line)
        return record


def decoded(value: Any) -> Any:
    """A split record's value, parsed."""
    return parse(memoryview(value)) if type(value) is msgspec.Raw else value


def decoded_but_for_numbers(value: Any) -> Any:
    """A split record's value, parsed unless it is a list that can be `JsonNumbers`."""
    if type(value) is not msgspec.Raw:
        return value
    text = bytes(value)
    return JsonNumbers.of(text) or parse(text)


def _token_lists(records: Sequence[Record], types: FieldTypes) -> dict[str, list[JsonNumbers | None]]:
    """The token fields of split records that are lists of numbers. Any other value in them is None here."""
    found = {}
    for name in types.token_fields.intersection(set().union(*records)).difference(types.json_text_fields):
        values = (record.get(name) for record in records)
        lists = [JsonNumbers.of(bytes(value)) if type(value) is msgspec.Raw else None for value in values]
        if any(lists):
            found[name] = lists
    return found


def _with_stand_ins(records: Sequence[Record], token_lists: Mapping[str, list[JsonNumbers | None]]) -> list[Record]:
    """The split records decoded, with one number of the same type in place of each of these token lists."""
    records = [dict(record) for record in records]
    for name, lists in token_lists.items():
        for record, numbers in zip(records, lists, strict=True):
            if numbers is not None:
                record[name] = [0] if numbers.is_whole else [0.0]
    return [{name: decoded(value) for name, value in record.items()} for record in records]


def _have_token_lists(lines: Sequence[bytes], types: FieldTypes) -> bool:
    """Judged by the longest line. It only chooses the faster way: lines without them are best parsed whole."""
    return bool(lines and _token_lists([split_record(max(lines, key=len))], types))


def _list_column(lists: list[JsonNumbers | None], dtype: Any) -> pl.Series:
    """The numbers of all the lists are read as one column of CSV, nearly three times as fast as JSON is."""
    import pyarrow as pa

    text = b",".join(memoryview(each.text)[1:-1] for each in lists if each is not None)
    if any(space in text for space in _WHITE_SPACE):
        text = text.translate(None, _WHITE_SPACE)
    numbers = pl.read_csv(text, has_header=False, eol_char=",", separator=";", schema={"number": dtype.inner})
    offsets = accumulate((0 if each is None else len(each) for each in lists), initial=0)
    is_null = pa.array([each is None for each in lists])
    return pl.Series(pa.LargeListArray.from_arrays(list(offsets), numbers.to_series().to_arrow(), mask=is_null))


class ParsedLines:
    """Lines that are parsed once, both to be observed and to become a frame."""

    def __init__(self, lines: Sequence[bytes], types: FieldTypes, unwanted: Collection[str] = ()) -> None:
        """The `unwanted` fields are left out where that saves time."""
        self._types = types
        if _have_token_lists(lines, types):
            records = [
                {name: raw for name, raw in split_record(line).items() if name not in unwanted} for line in lines
            ]
            self._token_lists = _token_lists(records, types)
            self._records = _with_stand_ins(records, self._token_lists)
        else:
            self._token_lists = {}
            self._records = list(map(parse, lines))

    def observe(self) -> None:
        """Widen the types to fit the lines."""
        self._types.observe(self._records)

    def frame(self) -> pl.DataFrame:
        """The lines, with a column for every known field. The types must have fitted them before they were parsed."""
        table = self._types.frame(self._records)
        for name, lists in self._token_lists.items():
            column = _list_column(lists, table[name].dtype).alias(name)
            table = table.with_columns(column if all(lists) else column.zip_with(column.is_not_null(), table[name]))
        return table


def observe_lines(types: FieldTypes, lines: Sequence[bytes]) -> None:
    """Widen the types to fit these lines."""
    ParsedLines(lines, types, unwanted=set(types.json_text_fields)).observe()


def frame_of(lines: Sequence[bytes], types: FieldTypes) -> pl.DataFrame:
    """Lines that have been observed, with a column for every known field."""
    return ParsedLines(lines, types).frame()
