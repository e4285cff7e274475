"""TRANSITIONAL: use `field_types`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

from pipeline.values import as_json

# A shape is one of the words below, [shape] for a list, or {key: shape} for an object.
Shape = Any
JSON_TEXT = "json"
# A "long" integer is one that a float would round.
_TYPES = {
    "null": pa.null(), "bool": pa.bool_(), "int": pa.int64(), "long": pa.int64(),
    "float": pa.float64(), "str": pa.large_string(), JSON_TEXT: pa.large_string(),
}  # fmt: skip
_DEEPEST = 24


def _whole(shape: list[Shape] | dict[str, Shape]) -> Shape:
    return JSON_TEXT if JSON_TEXT in (shape.values() if isinstance(shape, dict) else shape) else shape


def _is_unicode(texts: Collection[Any]) -> bool:
    try:
        return all(map(str.isascii, texts)) or all(text.isascii() or text.encode() for text in texts)
    except (UnicodeEncodeError, TypeError, AttributeError):
        return False


def _arrow_type(shape: Shape) -> Any:
    if isinstance(shape, list):
        return pa.large_list(_arrow_type(shape[0]))
    if isinstance(shape, dict):
        return pa.struct({key: _arrow_type(inner) for key, inner in shape.items()})
    return _TYPES[shape]


def by_field(records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: list(map(dict.get, records, repeat(name))) for name in dict.fromkeys(chain.from_iterable(records))}


@dataclass
class Shapes:
    # Whether every value can be had back. If not, an object's missing key becomes a null, and text that is among
    # values of other types stays as it is, without JSON's quotes.
    exact: bool
    fields: dict[str, Shape] = field(default_factory=dict)

    def _merge(self, one: Shape, other: Shape) -> Shape:
        if one == "null" or other == "null" or one == other:
            return other if one == "null" else one
        if isinstance(one, list) and isinstance(other, list):
            return _whole([self._merge(one[0], other[0])])
        if isinstance(one, dict) and isinstance(other, dict) and (one.keys() == other.keys() or not self.exact):
            return _whole({key: self._merge(one.get(key, "null"), other.get(key, "null")) for key in one | other})
        return next(
            (wider for wider in ("long", "float") if [one, other] in (["int", wider], [wider, "int"])), JSON_TEXT
        )

    def _of(self, values: list[Any], depth: int = 0) -> Shape:
        types = set(map(type, values))
        if type(None) in types:
            values, types = [value for value in values if value is not None], types - {type(None)}
        if not values:
            return "null"
        if types == {int, float}:
            return self._merge(self._of([value for value in values if type(value) is int]), "float")
        kind = types.pop()
        if types or depth > _DEEPEST:
            return JSON_TEXT
        if kind is int:
            size = max(max(values), -1 - min(values))
            return "int" if size < 2**53 else "long" if size < 2**63 else JSON_TEXT
        if kind is list:
            return _whole([self._of(list(chain.from_iterable(values)), depth + 1)])
        if kind is dict:
            keys = by_field(values)
            if not keys or not _is_unicode(keys) or (self.exact and set(map(len, values)) != {len(keys)}):
                return JSON_TEXT
            return _whole({key: self._of(inner, depth + 1) for key, inner in keys.items()})
        return kind.__name__ if kind in (bool, float) or (kind is str and _is_unicode(values)) else JSON_TEXT

    def widen(self, fields: dict[str, Shape]) -> None:
        for name, shape in fields.items():
            self.fields[name] = self._merge(self.fields.get(name, "null"), shape)

    def observe(self, records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
        """Widen the shapes to fit these records. Returns their values by field."""
        columns = by_field(records)
        self.widen({name: self._of(values) for name, values in columns.items()})
        return columns

    @property
    def json_text_fields(self) -> list[str]:
        return [name for name, shape in self.fields.items() if shape == JSON_TEXT]

    def schema(self) -> Any:
        names = (str(name).encode(errors="backslashreplace").decode() for name in self.fields)
        return pa.schema(zip(names, map(_arrow_type, self.fields.values()), strict=True))

    def _as_text(self, value: Any) -> str:
        if isinstance(value, str) and not self.exact:
            return value.encode(errors="backslashreplace").decode()
        return as_json(value)

    def table(self, observed: dict[str, list[Any]]) -> Any:
        columns, nulls = [], [None] * max(map(len, observed.values()), default=0)
        for name, shape in self.fields.items():
            values = observed.get(name, nulls)
            if shape == JSON_TEXT:
                values = [None if value is None else self._as_text(value) for value in values]
            columns.append(pa.array(values, _arrow_type(shape)))
        return pa.table(columns, schema=self.schema())
