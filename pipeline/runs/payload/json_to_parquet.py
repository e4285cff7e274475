"""JSON records as Parquet. A field without one exact Parquet type is stored as JSON text."""

from itertools import chain, repeat
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.runs.payload.json_lines import Shard, chunks
from pipeline.runs.payload.shards import Written, written
from pipeline.sources.json_text import encode, parse
from pipeline.vocabulary import ADDED_COLUMNS

# A shape is one of the words below, [shape] for a list, or {key: shape} for an object.
Shape = Any
JSON_TEXT = "json"
_TYPES = {
    "null": pa.null(), "bool": pa.bool_(), "int": pa.int64(), "long": pa.int64(),
    "float": pa.float64(), "str": pa.large_string(), JSON_TEXT: pa.large_string(),
}  # fmt: skip
_DEEPEST = 24


def merge(one: Shape, other: Shape) -> Shape:
    if one == "null" or other == "null" or one == other:
        return other if one == "null" else one
    if isinstance(one, list) and isinstance(other, list):
        return _exact([merge(one[0], other[0])])
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return _exact({key: merge(shape, other[key]) for key, shape in one.items()})
    # A "long" integer is one that a float would round.
    return next((wider for wider in ("long", "float") if [one, other] in (["int", wider], [wider, "int"])), JSON_TEXT)


def _exact(shape: list[Shape] | dict[str, Shape]) -> Shape:
    return JSON_TEXT if JSON_TEXT in (shape.values() if isinstance(shape, dict) else shape) else shape


def _is_unicode(texts: Any) -> bool:
    try:
        return all(text.isascii() or text.encode() for text in texts)
    except UnicodeEncodeError:
        return False


def shape_of(values: list[Any], depth: int = 0) -> Shape:
    types = set(map(type, values))
    if type(None) in types:
        values, types = [value for value in values if value is not None], types - {type(None)}
    if not values:
        return "null"
    if types == {int, float}:
        return merge(shape_of([value for value in values if type(value) is int]), "float")
    if len(types) > 1 or depth > _DEEPEST:
        return JSON_TEXT
    if types == {int}:
        size = max(max(values), -1 - min(values))
        return "int" if size < 2**53 else "long" if size < 2**63 else JSON_TEXT
    if types == {list}:
        return _exact([shape_of(list(chain.from_iterable(values)), depth + 1)])
    if types == {dict}:
        keys = values[0].keys()
        if not keys or not _is_unicode(keys) or any(value.keys() != keys for value in values):
            return JSON_TEXT
        return _exact({key: shape_of([value[key] for value in values], depth + 1) for key in keys})
    return JSON_TEXT if types == {str} and not _is_unicode(values) else types.pop().__name__


def _arrow_type(shape: Shape) -> Any:
    if isinstance(shape, list):
        return pa.large_list(_arrow_type(shape[0]))
    if isinstance(shape, dict):
        return pa.struct({key: _arrow_type(inner) for key, inner in shape.items()})
    return _TYPES[shape]


def merge_fields(shapes: dict[str, Shape], more: dict[str, Shape]) -> None:
    for name, shape in more.items():
        shapes[name] = merge(shapes.get(name, "null"), shape)


def _parsed(opened: Any) -> list[dict[str, Any]]:
    return [parse(bytes(text) + b"}") for text in opened]


def survey(shard: Shard) -> dict[str, Shape]:
    """The shape of each field in a shard."""
    shapes: dict[str, Shape] = {}
    for _, opened in chunks(shard):
        records = _parsed(opened)
        names = dict.fromkeys(chain.from_iterable(records))
        merge_fields(shapes, {name: shape_of(list(map(dict.get, records, repeat(name)))) for name in names})
    return shapes


def write_parquet(task: tuple[Shard, dict[str, Shape]]) -> list[Written]:
    shard, shapes = task
    added = shard.plan.select(ADDED_COLUMNS).clear().to_arrow().schema
    fields = [(name.encode(errors="backslashreplace").decode(), _arrow_type(shape)) for name, shape in shapes.items()]
    schema = pa.schema([*fields, *added])
    with (
        storage.open_write(shard.path) as file,
        pq.ParquetWriter(file, schema, compression="zstd", compression_level=1, write_statistics=False) as writer,
    ):
        for plan, opened in chunks(shard):
            records, columns = _parsed(opened), []
            for name, shape in shapes.items():
                values = list(map(dict.get, records, repeat(name)))
                if shape == JSON_TEXT:
                    values = [None if value is None else encode(value) for value in values]
                columns.append(pa.array(values, _arrow_type(shape)))
            writer.write_table(pa.table([*columns, *plan.select(ADDED_COLUMNS).to_arrow().columns], schema=schema))
    return [written(shard.path, shard.plan)]
