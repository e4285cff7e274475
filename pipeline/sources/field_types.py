"""Giving a field one type when its values, or the tables that hold it, differ.

`common_type` is the one rule. Where it finds no type that holds every value exactly, the field becomes text:

- in a payload (`FieldTypes`), JSON text, from which every value can be had back;
- in the columns that decide (`deciding_column`, `with_common_types`), plain text, in which 7, 7.0 and "7" are the same.
"""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import polars as pl

from pipeline.conversations.sequences import FIELDS_READ_FOR_TOKENS
from pipeline.values import as_json, escape_surrogates, plain
from pipeline.vocabulary import ADDED_COLUMNS, COUNT_FIELDS, Record

# None stands for a field that has no one type.
FieldType = pl.DataType | None

# Fields that hold quantities by definition, so that 1 and 1.0 are the same in them.
_QUANTITIES = frozenset({"reward", "reward_components", *COUNT_FIELDS, *FIELDS_READ_FOR_TOKENS, *ADDED_COLUMNS})
_SCALAR_TYPES: dict[type, pl.DataType] = {str: pl.String(), int: pl.Int64(), float: pl.Float64(), bool: pl.Boolean()}
_NULL = pl.Null()
_LARGEST_EXACT_FLOAT = 2**53
_DEEPEST = 24


def common_type(types: Iterable[FieldType], *, mix_numbers: bool) -> FieldType:
    """The one type that holds the values of all these, or None. Integers become floats only with `mix_numbers`.

    Objects must have the same keys in the same order, so that none gains a key.
    """
    distinct: list[Any] = list(set(types) - {_NULL})
    if len(distinct) <= 1:
        return distinct[0] if distinct else _NULL
    if any(dtype is None for dtype in distinct):
        return None
    if all(isinstance(dtype, pl.String | pl.Categorical | pl.Enum) for dtype in distinct):
        return pl.String()
    if all(dtype.is_integer() for dtype in distinct):
        return None if {pl.UInt64(), pl.Int128(), pl.UInt128()}.intersection(distinct) else pl.Int64()
    if all(dtype.is_float() or (mix_numbers and dtype.is_numeric()) for dtype in distinct):
        return pl.Float64()
    if all(isinstance(dtype, pl.List | pl.Array) for dtype in distinct):
        return _list_of(common_type((dtype.inner for dtype in distinct), mix_numbers=mix_numbers))
    if all(isinstance(dtype, pl.Struct) for dtype in distinct):
        schemas = [dtype.to_schema() for dtype in distinct]
        if len(set(map(tuple, schemas))) == 1:
            inner = {key: common_type((each[key] for each in schemas), mix_numbers=mix_numbers) for key in schemas[0]}
            return _struct_of(inner)
    return None


def _list_of(inner: FieldType) -> FieldType:
    return None if inner is None else pl.List(inner)


def _struct_of(inner: Mapping[str, Any]) -> FieldType:
    return None if any(dtype is None for dtype in inner.values()) else pl.Struct(inner)


def _is_unicode(texts: Collection[Any]) -> bool:
    """False for anything but text, and for half a surrogate pair."""
    try:
        return all(map(str.isascii, texts)) or all(text.isascii() or text.encode() for text in texts)
    except (UnicodeEncodeError, TypeError, AttributeError):
        return False


def _type_of(values: list[Any], *, mix_numbers: bool, depth: int = 0) -> FieldType:
    """The one type that holds these Python values exactly, or None."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        kinds.remove(type(None))
        values = [value for value in values if value is not None]
    if kinds <= _SCALAR_TYPES.keys():
        dtype = common_type((_SCALAR_TYPES[kind] for kind in kinds), mix_numbers=mix_numbers)
        if dtype is not None and int in kinds:
            # A quantity's integers may yet meet floats in later records.
            limit = _LARGEST_EXACT_FLOAT if mix_numbers else 2**63 - 1
            integers = values if len(kinds) == 1 else [value for value in values if type(value) is int]
            return dtype if -limit <= min(integers) and max(integers) <= limit else None
        return None if str in kinds and not _is_unicode(values) else dtype
    if depth > _DEEPEST:
        return None
    if kinds == {list}:
        return _list_of(_type_of(list(chain.from_iterable(values)), mix_numbers=mix_numbers, depth=depth + 1))
    if kinds == {dict}:
        keys = tuple(values[0])
        if keys and _is_unicode(keys) and all(map(keys.__eq__, map(tuple, values))):
            columns = {key: list(map(dict.get, values, repeat(key))) for key in keys}
            return _struct_of({key: _type_of(columns[key], mix_numbers=mix_numbers, depth=depth + 1) for key in keys})
    return None


def _present_values(records: Sequence[Record]) -> dict[str, list[Any]]:
    """Each field's values, without the records that lack it: the time is linear even if no two share a field."""
    values: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.items():
            values.setdefault(name, []).append(value)
    return values


@lru_cache(maxsize=256)
def _arrow_type(dtype: pl.DataType) -> Any:
    return pl.Series(dtype=dtype).to_arrow().type


def _column_name(field: Any) -> str:
    return escape_surrogates(str(field))


def _json_text(values: Iterable[Any]) -> pl.Series:
    return pl.Series([None if value is None else as_json(value) for value in values], dtype=pl.String)


