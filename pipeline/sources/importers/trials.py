"""Harnesses that write a folder for each trial, with one result file among logs, and may repeat them in a summary."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import islice
from posixpath import basename, dirname
from typing import NamedTuple

from pipeline import storage
from pipeline.sources.companion_files import read_object
from pipeline.sources.files import InputFile
from pipeline.sources.importers.ids import is_uuid, run_id_from
from pipeline.sources.importers.listing import Listing, first_bytes, folders_above, plain_name, whole_object
from pipeline.sources.importers.protocol import Importer
from pipeline.sources.json.text import CHUNK, encode
from pipeline.sources.request import dig
from pipeline.vocabulary import Record

_RESULT_NAMES = ("result.json", "results.json")
# A result that is cut off sooner than this may not have come to the field that would show what it is.
_TOO_SHORT_TO_TELL = 128


@dataclass(frozen=True, kw_only=True)
class TrialLayout:
    """How one harness lays out a job."""

    # The harness's name in messages, and its importer's name.
    tool: str
    importer: str
    # The name of a trial's result, and of the job's summary.
    result_file: str
    is_trial: Callable[[Record], bool]
    is_summary: Callable[[Record], bool]
    # The summary's list of trials.
    summary_list: str
    # Only a file with one of these near its start is worth parsing.
    marks: tuple[bytes, ...]
    # The field that follows the id at the start of a trial's result.
    second_field: str
    # The files in a job's folder that may give its id, the best first, each with the field that holds it.
    job_ids: dict[str, str]
    # The other files in a job's folder.
    job_files: tuple[str, ...]
    # How many folders a trial's usually lies below its job's, and how many it may.
    depth: int
    max_depth: int
    trial_name: re.Pattern[str]
    log_folders: frozenset[str]
    # What a trial that has started has in its folder, besides logs. These files don't change as it goes on.
    start_files: tuple[str, ...]
    # Whether the first of those is a trial's, wherever it lies. None if its content can't show that.
    is_start: Callable[[Record], bool] | None = None

    def begins_as_trial(self, file: InputFile) -> bool:
        """Whether a file begins as a trial's result does, or is named as one and ends too soon to tell."""
        if plain_name(file) not in _RESULT_NAMES:
            return False
        head = first_bytes(file, 2 * _TOO_SHORT_TO_TELL)
        is_short = len(head) < _TOO_SHORT_TO_TELL and re.fullmatch(rb"(\{[^}]*)?", head.strip()) is not None
        if is_short and plain_name(file) == self.result_file:
            return True
        opening = rf'\s*\{{\s*("schema_version": ?\d+,\s*)?"\w*id": ?"[^"]*",\s*"{self.second_field}"'
        return re.match(opening.encode(), head) is not None

    def folder_of(self, claimed: InputFile) -> str:
        """The folder of the trial with no result that a claimed file stands for."""
        named_as_trials = (
            folder for folder in folders_above(claimed.path) if self.trial_name.fullmatch(basename(folder))
        )
        is_start = basename(claimed.path) == self.start_files[0] and self.is_start is not None
        return dirname(claimed.path) if is_start else next(named_as_trials)


class TrialImporter(Importer):
    """What the importers of such harnesses share. A subclass gives `name`, `layout` and `read`."""

    layout: TrialLayout

    def recognises(self, first: Record) -> bool:
        """A trial's result, or a job's summary."""
        return self.layout.is_trial(first) or self.layout.is_summary(first)

    def holds_one_rollout(self, file: InputFile) -> bool:
        """A trial's result does; a job's summary doesn't."""
        return self.layout.begins_as_trial(file)

    def is_global_id(self, trajectory_id: str) -> bool:
        """These harnesses give each trial a UUID."""
        return is_uuid(trajectory_id)

    def select(self, listing: Listing) -> None:
        """Have each trial read once, with its job's id: from its result, a summary or, lacking both, its folder."""
        telling_names = {*_RESULT_NAMES, *self.layout.job_ids, self.layout.start_files[0]}
        if any(plain_name(file) in telling_names for file in listing.files):
            _TrialSelection(self.layout, listing).apply()


