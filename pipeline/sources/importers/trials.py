"""The folders of harnesses that write one result file a trial, among logs, and repeat them in a summary."""

import re
from collections.abc import Callable, Iterator
from posixpath import basename, dirname
from typing import NamedTuple

from pipeline.sources.files import InputFile
from pipeline.sources.importers.common import Object
from pipeline.sources.json_text import CHUNK, read_record
from pipeline.sources.request import dig

_RESULT_FILE = re.compile(r"results?\.json(\.\w+)?")
# Far past any real trial or summary. A larger file is something else, and is not parsed to find that out.
_LARGEST = 64 << 20


def _read_if_result(file: InputFile, size: int) -> bytes:
    if not _RESULT_FILE.fullmatch(basename(file.path)):
        return b""
    with file.open() as stream:
        return stream.read(size)


def _name(trial: object) -> str:
    return str(dig(trial, "trial_name") or dig(trial, "id") or dig(trial, "uuid"))


def _folders_above(path: str) -> Iterator[str]:
    while "/" in path:
        path = path.rpartition("/")[0]
        yield path


class TrialFolders(NamedTuple):
    tool: str
    is_trial: Callable[[Object], bool]
    is_summary: Callable[[Object], bool]
    # The summary's list of trials.
    summary_list: str
    # Only a file with one of these near its start is worth parsing.
    marks: tuple[bytes, ...]
    # The field that follows the id at the start of a trial's file.
    second_field: str
    log_folders: frozenset[str]

    def opens(self, file: InputFile) -> bool:
        """Whether a file begins as a trial's result does, however it goes on."""
        opening = rf'\s*\{{\s+"\w*id": "[^"]*",\s+"{self.second_field}"'.encode()
        return re.match(opening, _read_if_result(file, 256)) is not None

    def _results(self, files: list[InputFile]) -> tuple[dict[InputFile, str], dict[InputFile, set[str]]]:
        """Each trial's file with the trial's name, and each summary with the names that it lists."""
        trials, summaries = {}, {}
        for file in files:
            text = _read_if_result(file, CHUNK)
            if not any(mark in text for mark in self.marks):
                continue
            result = read_record(text if len(text) < CHUNK else _read_if_result(file, _LARGEST))
            if not isinstance(result, dict):
                if self.opens(file):
                    trials[file] = basename(dirname(file.path))
            elif self.is_trial(result):
                trials[file] = _name(result)
            elif self.is_summary(result) and isinstance(listed := result.get(self.summary_list) or [], list):
                summaries[file] = set(map(_name, listed))
        return trials, summaries

    def side_files(self, files: list[InputFile]) -> Iterator[tuple[InputFile, str]]:
        trials, summaries = self._results(files)
        if not (trials or summaries):
            return
        # A result that was copied into some other folder doesn't make that folder's files its logs.
        trial_folders = {dirname(file.path) for file, name in trials.items() if basename(dirname(file.path)) == name}
        homes = {dirname(file.path) for file in (*trials, *summaries)}
        names_below: dict[str, set[str]] = {dirname(file.path): set() for file in summaries}
        for file, name in trials.items():
            for folder in names_below.keys() & _folders_above(file.path):
                names_below[folder].add(name)
        for file in files:
            above = list(_folders_above(file.path))
            if file in trials or file in summaries:
                is_log = not trial_folders.isdisjoint(above[1:])
            else:
                logs = (folder for folder in above if basename(folder) in self.log_folders)
                is_log = not trial_folders.isdisjoint(above) or any(homes & {*_folders_above(log)} for log in logs)
            if is_log:
                yield file, f"a log or configuration of a {self.tool} trial"
            # A summary that lists any other trial is read, and what it repeats is then a duplicate.
            elif file in summaries and summaries[file] <= names_below[above[0]]:
                yield file, f"a {self.tool} summary, whose trials have their own files"
