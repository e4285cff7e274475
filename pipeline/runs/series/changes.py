"""Which input files, or parts of them, are new since a series' last call."""

from codecs import BOM_UTF8
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from pipeline import storage
from pipeline.engines.protocol import Engine
from pipeline.errors import Refused
from pipeline.runs.manifest import InputEntry
from pipeline.runs.series.moves import as_first_seen, as_growing, as_it_was, known_entries
from pipeline.sources import scan
from pipeline.sources.companion_files import current_hashes
from pipeline.sources.files import BLOCK, MAX_RECORD_BYTES, InputFile, suffixes
from pipeline.sources.importers import registry
from pipeline.sources.json.text import CHUNK, last_line_end, layout_of, read_record
from pipeline.sources.spans import HASH_BYTES, fingerprint


@dataclass(frozen=True)
class Grown:
    """A plain JSON Lines file of which only the new lines are read."""

    before: InputEntry
    # Of all of it, old lines and new.
    block_hashes: bytes


@dataclass
class Changes:
    """How the input differs from what a series has seen. Maps are by source name."""

    # In the input's order.
    to_read: list[InputFile] = field(default_factory=list)
    grown: dict[str, Grown] = field(default_factory=dict)
    # Files that can't be read in part, and so give their earlier records again.
    read_again: set[str] = field(default_factory=set)
    # Files that were moved or touched but hold nothing new, with their new paths and stamps.
    touched: dict[str, InputEntry] = field(default_factory=dict)
    # Every file that was found.
    present: set[str] = field(default_factory=set)


def _is_document(file: InputFile) -> bool:
    extension, _ = suffixes(file.path)
    return extension == "json" or extension in registry.extensions("auto") or file.hints.importer is not None


def _up_to_last_whole_line(file: InputFile) -> InputFile:
    """A file without a last line that is still being written. One that only lacks its line break is whole."""
    if file.kind != "json" or file.compressed or _is_document(file):
        return file
    end = last_line_end(file)
    if end == file.size:
        return file
    with file.open() as stream:
        is_lines = file.start > 0 or layout_of(file, stream.read(CHUNK)) == "lines"
        stream.seek(end)
        last_line = stream.read(min(file.size - end, MAX_RECORD_BYTES))
    if not is_lines or isinstance(read_record(last_line.removeprefix(BOM_UTF8)), dict):
        return file
    return replace(file, size=end)


def _changed(file: InputFile) -> Refused:
    return Refused(
        f"{file.source} has changed in the part that the series has already read, and it may only grow. Put it back "
        "as it was, or move it out of input.path. If it now holds other rollouts, give it a new name."
    )


def _goes_on_within_a_line(file: InputFile) -> bool:
    """Whether the line that was last read, and that had no line break yet, has since become longer."""
    with file.open() as stream:
        stream.seek(file.start - 1)
        return bool(stream.readline(CHUNK)[1:].strip())


class _Comparison:
    def __init__(self, engine: Engine) -> None:
        self.changes = Changes()
        self._engine = engine

    def read_whole(self, file: InputFile, *, again: bool) -> None:
        self.changes.to_read.append(_up_to_last_whole_line(file))
        if again:
            self.changes.read_again.add(file.source)

    def _note_touched(self, file: InputFile, known: InputEntry) -> None:
        stamp = storage.strict_stamp(file.path, file.stamp)
        self.changes.touched[file.source] = msgspec.structs.replace(known, path=file.path, stamp=stamp)

    def _read_new_lines(self, file: InputFile, known: InputEntry, earlier_hashes: bytes) -> None:
        tail = _up_to_last_whole_line(replace(file, start=known.bytes, first_line=known.lines + 1))
        if tail.size == tail.start:
            self._note_touched(file, known)
            return
        if _goes_on_within_a_line(tail):
            raise _changed(file)
        whole_blocks = known.bytes // BLOCK
        (later_hashes,) = scan.block_hashes([replace(tail, start=whole_blocks * BLOCK)], self._engine)
        self.changes.to_read.append(tail)
        self.changes.grown[file.source] = Grown(known, earlier_hashes[: whole_blocks * HASH_BYTES] + later_hashes)

    def compare(self, file: InputFile, known: InputEntry) -> None:
        """Look at a file that has been read before, and whose stamp has changed since."""
        earlier_part = as_it_was(file, known)
        earlier_hashes = b""
        is_intact = False
        if file.size >= known.bytes:
            (earlier_hashes,) = scan.block_hashes([earlier_part], self._engine)
            companions = current_hashes(file, known.companions)
            is_intact = fingerprint(earlier_part, earlier_hashes, companions) == known.fingerprint
        # Tools write their documents anew as a job goes on, and also the companions of their JSON Lines.
        may_change = known.is_imported and (_is_document(file) or (known.companions and file.size >= known.bytes))
        if not (is_intact or may_change):
            raise _changed(file)
        if is_intact and file.size == known.bytes:
            self._note_touched(file, known)
        elif known.is_plain_lines:
            self._read_new_lines(file, known, earlier_hashes)
        else:
            self.read_whole(file, again=True)


def find_changes(
    found: Sequence[InputFile], known: Mapping[str, InputEntry], unready_sources: Collection[str], engine: Engine
) -> Changes:
    """Compare the files that were found with those that are `known`. Refuses one whose earlier bytes have changed.

    `unready_sources` are the files that have a record whose `status` was not ready.
    """
    comparison = _Comparison(engine)
    for file, entry in zip(found, known_entries(found, known, engine), strict=True):
        comparison.changes.present.add(entry.source if entry else file.source)
        if entry is None:
            if file.source in known:  # Its name is that of a file which now lies elsewhere.
                raise _changed(file)
            comparison.read_whole(as_growing(file), again=False)
        elif entry.source in unready_sources and (entry.companions or entry.hints != file.hints):
            # It is another file that says whether it is ready now, as a job's summary does for its trials.
            comparison.read_whole(as_first_seen(file, entry), again=True)
        elif entry.path == file.path and entry.stamp == storage.strict_stamp(file.path, file.stamp):
            continue
        elif entry.records:
            comparison.compare(as_first_seen(file, entry), entry)
        else:
            comparison.read_whole(as_first_seen(file, entry), again=False)
    return comparison.changes
