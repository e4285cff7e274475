"""From `input.path` to the files to read, in arrival order."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from posixpath import basename
from typing import NamedTuple

from pipeline import storage
from pipeline.errors import Refused, did_you_mean
from pipeline.sources.files import KINDS, InputFile, Kind, suffixes
from pipeline.sources.folder_fields import FolderValue, fields_in, with_pattern_values
from pipeline.sources.importers import Listing, registry
from pipeline.sources.path_expansion import Expansion, NoFiles, expand
from pipeline.sources.tasks import FileSummary
from pipeline.values import escape_surrogates
from pipeline.wording import setting

_DIGITS = re.compile("[0-9]+")
_NAMED_IN_A_REFUSAL = 3


@dataclass(frozen=True)
class Discovery:
    """The files to read, and those that are not read."""

    files: list[InputFile]
    # By source name: why it is not read.
    passed_over: dict[str, str]
    # Those of them that hold something, in a form that Admit doesn't read.
    unrecognised: dict[str, str] = field(default_factory=dict)

    def refuse_if_unrecognised(self, summaries: Sequence[FileSummary]) -> None:
        """Refuse input that gave no record, unless it is really empty. `summaries` are those of its scan."""
        if any(summary.records for summary in summaries):
            return
        on_reading = {self.files[each.file].source: each.passed_over for each in summaries if each.passed_over}
        if on_reading or self.unrecognised:
            raise Refused(
                f"The input holds no record that Admit recognises.{_list_passed_over(on_reading | self.unrecognised)} "
                "Save one object for each rollout, with a reward and a termination_reason, or name your own fields, "
                f"as in {setting('input.columns.reward', 'score')}."
            )


def _list_passed_over(reasons: Mapping[str, str]) -> str:
    if not reasons:
        return ""
    listed = ", ".join(f"{source} ({why})" for source, why in islice(reasons.items(), _NAMED_IN_A_REFUSAL))
    others = len(reasons) - _NAMED_IN_A_REFUSAL
    return f" Passed over: {listed}" + (f", and {others:,} more." if others > 0 else ".")


def natural_order(name: str) -> tuple[str, str]:
    """A sort key by which numbers compare by value, and a folder's files stay together."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(40), name).replace("/", "\0"), name


class _Names:
    """What a path says of its file, seen from the innermost folder that holds all the input."""

    def __init__(self, expansions: Sequence[Expansion]) -> None:
        roots = [each.root.rstrip("/").split("/") for each in expansions]
        shared_parts = takewhile(lambda parts: len(set(parts)) == 1, zip(*roots, strict=False))
        self._depth = len(list(shared_parts))
        # That folder's own name counts if it was given, and not if it merely holds what was.
        was_given = any(
            len(root) == self._depth and not each.is_single_file for root, each in zip(roots, expansions, strict=True)
        )
        self._first_with_fields = self._depth - 1 if was_given else self._depth

    def source(self, path: str) -> str:
        return escape_surrogates("/".join(path.split("/")[self._depth :]))

    def fields(self, path: str) -> dict[str, FolderValue]:
        *folders, name = escape_surrogates(path).split("/")
        return fields_in(folders[self._first_with_fields :], name)


def _forced_kind(format: str) -> Kind | None:
    known = ("auto", *KINDS, *registry.names())
    if format not in known:
        raise Refused(f"input.format={format} is not a format.{did_you_mean(format, known)} Known: {', '.join(known)}.")
    return None if format == "auto" else KINDS.get(format, "json")


def _kind_by_name(path: str, format: str) -> Kind | None:
    extension, _ = suffixes(path)
    return "json" if extension in registry.extensions(format) else KINDS.get(extension)


def _identity(path: str) -> object:
    """Equal for two paths that lead to one file."""
    found = os.stat(path)
    return (found.st_dev, found.st_ino) if found.st_nlink > 1 else os.path.realpath(path)


def _precedence(file: InputFile) -> tuple[int, int]:
    """Of the paths to one file, the one that says most of its records is read, and then the one with fewest links."""
    parts = file.path.split("/")
    links = sum(os.path.islink("/".join(parts[:end])) for end in range(1, len(parts) + 1))
    return -len(file.folder_fields), links


def _extra_paths(files: Sequence[InputFile]) -> dict[str, str]:
    """By source name: the paths that lead to a file which is read by another, such as a `latest` link."""
    by_stamp: dict[str, list[InputFile]] = {}
    for file in files:
        if not storage.is_remote(file.path):
            by_stamp.setdefault(file.stamp, []).append(file)
    extra = {}
    # Paths to one file have one stamp, so no other path needs a closer look.
    for alike in (group for group in by_stamp.values() if len(group) > 1):
        chosen: dict[object, InputFile] = {}
        for file in sorted(alike, key=_precedence):
            first = chosen.setdefault(_identity(file.path), file)
            if first is not file:
                extra[file.source] = f"the same file as {first.source}"
    return extra


