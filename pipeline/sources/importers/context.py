"""What an importer is given to read one file with."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from posixpath import basename
from typing import Any

from pipeline.sources.companion_files import CompanionFiles
from pipeline.sources.files import InputFile
from pipeline.sources.importers.ids import content_id, run_id_from
from pipeline.sources.importers.rows import SourceRow
from pipeline.sources.json.text import encode
from pipeline.sources.request import Request, dig
from pipeline.vocabulary import FIELDS, Record

# The reason of a rollout whose format has no place for one.
UNRECORDED = "unrecorded"
# The reason of a rollout that was started and never wrote a result.
NO_RESULT = "no_result"

_STANDARD_FIELDS = frozenset({*FIELDS, "training_run_id"})
# A null in these says something: that there is no ending, or no grade.
_KEPT_WHEN_NULL = ("termination_reason", "reward")


class ImportContext:
    """One input file, the files that belong with it, and what to tell the user about them."""

    def __init__(self, file: InputFile, rows: Iterator[SourceRow], request: Request) -> None:
        self.file = file
        # The file's top-level JSON objects. There are none if it was claimed, or if its importer opens it itself.
        self.rows = rows
        self.request = request
        self.companions = CompanionFiles(file)
        # Sentences for the run's summary.
        self.notes: list[str] = []
        # Why the file turned out to hold no records.
        self.passed_over: str | None = None
        self._times_seen: Counter[str] = Counter()
        every_path = chain.from_iterable(request.paths.values())
        self._paths_in_settings = [path for path in every_path if path not in _STANDARD_FIELDS]

    def note(self, sentence: str) -> None:
        """Add a sentence to the run's summary, once."""
        if sentence not in self.notes:
            self.notes.append(sentence)

    def note_no_endings(self, tool: str) -> None:
        """Say that this tool's rollouts have the reason `unrecorded`."""
        self.note(f"These {tool} files record no ending, so graded rollouts count as done and cut-offs can't be seen.")

    def run_id(self, label: str) -> str:
        """The id that `select` gave this file's job, or else one from its first row. Call it before reading `rows`."""
        if self.file.hints.run_id is not None:
            return self.file.hints.run_id
        first = next(self.rows, None)
        if first is None:
            return label
        self.rows = chain([first], self.rows)
        return run_id_from(label, encode(first.value))

    def rollout_id(self, rollout: Record) -> str:
        """A `trajectory_id` for a tool that writes none. It is the same in a copy of the file, even a reordered one.

        Two rollouts may be alike in every field, so each repeat gets a number.
        """
        made = content_id(rollout)
        self._times_seen[made] += 1
        return made if self._times_seen[made] == 1 else f"{made}-{self._times_seen[made]}"

    def companion_object(self, path: str, fields: Sequence[str] = ()) -> Record:
        """The object in a file that the tool may have written. Empty if there is none, or if it is damaged.

        With `fields`, only those keys are given, and any that a setting names. The others are then no part of the
        input's fingerprint, so the tool may go on updating them.
        """
        if fields:
            fields = [*fields, *(each.partition(".")[0] for each in self._paths_in_settings)]
        found = self.companions.read_object(path, fields)
        if found is None:
            self.note(
                f"A {basename(path)} that belongs with the results is damaged, so some records lack what it holds."
            )
        return found or {}

    def record(
        self, source: Record, fields: Record, *, left_out: Sequence[str] = (), header: Record | None = None
    ) -> Record:
        """A record of the standard `fields` that have a value, and then the other fields of the tool's own object.

        One of those that has a standard field's name and another value becomes `source_<name>`. The dotted paths in
        `left_out`, and the `header` that a file has for all its records, are carried only if a setting names them.
        """
        record = {name: value for name, value in fields.items() if value is not None or name in _KEPT_WHEN_NULL}
        others = source
        for path in left_out:
            others = _without(others, path)
        for name, value in others.items():
            if name not in _STANDARD_FIELDS:
                record[name] = value
            elif value is not None and value != record.get(name):
                record[_unused_name(f"source_{name}", others)] = value
        for path in self._paths_in_settings:
            value = dig(source, path, dig(header, path))
            if value is not None and dig(record, path) is None:
                record[path] = value
        return record


def _unused_name(name: str, record: Record) -> str:
    while name in record:
        name = f"source_{name}"
    return name


def _without(value: Any, path: str) -> Any:
    """A copy that lacks a dotted path. In a list, each item lacks it."""
    if isinstance(value, list):
        return [_without(item, path) for item in value]
    head, _, rest = path.partition(".")
    if not isinstance(value, dict) or head not in value:
        return value
    if rest:
        return value | {head: _without(value[head], rest)}
    return {name: each for name, each in value.items() if name != head}
