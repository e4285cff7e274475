"""What importers are given, what they give back, and the steps that they share."""

import json
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import basename
from typing import Any, NamedTuple

import msgspec
import xxhash

from pipeline import storage
from pipeline.errors import Refused
from pipeline.sources.companion_files import CompanionFiles
from pipeline.sources.files import InputFile
from pipeline.sources.json.text import Unreadable, as_record, read_record
from pipeline.sources.request import Request, dig
from pipeline.vocabulary import FIELDS, Ending

Object = dict[str, Any]
Numbered = tuple[int, Object | Unreadable]
# A record, and the tool's table's ending for its reason. None leaves that to the built-in vocabularies.
Imported = tuple[Object, Ending | None]

# The reason of a rollout whose format has no place for one.
UNRECORDED = "unrecorded"
_STANDARD = frozenset({*FIELDS, "training_run_id"})
_REQUIRED = ("termination_reason", "reward")


class Rollout(NamedTuple):
    row: int
    record: Object | Unreadable
    ending: Ending | None = None


class Unusable(Exception):
    """One record can't be imported, for the reason given."""


@dataclass
class Context:
    file: InputFile
    # The file's top-level JSON objects, each with its line or record number.
    values: Iterator[Numbered]
    request: Request
    # Sentences for the run's summary.
    notes: list[str] = field(default_factory=list)
    # Why the file turned out to hold no records of its own.
    passed_over: str | None = None

    def __post_init__(self) -> None:
        self.beside = CompanionFiles(self.file)
        self._named = [path for paths in self.request.paths.values() for path in paths if path not in _STANDARD]

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def note_no_endings(self, tool: str) -> None:
        self.note(f"These {tool} files record no ending, so graded rollouts count as done and cut-offs can't be seen.")

    def object_beside(self, path: str) -> Object:
        """The object in a file that the tool may have written. Empty if there is none, or if it is damaged."""
        text = self.beside.read(path)
        found = read_record(text.removeprefix(BOM_UTF8)) if text else {}
        if isinstance(found, dict):
            return found
        self.note(f"A {basename(path)} beside the results can't be read, so some records lack what it holds.")
        return {}

    def record(
        self, source: Object, fields: Object, left_out: Sequence[str] = (), header: Object | None = None
    ) -> Object:
        """The standard `fields` that have a value, then the source's other fields.

        The dotted paths in `left_out`, and the file's `header`, are carried only as far as a setting names them.
        """
        record = {name: value for name, value in fields.items() if value is not None or name in _REQUIRED}
        others = source
        for path in left_out:
            others = _without(others, path)
        for name, value in others.items():
            if name in _STANDARD:
                if value is None or value == record.get(name):
                    continue
                while name in others or name in _STANDARD:
                    name = f"source_{name}"
            record[name] = value
        for path in self._named:
            if (value := dig(source, path, dig(header, path))) is not None and dig(record, path) is None:
                record[path] = value
        return record


def _without(value: Any, path: str) -> Any:
    """A copy that lacks a dotted path. In a list, each item lacks it."""
    if isinstance(value, list):
        return [_without(item, path) for item in value]
    head, _, rest = path.partition(".")
    if not isinstance(value, dict) or head not in value:
        return value
    return value | {head: _without(value[head], rest)} if rest else {k: v for k, v in value.items() if k != head}


def converted(values: Iterable[Numbered], convert: Callable[[Object], Iterable[Imported]]) -> Iterator[Rollout]:
    """What `convert` makes of each value. It may take the tool's layout for granted: a misfit costs one record."""
    for row, value in values:
        try:
            if isinstance(value, Unreadable):
                raise Unusable(value.detail)
            yield from [Rollout(row, *imported) for imported in convert(value)]
        except Refused:
            raise
        except Unusable as fault:
            yield Rollout(row, Unreadable(str(fault)))
        except KeyError as missing:
            yield Rollout(row, Unreadable(f"it lacks the field {missing}"))
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError) as fault:
            yield Rollout(row, Unreadable(f"it is not laid out as its tool writes it ({str(fault)[:80]})"))


def listed(document: Object, name: str) -> Iterator[Numbered]:
    """The records in one of a document's lists, numbered from 1."""
    items = document.get(name) or []
    if not isinstance(items, list):
        yield 1, Unreadable(f"its {name} are not a list")
        return
    for row, item in enumerate(items, 1):
        yield row, read_record(memoryview(item)) if isinstance(item, msgspec.Raw) else as_record(item)


def unpacked(values: Iterable[Numbered], name: str) -> Iterator[Numbered]:
    """The values, with each one that only wraps a list of records replaced by those records."""
    for row, value in values:
        yield from listed(value, name) if isinstance(value, dict) and name in value else [(row, value)]


def digest(*values: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


def run_named_after(path: str) -> str:
    """A `run_id` for a folder or file: its name, and enough of its whole path to tell it from a namesake."""
    whole = path if storage.is_remote(path) else os.path.realpath(path)
    return f"{basename(whole)}@{digest(whole)[:12]}"


def total(counts: Iterable[Any]) -> Any:
    """The sum of the counts that are known, or None if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
