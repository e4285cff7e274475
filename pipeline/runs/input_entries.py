"""A manifest's entries for its input files: making them, and telling from one whether its file has changed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from pipeline import storage
from pipeline.engines.protocol import Engine
from pipeline.errors import Refused
from pipeline.runs.manifest import InputEntry
from pipeline.sources import scan
from pipeline.sources.companion_files import current_hashes
from pipeline.sources.files import KINDS, InputFile
from pipeline.sources.spans import fingerprint
from pipeline.sources.tasks import REWRITE, FileSummary


def sources_with_added_fields(records: pl.DataFrame) -> set[str]:
    """The files in which a readable record is empty, or has a field with the name of an added column."""
    if REWRITE not in records:
        return set()
    flagged = records.filter(REWRITE)
    if "decision" in flagged:
        flagged = flagged.filter(pl.col("decision").ne_missing("invalid"))
    elif "detail" in flagged:  # Until there are decisions, only an invalid record has one.
        flagged = flagged.filter(pl.col("detail").is_null())
    return set(flagged["source"].unique())


def describe_input(file: InputFile, summary: FileSummary, *, has_added_fields: bool) -> InputEntry:
    """The entry of a file that has just been read."""
    return InputEntry(
        source=file.source,
        path=file.path,
        bytes=file.size,
        fingerprint=fingerprint(file, summary.block_hashes, summary.companion_hashes),
        format=summary.format,
        records=summary.records,
        companions=tuple(summary.companion_hashes),
        hints=file.hints,
        stamp=storage.strict_stamp(file.path, file.stamp),
        in_place=summary.copy_from == file.path,
        folder_fields=dict(file.folder_fields),
        lacked_fields=tuple(summary.lacked_fields),
        has_added_fields=has_added_fields or bool(summary.lacked_fields and summary.has_folder_keys),
        may_grow=file.may_grow,
        lines=summary.lines if file.may_grow else 0,
    )


def as_input_file(entry: InputEntry, now: storage.Entry) -> InputFile:
    """An entry's file, to be read again as far as it was read then."""
    kind = KINDS[entry.format] if entry.is_table else "json"
    return InputFile(
        entry.path, entry.source, entry.bytes, now.stamp, kind, named=True, hints=entry.hints, may_grow=entry.may_grow
    )


def fingerprints_now(files: Sequence[InputFile], companions: Iterable[Sequence[str]], engine: Engine) -> list[str]:
    """What reading these files would give as their fingerprints, if each looked for the same companions again."""
    companion_hashes = map(current_hashes, files, companions)
    return list(map(fingerprint, files, scan.block_hashes(files, engine), companion_hashes))


class _Doubtful(NamedTuple):
    """A file that has to be hashed, since its stamp doesn't show that it is unchanged."""

    entry: InputEntry
    file: InputFile
    stamp: str


class InputCheck:
    """Refuses input that is no longer what a run was decided on. A file is hashed only if its stamp has changed."""

    def __init__(self, run_path: str, engine: Engine) -> None:
        self._run_path = run_path
        self._engine = engine
        # The stamp that each file had when its content was last found to be right.
        self._checked: dict[str, str] = {}

    def _changed(self, entry: InputEntry, how: str) -> Refused:
        return Refused(
            f"The input is not what {self._run_path} was decided on: {entry.source} {how}. "
            f"Put {entry.path} back as it was, or make a new run."
        )

    def _stat(self, entry: InputEntry) -> storage.Entry:
        try:
            now = storage.stat(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            raise self._changed(entry, "is gone") from None
        if now.size < entry.bytes or (now.size > entry.bytes and not entry.may_grow):
            raise self._changed(entry, "has changed")
        return now

    def _is_known_unchanged(self, entry: InputEntry, now: storage.Entry, stamp: str) -> bool:
        if entry.source not in self._checked:
            return stamp == entry.stamp and not entry.companions
        # A file that is being appended to has a new stamp all the time, so it is hashed just once.
        return stamp == self._checked[entry.source] or now.size > entry.bytes

    def check(self, entries: Iterable[InputEntry]) -> list[InputFile]:
        """These entries' files, once each is known to have the content that the run read."""
        files = []
        doubtful: list[_Doubtful] = []
        for entry in entries:
            now = self._stat(entry)
            stamp = storage.strict_stamp(now.path, now.stamp)
            files.append(as_input_file(entry, now))
            if not self._is_known_unchanged(entry, now, stamp):
                doubtful.append(_Doubtful(entry, files[-1], stamp))
        companions = (each.entry.companions for each in doubtful)
        found = fingerprints_now([each.file for each in doubtful], companions, self._engine)
        for each, its_fingerprint in zip(doubtful, found, strict=True):
            if its_fingerprint != each.entry.fingerprint:
                raise self._changed(each.entry, "has changed")
            self._checked[each.entry.source] = each.stamp
        return files
