"""What to take from each record, and taking it from Python dicts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any

from pipeline.sources.json.text import parse
from pipeline.vocabulary import COMPONENT, ORDER, SCALAR_FIELDS, kept_name

if TYPE_CHECKING:
    from pipeline.config.policy import Policy

COMPONENTS = "reward_components"
_ABSENT = object()


@dataclass(frozen=True)
class Request:
    # Column name to the dotted paths that may hold it; the first with a value counts.
    paths: dict[str, tuple[str, ...]]
    components: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    # Fields beyond the standard ones that name a group, and so are text.
    ids: tuple[str, ...] = ()
    format: str = "auto"
    scorer: str | None = None
    encoding: str = "utf-8"


def request_for(policies: Iterable["Policy"], **options: Any) -> Request:
    """What policies that share their `input` settings need from the records."""
    policies = list(policies)
    reading = policies[0].input
    components = tuple(sorted({name for policy in policies for name in policy.reward.weights or ()}))
    keep = tuple(dict.fromkeys(field for policy in policies for field in policy.kept_fields))
    paths: dict[str, tuple[str, ...]] = {}
    for field in (*SCALAR_FIELDS, *([COMPONENTS] if components else [])):
        usual = (field, "training_run_id") if field == "run_id" else (field,)
        if (mapped := reading.columns.get(field)) is not False:
            paths[field] = usual if mapped is None else (mapped,)
    paths |= {kept_name(field): (field,) for field in keep}
    if reading.order_by is not None:
        paths[ORDER] = paths.get(reading.order_by, (reading.order_by,))
    ids = {field for policy in policies for field in policy.groups.by or () if field not in SCALAR_FIELDS}
    return Request(paths, components, keep, tuple(sorted(ids)), **options)


def dig(value: Any, path: str, absent: Any = None) -> Any:
    """The value at a dotted path. A number picks from a list, and a key may itself hold dots."""
    if isinstance(value, Mapping) and path in value:
        return value[path]
    head, _, rest = path.partition(".")
    if isinstance(value, Mapping) and head in value:
        return dig(value[head], rest, absent)
    if isinstance(value, list) and head.removeprefix("-").isdecimal() and -len(value) <= int(head) < len(value):
        return dig(value[int(head)], rest, absent) if rest else value[int(head)]
    return absent


def _values_at(records: Sequence[dict[str, Any]], keys: set[str], path: str) -> list[Any] | None:
    if "." not in path:
        return list(map(dict.get, records, repeat(path))) if path in keys else None
    values = [dig(record, path, _ABSENT) for record in records]
    return [None if value is _ABSENT else value for value in values] if set(map(id, values)) - {id(_ABSENT)} else None


def _by_name(components: Any) -> dict[str, Any]:
    if isinstance(components, str):
        try:
            components = parse(components.encode())
        except (ValueError, RecursionError):
            return {}
    if isinstance(components, list):
        return {
            str(part.get("name", part.get("key"))): part.get("value") for part in components if isinstance(part, dict)
        }
    return components if isinstance(components, dict) else {}


def component_columns(values: list[Any], names: Iterable[str]) -> dict[str, list[Any]]:
    named = [value if type(value) is dict else _by_name(value) for value in values]
    found = set().union(*named)
    return {COMPONENT + name: list(map(dict.get, named, repeat(name))) for name in names if name in found}


def extract(records: Sequence[dict[str, Any]], request: Request, keys: set[str] | None = None) -> dict[str, list[Any]]:
    """The requested columns that any of these records has, even as null. `keys` are their keys, if known."""
    keys = set().union(*records) if keys is None else keys
    columns: dict[str, list[Any]] = {}
    for name, paths in request.paths.items():
        for path in paths:
            if (values := _values_at(records, keys, path)) is not None:
                earlier = columns.get(name)
                columns[name] = (
                    [b if a is None else a for a, b in zip(earlier, values, strict=True)] if earlier else values
                )
    if COMPONENTS in columns:
        columns |= component_columns(columns.pop(COMPONENTS), request.components)
    return columns