class _ByKind(NamedTuple):
    readable: list[InputFile]
    # These have the kind `json`, in case an importer claims one.
    others: list[InputFile]
    # By source name: why each of the others is not read.
    reasons: dict[str, str]


def _by_kind(expansions: Sequence[Expansion], names: _Names, format: str, forced: Kind | None) -> _ByKind:
    """The files of a kind that is to be read. A file that was given by name is read whatever its extension."""
    named = {each.entries[0].path for each in expansions if each.is_single_file}
    entries = {entry.path: entry for each in expansions for entry in each.entries}
    format_replaces_extensions = format in KINDS and not any(_kind_by_name(path, format) for path in entries)
    found = _ByKind([], [], {})
    for path in sorted(entries, key=natural_order):
        source = names.source(path)
        kind = _kind_by_name(path, format)
        if path in named or (format_replaces_extensions and not basename(path).startswith("_")):
            kind = forced or kind
        if kind is None and path in named:
            raise Refused(f"{source} has no extension that Admit knows. Say what it is, as in input.format=jsonl.")
        entry = entries[path]
        fields = tuple(names.fields(path).items())
        if kind is not None and forced in (None, kind):
            found.readable.append(
                InputFile(path, source, entry.size, entry.stamp, kind, named=path in named, folder_fields=fields)
            )
        else:
            found.others.append(InputFile(path, source, entry.size, entry.stamp, "json", folder_fields=fields))
            found.reasons[source] = "not a kind of file that Admit reads" if kind is None else f"not {format}"
    return found


def _empty_folders(expansions: Sequence[Expansion], names: _Names) -> list[InputFile]:
    """Each empty folder once, as an empty file that an importer may claim."""
    stamps = {entry.path: entry.stamp for each in expansions for entry in each.empty_folders}
    folders = [
        InputFile(path, names.source(path), 0, stamp, "json", folder_fields=tuple(names.fields(path).items()))
        for path, stamp in stamps.items()
    ]
    extra_paths = _extra_paths(folders)
    return [folder for folder in folders if folder.source not in extra_paths]


def discover(
    paths: Sequence[str],
    format: str = "auto",
    path_fields: str | None = None,
    done_with: Callable[[Sequence[InputFile]], Collection[str]] = lambda files: (),
) -> Discovery:
    """The files that these `input` settings stand for, each once. Refuses if there is none to read.

    `done_with` is shown all the files, and gives the source names of those to leave out without opening them.
    """
    forced = _forced_kind(format)
    expansions = [expand(path) for path in paths]
    names = _Names(expansions)
    found = _by_kind(expansions, names, format, forced)
    extra_paths = _extra_paths(found.readable) | _extra_paths(found.others)
    readable = [file for file in found.readable if file.source not in extra_paths]
    others = [file for file in found.others if file.source not in extra_paths]
    empty_folders = _empty_folders(expansions, names)
    left_out = done_with([*readable, *others, *empty_folders])
    readable = [file for file in readable if file.source not in left_out]
    others = [file for file in others if file.source not in left_out]
    empty_folders = [folder for folder in empty_folders if folder.source not in left_out]
    listing = registry.select(Listing(readable, others, empty_folders), format)
    files = sorted(listing.files, key=lambda file: natural_order(file.path))
    passed_over = {names.source(folder): why for each in expansions for folder, why in each.left_out.items()}
    passed_over |= found.reasons | extra_paths | listing.passed_over
    for file in files:  # An importer may have claimed one of those.
        passed_over.pop(file.source, None)
    unrecognised = {file.source: found.reasons[file.source] for file in others if file.size}
    if not files:
        raise NoFiles(
            f"input.path={', '.join(paths)} holds no rollout files.{_list_passed_over(passed_over)} Admit reads "
            ".jsonl, .json, .parquet, .csv, .tsv and other tools' result files, also as .gz or .zst. For another "
            "extension, set input.format.",
            has_other_files=bool(unrecognised),
        )
    return Discovery([with_pattern_values(file, path_fields) for file in files], passed_over, unrecognised)


def refuse_if_changed(files: Iterable[InputFile]) -> None:
    """Refuse if any of these files is no longer as it was when it was found."""
    for file in files:
        try:
            now = storage.stat(file.path)
        except FileNotFoundError:
            if os.path.islink(file.path):
                raise Refused(
                    f"{file.source} is a link to {os.readlink(file.path)}, which does not exist. "
                    "Put that file back, or remove the link."
                ) from None
            change = "was removed"
        else:
            if now.stamp == file.stamp:
                continue
            change = "grew" if now.size > file.size else "shrank" if now.size < file.size else "was replaced"
        raise Refused(f"{file.source} {change} during the run, so nothing was written. Run again once it is complete.")