class FieldTypes:
    """The type of each field of a payload, which widens as more of it is observed.

    A field that has no exact type is JSON text: mixed types, objects whose keys differ, or integers beside floats.
    """

    def __init__(self, columns: Mapping[str, str | bool] | None = None) -> None:
        """`columns` is `input.columns`, so that a reward or token list under another name is known for one."""
        mapped = {name: path for name, path in (columns or {}).items() if isinstance(path, str)}
        self._quantities = _QUANTITIES.union(mapped[name] for name in _QUANTITIES.intersection(mapped))
        # The fields that may hold token lists.
        self.token_fields = {mapped.get(name, name) for name in FIELDS_READ_FOR_TOKENS}
        self.types: dict[str, FieldType] = {}

    def observe(self, records: Sequence[Record]) -> None:
        """Widen the types to fit these records."""
        for name, values in _present_values(records).items():
            if self.types.get(name, _NULL) is not None:
                self.observe_schema({name: _type_of(values, mix_numbers=name in self._quantities)})

    def observe_schema(self, schema: Mapping[str, FieldType]) -> None:
        """Widen the types to fit a table of this schema."""
        for name, dtype in schema.items():
            known = self.types.get(name, _NULL)
            self.types[name] = common_type([known, dtype], mix_numbers=name in self._quantities)

    def merge(self, other: "FieldTypes") -> None:
        """Widen the types to fit what another has observed."""
        self.observe_schema(other.types)

    @property
    def json_text_fields(self) -> list[str]:
        """The fields that are stored as JSON text."""
        return [_column_name(name) for name, dtype in self.types.items() if dtype is None]

    def frame(self, records: Sequence[Record]) -> pl.DataFrame:
        """Records that have been observed, with a column for every known field. A missing field is null."""
        import pyarrow as pa  # It builds nested columns many times faster than Polars does.

        present = set().union(*records)
        columns = {}
        for name, dtype in self.types.items():
            values = list(map(dict.get, records, repeat(name))) if name in present else None
            if values is None:
                column = pl.Series(dtype=pl.String if dtype is None else dtype).clear(len(records))
            elif dtype is None:
                column = _json_text(values)
            else:
                column = pl.Series(pa.array(values, _arrow_type(dtype)))
            columns[_column_name(name)] = column
        return pl.DataFrame(columns)

    def conform(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table whose schema has been observed, with a column of the common type for every known field."""
        columns = {}
        for name, dtype in self.types.items():
            column = table[name] if name in table else pl.repeat(None, table.height, eager=True)
            if dtype is None:
                column = _json_text(column.to_list())
            elif column.dtype != dtype:
                column = column.cast(dtype)
            columns[name] = column
        return pl.DataFrame(columns)


@lru_cache(maxsize=256)
def column_as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """A column as plain text, as for an id or a word. Empty text and NaN are missing."""
    value = pl.col(name)
    if dtype.is_float():
        whole = value.cast(pl.Int64, strict=False)
        return pl.when(whole == value).then(whole.cast(pl.String)).when(value.is_finite()).then(value.cast(pl.String))
    if dtype.is_nested():
        encoded = pl.struct(v=value).struct.json_encode()
        return pl.when(value.is_not_null()).then(encoded.str.strip_prefix('{"v":').str.strip_suffix("}"))
    if dtype == pl.Binary:
        text = value.bin.encode("hex")
    elif dtype == pl.Duration:
        text = value.dt.to_string()
    else:
        text = value.cast(pl.String)
    return pl.when(text != "").then(text)


def _value_as_text(value: Any) -> str | None:
    """The text that `column_as_text` gives the same value in a column of its own type."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < 2**63
        return str(int(value)) if is_whole else repr(value).replace("e-0", "e-")
    if isinstance(value, bool | dict | list):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str, sort_keys=True)
    return escape_surrogates(str(value))


def deciding_column(values: list[Any]) -> pl.Series:
    """Python values as a column of their common scalar type, or else as plain text, in which no value is rounded."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= {*_SCALAR_TYPES, dict, list}:
        values = [plain(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pl.Series(dtype=pl.Null).clear(len(values))
    dtype = _type_of(values, mix_numbers=True) if kinds == {int, float} else None
    if len(kinds) == 1:
        dtype = _SCALAR_TYPES.get(kinds.pop())
    if dtype is not None:
        try:
            return pl.Series(values, dtype=dtype)
        except (TypeError, OverflowError, UnicodeEncodeError):  # A huge integer, or half a surrogate pair.
            pass
    return pl.Series([_value_as_text(value) for value in values], dtype=pl.String)


def _deciding_type(columns: list[pl.Series]) -> FieldType:
    dtype = common_type((column.dtype for column in columns), mix_numbers=True)
    if dtype == pl.Float64:
        integers = (column.cast(pl.Int128) for column in columns if column.dtype.is_integer())
        if not all(column.abs().le(_LARGEST_EXACT_FLOAT).all() for column in integers):
            return None
    return None if dtype is None or dtype.is_nested() else dtype


def with_common_types(tables: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Tables of deciding columns, in which each column has one scalar type, or else is plain text."""
    schemas = [table.schema for table in tables]
    types: dict[str, set[pl.DataType]] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            types.setdefault(name, set()).add(dtype)
    common = {
        name: _deciding_type([table[name] for table in tables if name in table])
        for name, found in types.items()
        if len(found) > 1 or any(dtype.is_nested() for dtype in found)
    }
    conformed = []
    for table, schema in zip(tables, schemas, strict=True):
        casts = {
            name: column_as_text(name, schema[name]) if dtype is None else pl.col(name).cast(dtype)
            for name, dtype in common.items()
            if name in schema and (dtype is None or schema[name] != dtype)
        }
        conformed.append(table.with_columns(**casts) if casts else table)
    return conformed
