"""The folders of harnesses that write one result file a trial, among logs, and repeat them in a summary."""

import re
from collections.abc import Callable, Iterator
from posixpath import basename, dirname
from typing import NamedTuple

from pipeline.sources.files import InputFile
from pipeline.sources.importers.common import Object
from pipeline.sources.json.text import CHUNK, encode, read_record
from pipeline.sources.request import dig

_RESULT_FILE = re.compile(r"results?\.json(\.\w+)?")
# Far past any real trial or summary. A larger file is something else, and is not parsed to find that out.
_LARGEST = 64 << 20


def _read_if_result(file: InputFile, size: int) -> bytes:
    if not _RESULT_FILE.fullmatch(basename(file.path)):
        return b""
    with file.open() as stream:
        return stream.read(size)


class _Trial(NamedTuple):
    name: str
    # A hash of its result; None for a file that is cut off.
    content: int | None


def _whole(trial: object) -> _Trial:
    return _Trial(str(dig(trial, "trial_name") or dig(trial, "id") or dig(trial, "uuid")), hash(encode(trial)))


def _folders_above(path: str) -> Iterator[str]:
    while "/" in path:
        path = path.rpartition("/")[0]
        yield path


class TrialFolders(NamedTuple):
    tool: str
    trial_file: str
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
        """Whether a file begins as a trial's result does, or is named as one and ends too soon to tell."""
        head = _read_if_result(file, 256)
        if basename(file.path) == self.trial_file and len(head) < 128 and re.fullmatch(rb"(\{[^}]*)?", head.strip()):
            return True
        return re.match(rf'\s*\{{\s+"\w*id": "[^"]*",\s+"{self.second_field}"'.encode(), head) is not None

    def _results(self, files: list[InputFile]) -> tuple[dict[InputFile, _Trial], dict[InputFile, set[_Trial]]]:
        """The trial in each trial's file, and those that each summary lists."""
        trials, summaries = {}, {}
        for file in (file for file in files if _RESULT_FILE.fullmatch(basename(file.path))):
            text, result = _read_if_result(file, CHUNK), None
            if any(mark in text for mark in self.marks):
                result = read_record(text if len(text) < CHUNK else _read_if_result(file, _LARGEST))
            elif text.rstrip().endswith(b"}"):
                continue
            if not isinstance(result, dict):
                if self.opens(file):
                    trials[file] = _Trial(basename(dirname(file.path)), None)
            elif self.is_trial(result):
                trials[file] = _whole(result)
            elif self.is_summary(result) and isinstance(listed := result.get(self.summary_list) or [], list):
                summaries[file] = set(map(_whole, listed))
        return trials, summaries

    def _logs(self, files: list[InputFile], trials: dict[InputFile, _Trial], results: set[InputFile]) -> set[InputFile]:
        # A result that was copied into some other folder doesn't make that folder's files its logs, and nor does a
        # cut-off file, which may be no trial's.
        folders = ((dirname(file.path), trial) for file, trial in trials.items() if trial.content is not None)
        own = {folder for folder, trial in folders if basename(folder) == trial.name}
        homes = {dirname(file.path) for file in results}

        def is_log(file: InputFile) -> bool:
            above = list(_folders_above(file.path))
            if file in results:
                return not own.isdisjoint(above[1:])
            logs = (folder for folder in above if basename(folder) in self.log_folders)
            return not own.isdisjoint(above) or any(homes & {*_folders_above(log)} for log in logs)

        return set(filter(is_log, files))

    def side_files(self, files: list[InputFile]) -> Iterator[tuple[InputFile, str]]:
        """Each trial counts once: from its own file, or from the summary if that has a trial with no whole file."""
        trials, summaries = self._results(files)
        if not summaries and all(trial.content is None for trial in trials.values()):
            return
        below: dict[str, dict[InputFile, _Trial]] = {dirname(file.path): {} for file in summaries}
        for file, trial in trials.items():
            for folder in below.keys() & _folders_above(file.path):
                below[folder][file] = trial
        for summary, listed in summaries.items():
            own, names = below[dirname(summary.path)], {trial.name for trial in listed}
            if names <= {trial.name for trial in own.values() if trial.content is not None}:
                yield summary, f"a {self.tool} summary, whose trials have their own files"
                continue
            # A file that disagrees with the summary is read too, and the rules for duplicates apply.
            for file, trial in own.items():
                if trial in listed or (trial.content is None and trial.name in names):
                    yield file, f"a {self.tool} trial that is read from {summary.source}"
        logs = self._logs(files, trials, {*trials, *summaries})
        yield from ((file, f"a log or configuration of a {self.tool} trial") for file in files if file in logs)
