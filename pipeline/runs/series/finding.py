"""Finding a series' input files, without looking into the folders of other tools' jobs that it has finished with.

To choose among a job's files, an importer parses its results. A folder directly below the input is therefore
*settled* once all its records are judged, if they are all imported and none needs a file from outside it. While
none of its files changes, the importers are not shown it.
"""

from collections.abc import Collection, Iterable, Sequence

from pipeline.config.settings import Settings
from pipeline.runs.destination import refuse_if_it_holds_input
from pipeline.runs.keys import digest
from pipeline.runs.manifest import InputEntry
from pipeline.runs.series.history import History
from pipeline.sources.discovery import Discovery, discover
from pipeline.sources.files import InputFile
from pipeline.sources.path_expansion import NoFiles, expand


def _has_files(path: str) -> bool:
    try:
        expand(path)
    except NoFiles:
        return False
    return True


def _needs_only_its_folder(entry: InputEntry, file: InputFile) -> bool:
    too_far_up = "../" * file.source.count("/")
    return bool(entry.companions) and not any(name.startswith(too_far_up) for name in entry.companions)


class InputFinder:
    """Finds the input for one call, and afterwards says which folders that call has settled."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._settled = {
            folder: its_digest
            for run in history.runs
            for folder, its_digest in run.manifest.in_series.settled_folders.items()
        }
        self._unsettled: dict[str, list[InputFile]] = {}

    @staticmethod
    def _digest(files: Sequence[InputFile]) -> str:
        return digest([(file.path, file.stamp) for file in files])

    def _in_settled_folders(self, files: Sequence[InputFile]) -> set[str]:
        by_folder: dict[str, list[InputFile]] = {}
        for file in files:
            if "/" in file.source:
                by_folder.setdefault(file.source.partition("/")[0], []).append(file)
        sources: set[str] = set()
        for folder, its_files in by_folder.items():
            if folder in self._settled and self._settled[folder] == self._digest(its_files):
                sources.update(file.source for file in its_files)
            else:
                self._unsettled[folder] = its_files
        return sources

    def _discover(self, paths: Sequence[str], settings: Settings) -> Discovery:
        self._unsettled.clear()
        try:
            return discover(paths, settings.input.format, settings.input.path_fields, self._in_settled_folders)
        except NoFiles as refusal:
            if refusal.has_other_files and not self._history.runs:
                raise
        # One of several paths may have no files while the others have.
        with_files = [path for path in paths if _has_files(path)] if len(paths) > 1 else []
        if 0 < len(with_files) < len(paths):
            return self._discover(with_files, settings)
        return Discovery([], {})

    def find(self, settings: Settings) -> Discovery:
        """There may be no files: they may be deleted once they are done with, or not have been written yet."""
        paths = settings.input.path or ()
        refuse_if_it_holds_input(self._history.folder, paths)
        return self._discover(paths, settings)

    def newly_settled(self, entries: Iterable[InputEntry], with_waiting: Collection[str]) -> dict[str, str]:
        """A digest of each folder that is settled after a call which saw `entries`, by the folder's name."""
        by_path = {entry.path: entry for entry in (*self._history.files.values(), *entries) if entry.records}
        settled = {}
        for folder, files in self._unsettled.items():
            read = [(by_path[file.path], file) for file in files if file.path in by_path]
            is_done = (entry.source not in with_waiting and _needs_only_its_folder(entry, file) for entry, file in read)
            if read and all(is_done):
                settled[folder] = self._digest(files)
        return settled
