"""The requested fields of dicts, as raw columns: found by their paths, but not yet checked or typed."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from pipeline.sources.json.text import parse
from pipeline.sources.request import COMPONENTS, Request, dig
from pipeline.vocabulary import COMPONENT, Record

_ABSENT = object()


def values_at(records: Sequence[Record], keys: set[str], path: str) -> list[Any] | None:
    """Each record's value at a path, or None if no record has the path. `keys` are all the records' keys."""
    if "." not in path:
        return list(map(dict.get, records, repeat(path))) if path in keys else None
    values = [dig(record, path, _ABSENT) for record in records]
    if all(value is _ABSENT for value in values):
        return None
    return [None if value is _ABSENT else value for value in values]


def _component_value(component: Mapping[str, Any]) -> Any:
    """The Trajectory platform weighs a component's `scaled_value`, where it has one."""
    scaled = component.get("scaled_value")
    return component.get("value") if scaled is None else scaled


def _components_by_name(components: Any) -> Mapping[str, Any]:
    """From an object, a list of objects with a name and a value, or JSON text of either."""
    if isinstance(components, str):
        try:
            components = parse(components.encode())
        except (ValueError, RecursionError):
            return {}
    if isinstance(components, list):
        parts = (part for part in components if isinstance(part, dict))
        return {str(part.get("name", part.get("key"))): _component_value(part) for part in parts}
    return components if isinstance(components, dict) else {}


def component_columns(values: list[Any], names: Iterable[str]) -> dict[str, list[Any]]:
    """From each record's `reward_components`, a column for each of the named components that any has."""
    by_name: list[Any] = [value if type(value) is dict else _components_by_name(value) for value in values]
    found = set().union(*by_name)
    return {COMPONENT + name: list(map(dict.get, by_name, repeat(name))) for name in names if name in found}


def extract(records: Sequence[Record], request: Request, keys: set[str] | None = None) -> dict[str, list[Any]]:
    """The requested fields that any of these records has, even as null. `keys` are their keys, if known."""
    if keys is None:
        keys = set().union(*records)
    columns: dict[str, list[Any]] = {}
    for name, paths in request.paths.items():
        for path in paths:
            values = values_at(records, keys, path)
            if values is None:
                continue
            if name in columns:
                values = [later if first is None else first for first, later in zip(columns[name], values, strict=True)]
            columns[name] = values
    if COMPONENTS in columns:
        columns |= component_columns(columns.pop(COMPONENTS), request.components)
    return columns