class _Trial(NamedTuple):
    name: str
    id: str
    # A hash of its result; None for a file that is cut off.
    content: int | None


class _Job(NamedTuple):
    folder: str
    id: str


def _whole_trial(result: object) -> _Trial:
    trial_id = dig(result, "id") or dig(result, "uuid")
    name = dig(result, "trial_name")
    return _Trial(str(name or trial_id), str(trial_id or name), hash(encode(result)))


class _TrialSelection:
    """One harness's files in one input."""

    def __init__(self, layout: TrialLayout, listing: Listing) -> None:
        self._layout = layout
        self._listing = listing
        self._trials: dict[InputFile, _Trial] = {}
        self._summaries: dict[InputFile, set[_Trial]] = {}
        self._written_job_id = cache(self._read_job_id)
        # For the folders of jobs that wrote no id.
        self._made_job_ids: dict[str, str] = {}
        for file in listing.files:
            if plain_name(file) in _RESULT_NAMES:
                self._look_at_result(file)
        # A result that was copied into some other folder doesn't make that a trial's folder, and nor does a cut-off
        # file, which may be no trial's.
        self._finished_folders = {
            dirname(file.path)
            for file, trial in self._trials.items()
            if trial.content is not None and basename(dirname(file.path)) == trial.name
        }
        self._job_folders_with_results = set(map(self._job_folder_above, self._finished_folders))

    def apply(self) -> None:
        jobs = {file: self._job_above(dirname(file.path), trial.id) for file, trial in self._trials.items()}
        for file, listed in self._summaries.items():
            jobs[file] = self._job_at(dirname(file.path), min((trial.id for trial in listed), default=""))
        known = {(jobs[file].id, trial.name) for file, trial in self._trials.items()}
        known |= {(jobs[file].id, trial.name) for file, listed in self._summaries.items() for trial in listed}
        unfinished = self._unfinished_folders()
        for folder, file in unfinished.items():
            job = self._job_above(folder, basename(folder))
            if (job.id, basename(folder)) not in known:
                self._listing.claim(file, self._layout.importer)
                jobs[file] = job

        for file, job in jobs.items():
            self._listing.set_run_id(file, job.id)
            # The importer looks there for what the job says of all its trials.
            self._listing.set_companions(file, [f"{job.folder}/{next(iter(self._layout.job_ids))}"])
        self._choose_between_summaries_and_results()
        if self._summaries or unfinished or any(trial.content is not None for trial in self._trials.values()):
            self._pass_over_logs(jobs, set(unfinished))

    def _look_at_result(self, file: InputFile) -> None:
        layout = self._layout
        head = first_bytes(file, CHUNK)
        result = None
        if any(mark in head for mark in layout.marks):
            result = whole_object(file)
        elif head.rstrip().endswith(b"}"):
            return
        if result is None:
            if layout.begins_as_trial(file):
                name = basename(dirname(file.path))
                self._trials[file] = _Trial(name, name, None)
        elif layout.is_trial(result):
            self._trials[file] = _whole_trial(result)
        elif layout.is_summary(result):
            listed = result.get(layout.summary_list) or []
            if isinstance(listed, list):
                self._summaries[file] = set(map(_whole_trial, listed))

    def _read_job_id(self, folder: str) -> str | None:
        for name, field in self._layout.job_ids.items():
            document = read_object(f"{folder}/{name}") or {}
            is_of_job = name != self._layout.result_file or self._layout.is_summary(document)
            if is_of_job and document.get(field):
                return str(document[field])
        return None

    def _job_at(self, folder: str, first_trial: str) -> _Job:
        """A job that wrote no id is known by the first of its trials."""
        made = self._made_job_ids.setdefault(folder, run_id_from(self._layout.importer, first_trial))
        return _Job(folder, self._written_job_id(folder) or made)

    def _job_above(self, trial_folder: str, first_trial: str) -> _Job:
        return self._job_at(self._job_folder_above(trial_folder), first_trial)

    def _job_folder_above(self, trial_folder: str) -> str:
        above = list(islice(folders_above(trial_folder), self._layout.max_depth))
        with_id = next((folder for folder in above if self._written_job_id(folder)), None)
        usual = above[: self._layout.depth] or [trial_folder]
        return with_id or usual[-1]

    def _unfinished_folders(self) -> dict[str, InputFile]:
        """The folders of trials that have no result, each with a file or empty folder to stand for it."""
        layout = self._layout
        candidates: dict[str, dict[str, InputFile]] = defaultdict(dict)
        for file in (*self._listing.files, *self._listing.others, *self._listing.empty_folders):
            above = list(folders_above(file.path))
            if not self._finished_folders.isdisjoint(above):
                continue
            named_as_trials = [folder for folder in above if layout.trial_name.fullmatch(basename(folder))]
            if basename(file.path) == layout.start_files[0]:
                named_as_trials.append(above[0])
            for folder in named_as_trials:
                candidates[folder][file.path.removeprefix(f"{folder}/")] = file

        unfinished = {folder: files for folder, files in candidates.items() if self._is_unfinished(folder, files)}
        return {
            folder: next((files[name] for name in layout.start_files if name in files), files[min(files)])
            for folder, files in unfinished.items()
            if unfinished.keys().isdisjoint(folders_above(folder))
        }

    def _is_unfinished(self, folder: str, files: dict[str, InputFile]) -> bool:
        layout = self._layout
        if not self._has_started(folder, files):
            return False
        has_result = any(name.startswith(layout.result_file) for name in files)
        # A pattern in `input.path` may have left the result out.
        return not has_result and not storage.exists(f"{folder}/{layout.result_file}")

    def _has_started(self, folder: str, files: dict[str, InputFile]) -> bool:
        layout = self._layout
        start = files.get(layout.start_files[0])
        if start is not None and layout.is_start is not None and layout.is_start(whole_object(start) or {}):
            return True
        is_empty = "" in files
        has_trial_files = any(name in layout.start_files or name.split("/")[0] in layout.log_folders for name in files)
        if not (is_empty or has_trial_files) or not layout.trial_name.fullmatch(basename(folder)):
            return False
        job_folder = self._job_folder_above(folder)
        return job_folder in self._job_folders_with_results or self._written_job_id(job_folder) is not None

    def _choose_between_summaries_and_results(self) -> None:
        """A summary is read only if it has a trial with no whole result, and then in place of those that it repeats."""
        tool = self._layout.tool
        below: dict[str, dict[InputFile, _Trial]] = {dirname(file.path): {} for file in self._summaries}
        for file, trial in self._trials.items():
            for folder in below.keys() & folders_above(file.path):
                below[folder][file] = trial
        for summary, listed in self._summaries.items():
            results = below[dirname(summary.path)]
            names = {trial.name for trial in listed}
            if names <= {trial.name for trial in results.values() if trial.content is not None}:
                self._listing.pass_over(summary, f"a {tool} summary, whose trials have their own files")
                continue
            # A result that disagrees with the summary is read too, and the rules for duplicates apply.
            for file, trial in results.items():
                if trial in listed or (trial.content is None and trial.name in names):
                    self._listing.pass_over(file, f"a {tool} trial that is read from {summary.source}")

    def _pass_over_logs(self, jobs: dict[InputFile, _Job], unfinished_folders: set[str]) -> None:
        layout = self._layout
        trial_folders = self._finished_folders | unfinished_folders
        results = {file.path for file in (*self._trials, *self._summaries)}
        with_results = set(map(dirname, results))
        claimed = {file.path for file in jobs} - results
        job_files = {f"{job.folder}/{name}" for job in jobs.values() for name in layout.job_files}

        def is_log(path: str) -> bool:
            above = list(folders_above(path))
            if path in results:  # The agent may have made it.
                return not trial_folders.isdisjoint(above[1:])
            if path in job_files or not trial_folders.isdisjoint(above):
                return True
            log_folders = (folder for folder in above if basename(folder) in layout.log_folders)
            return any(not with_results.isdisjoint(folders_above(folder)) for folder in log_folders)

        for file in self._listing.files:
            if file.path not in claimed and is_log(file.path):
                self._listing.pass_over(file, f"a log or configuration of a {layout.tool} job")
