"""From `input.path` to the files to read, in arrival order."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from posixpath import basename, commonpath, dirname

from pipeline import storage
from pipeline.errors import Refused, did_you_mean
from pipeline.sources import importers
from pipeline.sources.files import KINDS, InputFile, Kind, suffixes

_DIGITS = re.compile("[0-9]+")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Discovery:
    files: list[InputFile]
    # Source name to why it is not read.
    passed_over: dict[str, str]


def natural_order(name: str) -> tuple[str, str]:
    """Numbers compare by value, and a folder's files stay together."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(40), name).replace("/", "\0"), name


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a glob pattern names this file, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _is_folder(path: str) -> bool:
    return not storage.exists(path) and any(storage.walk(path)) if storage.is_remote(path) else os.path.isdir(path)


def _run_folders(entries: Iterable[storage.Entry]) -> list[str]:
    manifests = (entry.path for entry in entries if basename(entry.path) == "manifest.json")
    marks = (b'"format_version"', b'"decisions"')
    return [dirname(path) for path in manifests if all(mark in storage.read(path) for mark in marks)]


def _expand(given: str) -> tuple[str, list[storage.Entry], list[str]]:
    """The folder that names are relative to, the files, and the run folders that were left out."""
    path = storage.absolute(given)
    root, pattern = path, []
    if not _is_folder(path):
        if storage.exists(path):
            if not storage.is_remote(path) and not os.path.isfile(path):
                raise Refused(
                    f"input.path={given} is a pipe or device, and Admit reads its input twice. Save it first."
                )
            return dirname(path), [storage.stat(path)], []
        while _WILDCARD.search(root) and not (os.path.isdir(root) and root != path):
            root = dirname(root)
        pattern = path[len(root) :].strip("/").split("/")
        if root == path or not _is_folder(root):
            beside = os.listdir(dirname(path)) if os.path.isdir(dirname(path)) else []
            raise Refused(
                f"input.path={given} does not exist.{did_you_mean(basename(path), beside) or ' Check the path.'}"
            )
    entries = list(storage.walk(root))
    runs = [run for run in _run_folders(entries) if run != root or not pattern]
    if root in runs:
        raise Refused(f"input.path={given} is a run folder. Give the rollouts that it was made from.")
    inside_runs = tuple(f"{run}/" for run in runs)
    entries = [entry for entry in entries if not entry.path.startswith(inside_runs)]
    if pattern:
        entries = [entry for entry in entries if _matches(entry.path[len(root) :].strip("/").split("/"), pattern)]
        if not entries:
            raise Refused(f"input.path={given} matches no file. Check the pattern.")
    return root, entries, runs


def _forced_kind(format: str) -> Kind | None:
    if format not in (known := ("auto", *KINDS, *importers.NAMES)) or format == "eval":
        raise Refused(f"input.format={format} is not a format.{did_you_mean(format, known)} Known: {', '.join(known)}.")
    return None if format == "auto" else KINDS.get(format, "json")


def discover(paths: Sequence[str], format: str = "auto") -> Discovery:
    forced = _forced_kind(format)
    expanded = [_expand(path) for path in paths]
    roots = [root for root, _, _ in expanded]
    mixed = len({storage.is_remote(root) for root in roots}) > 1
    # `commonpath` folds the two slashes of s3://, so the prefix is measured in path segments.
    shared = 0 if mixed else len(commonpath(roots).rstrip("/").split("/")) + storage.is_remote(roots[0])

    def source_of(path: str) -> str:
        return "/".join(path.split("/")[shared:]).encode(errors="backslashreplace").decode()

    named = set(map(storage.absolute, paths))
    passed_over = {source_of(run): "a run folder" for _, _, runs in expanded for run in runs}
    files: dict[str, InputFile] = {}
    entries = {entry.path: entry for _, found, _ in expanded for entry in found}
    for path, size, stamp in sorted(entries.values(), key=lambda entry: natural_order(entry.path)):
        source, kind = source_of(path), KINDS.get(suffixes(path)[0])
        if path in named:
            kind = forced or kind
            if kind is None:
                raise Refused(f"{source} has no extension that Admit knows. Say what it is, as in input.format=jsonl.")
        elif forced and kind and kind != forced:
            passed_over[source] = f"not {format}"
            continue
        elif kind is None and format in KINDS and not any(suffixes(other)[0] in KINDS for other in entries):
            kind = forced
        # A link such as `latest` would otherwise count its records twice.
        identity = path if storage.is_remote(path) or not os.path.islink(path) else os.path.realpath(path)
        if kind is None:
            passed_over[source] = "not a kind of file that Admit reads"
        elif identity in files or (identity != path and identity in entries):
            passed_over[source] = "a link to another input"
        else:
            files[identity] = InputFile(path, source, size, stamp, kind, path in named)
    side_files = importers.side_files(list(files.values()), format)
    chosen = [file for file in files.values() if file.source not in side_files]
    if not chosen:
        raise Refused(
            f"input.path={', '.join(paths)} holds no rollout files. Admit reads .jsonl, .json, .parquet, .csv, .tsv "
            "and .eval files, also as .gz or .zst. For another extension, set input.format."
        )
    return Discovery(chosen, passed_over | side_files)


def refuse_if_changed(files: Iterable[InputFile]) -> None:
    for file in files:
        try:
            now = storage.stat(file.path)
        except FileNotFoundError:
            change = "was removed"
        else:
            if now.stamp == file.stamp:
                continue
            change = "grew" if now.size > file.size else "shrank" if now.size < file.size else "was replaced"
        raise Refused(f"{file.source} {change} during the run, so nothing was written. Run again once it is complete.")
