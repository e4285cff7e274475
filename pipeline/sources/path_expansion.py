"""One entry of `input.path`, which is a file, a folder or a pattern, as the files that it stands for."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from posixpath import basename, dirname

from pipeline import storage
from pipeline.errors import Refused, did_you_mean

_WILDCARD = re.compile(r"[*?\[]")


class NoFiles(Refused):
    """The input has no file to read, which for a series only means that there is nothing new."""

    def __init__(self, message: str, *, has_other_files: bool = False) -> None:
        super().__init__(message)
        self.has_other_files = has_other_files


@dataclass(frozen=True)
class Expansion:
    """What one path stands for."""

    # The folder that was given, the one in which a pattern begins, or the one that holds a given file.
    root: str
    entries: list[storage.Entry]
    is_single_file: bool = False
    # By path: the folders that were left out, and why.
    left_out: dict[str, str] = field(default_factory=dict)
    # One of these may be all that a trial left.
    empty_folders: list[storage.Entry] = field(default_factory=list)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a glob pattern names this file, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _parts_below(root: str, path: str) -> list[str]:
    return path[len(root) :].strip("/").split("/")


def _is_folder(path: str) -> bool:
    if storage.is_remote(path):
        return not storage.exists(path) and any(storage.walk(path))
    return os.path.isdir(path)


def _run_folders(entries: Iterable[storage.Entry]) -> list[str]:
    manifests = (entry.path for entry in entries if basename(entry.path) == "manifest.json")
    marks = (b'"format_version"', b'"decisions"')
    return [dirname(path) for path in manifests if all(mark in storage.read(path) for mark in marks)]


def _pattern_root(given: str, path: str) -> str:
    """The folder in which a pattern begins. Refuses a path that is no pattern, or begins in no folder."""
    root = path
    while _WILDCARD.search(root) and not os.path.isdir(root):
        root = dirname(root)
    if root == path or not _is_folder(root):
        neighbours = os.listdir(dirname(path)) if os.path.isdir(dirname(path)) else []
        hint = did_you_mean(basename(path), neighbours) or " Check the path."
        # In S3 a folder is gone when its last object is.
        refusal = NoFiles if storage.is_remote(path) else Refused
        raise refusal(f"input.path={given} does not exist.{hint}")
    return root


def _below(given: str, root: str, pattern: list[str]) -> Expansion:
    """The files below a folder that match a pattern; with no pattern, all of them."""
    left_out = {}
    asked_for = [part for part in pattern if part.startswith("_")]

    def is_left_out(folder: str) -> bool:
        name = basename(folder)
        if not name.startswith("_") or any(fnmatchcase(name, part) for part in asked_for):
            return False
        # Spark's unfinished attempts and Delta's log lie in such folders.
        left_out[folder] = "a folder whose name starts with _"
        return True

    entries = list(storage.walk(root, is_left_out, empty_folders=True))
    runs = _run_folders(entries)
    if root in runs and not pattern:
        raise Refused(f"input.path={given} is a run folder. Give the rollouts that it was made from.")
    runs = [run for run in runs if run != root]
    left_out |= dict.fromkeys(runs, "a run folder")
    inside_runs = tuple(f"{run}/" for run in runs)
    entries = [entry for entry in entries if not entry.path.startswith(inside_runs)]
    if pattern:
        entries = [entry for entry in entries if _matches(_parts_below(root, entry.path), pattern)]
    files = [entry for entry in entries if not storage.is_folder_entry(entry.path)]
    if pattern and not files:
        raise NoFiles(f"input.path={given} matches no file. Check the pattern.")
    empty_folders = [entry for entry in entries if storage.is_folder_entry(entry.path)]
    return Expansion(root, files, left_out=left_out, empty_folders=empty_folders)


def expand(given: str) -> Expansion:
    """A path that exists is never taken for a pattern. Run folders, and folders that start with `_`, are left out."""
    path = storage.absolute(given)
    if _is_folder(path):
        return _below(given, path, [])
    if not storage.exists(path):
        root = _pattern_root(given, path)
        return _below(given, root, _parts_below(root, path))
    if not storage.is_remote(path) and not os.path.isfile(path):
        raise Refused(f"input.path={given} is a pipe or device, and Admit reads its input twice. Save it first.")
    return Expansion(dirname(path), [storage.stat(path)], is_single_file=True)
