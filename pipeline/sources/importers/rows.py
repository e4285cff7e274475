"""From a file's JSON values to records, so that a malformed value costs only itself."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from pipeline.errors import Refused
from pipeline.sources.json.text import Unreadable, as_record, read_record
from pipeline.vocabulary import Ending, Record


class SourceRow(NamedTuple):
    """One of a tool's objects, with its line or its number in a list, from 1."""

    row: int
    value: Record | Unreadable


class Termination(NamedTuple):
    """How a rollout ended: its tool's own reason, the ending that this means, and any error text."""

    reason: str | None
    ending: Ending | None
    error: str | None = None


class Converted(NamedTuple):
    """A record, and the ending that its tool's reason means. None leaves that to the built-in vocabularies."""

    record: Record
    ending: Ending | None


class ImportedRow(NamedTuple):
    """What an importer gives for one rollout. An `Unreadable` becomes an `invalid` record."""

    row: int
    record: Record | Unreadable
    ending: Ending | None = None


class Unusable(Exception):
    """One record can't be imported, for the reason given."""


def convert_each(rows: Iterable[SourceRow], convert: Callable[[Record], Iterable[Converted]]) -> Iterator[ImportedRow]:
    """The records that `convert` makes of each value, which may be none or several.

    `convert` may take the tool's layout for granted: a value that makes it raise becomes one `invalid` record.
    """
    for row, value in rows:
        if isinstance(value, Unreadable):
            yield ImportedRow(row, value)
            continue
        try:
            converted = list(convert(value))
        except Refused:
            raise
        except Unusable as fault:
            yield ImportedRow(row, Unreadable(str(fault)))
        except KeyError as missing:
            yield ImportedRow(row, Unreadable(f"it lacks the field {missing}"))
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError) as fault:
            yield ImportedRow(row, Unreadable(f"it is not laid out as its tool writes it ({str(fault)[:80]})"))
        else:
            yield from (ImportedRow(row, each.record, each.ending) for each in converted)


def items_of(document: Record, name: str) -> Iterator[SourceRow]:
    """The objects in one of a document's lists."""
    items = document.get(name) or []
    if not isinstance(items, list):
        yield SourceRow(1, Unreadable(f"its {name} are not a list"))
        return
    for row, item in enumerate(items, 1):
        is_unparsed = isinstance(item, msgspec.Raw)
        yield SourceRow(row, read_record(memoryview(item)) if is_unparsed else as_record(item))
