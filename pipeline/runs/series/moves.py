"""Knowing a file that a series has read, also after it has been moved or renamed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import xxhash

from pipeline.engines.protocol import Engine
from pipeline.runs.input_entries import fingerprints_now
from pipeline.runs.manifest import InputEntry
from pipeline.sources.files import InputFile

_LONGEST_HASHED_LINE = 1 << 16


def first_line_hash(file: InputFile) -> str:
    """A hash of a JSON Lines file's first line, which stays the same as the file grows."""
    with file.open() as stream:
        return xxhash.xxh3_64_hexdigest(stream.readline(_LONGEST_HASHED_LINE).rstrip())


def as_growing(file: InputFile) -> InputFile:
    """A file as a series reads it: anything but Parquet may be appended to."""
    return replace(file, may_grow=file.kind != "parquet")


def as_first_seen(file: InputFile, known: InputEntry) -> InputFile:
    """In a series a file keeps its name, and its records their fields, wherever it is moved and whatever joins it."""
    hints = replace(file.hints, run_id=known.hints.run_id or file.hints.run_id)
    return replace(as_growing(file), source=known.source, hints=hints, folder_fields=tuple(known.folder_fields.items()))


def as_it_was(file: InputFile, known: InputEntry) -> InputFile:
    """The part of a file that its entry describes."""
    return replace(file, size=known.bytes, hints=known.hints)


class _MissingFiles:
    """Files that have been read and are no longer at their paths. Most are deleted, but some have moved."""

    def __init__(self, entries: Iterable[InputEntry], engine: Engine) -> None:
        self.by_source = {entry.source: entry for entry in entries}
        self._engine = engine
        self._by_first_line: dict[str, list[InputEntry]] = {}
        self._by_size: dict[int, list[InputEntry]] = {}
        for entry in self.by_source.values():
            if entry.first_line:
                self._by_first_line.setdefault(entry.first_line, []).append(entry)
            elif entry.records and not entry.is_imported:  # Imported records have ids, and are known by those.
                self._by_size.setdefault(entry.bytes, []).append(entry)

    def take_by_content(self, file: InputFile) -> InputEntry | None:
        """The entry of the missing file that this one begins with, if there is one."""

        @cache
        def fingerprint_up_to(size: int) -> str:
            return fingerprints_now([replace(as_growing(file), size=size)], [()], self._engine)[0]

        candidates = self._by_size.get(file.size, [])
        if self._by_first_line and file.kind == "json" and not file.compressed:
            candidates = candidates + self._by_first_line.get(first_line_hash(file), [])
        for entry in candidates:
            # The same lines under another step's name are other records.
            is_alike = all(entry.folder_fields.get(name, value) == value for name, value in file.folder_fields)
            may_be_it = is_alike and entry.source in self.by_source and entry.bytes <= file.size
            if may_be_it and fingerprint_up_to(entry.bytes) == entry.fingerprint:
                return self.by_source.pop(entry.source)
        return None


def known_entries(
    files: Sequence[InputFile], known: Mapping[str, InputEntry], engine: Engine
) -> Iterator[InputEntry | None]:
    """Each file's entry, if it has been read before: at this path, under this source name, or with this content."""
    by_path = {entry.path: entry for entry in known.values()}
    paths = {file.path for file in files}
    missing = _MissingFiles((entry for entry in known.values() if entry.path not in paths), engine)
    by_name = {file.path: missing.by_source.pop(file.source, None) for file in files if file.path not in by_path}
    for file in files:
        yield by_path.get(file.path) or by_name[file.path] or missing.take_by_content(file)
