"""The runs that the viewer has open. Each is opened again when it changes, as a gate's spool and a series do."""

import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, wait
from posixpath import basename

from werkzeug.exceptions import NotFound

from pipeline.analysis.database import Database
from pipeline.runs.folder import RunFolder, holds_a_run, normal_path, open_folder, open_folders
from pipeline.runs.manifest import Manifest
from pipeline.web.overview import Overview, Selection, make_overview
from pipeline.web.rendering import Links
from pipeline.web.sweep import job_links
from pipeline.web.viewer.search import TextSearch
from pipeline.web.viewer.tables import NumberedDecisions

_MOST_OPEN_RUNS = 4
_MOST_SEARCHES = 8


class OpenRun:
    """One run as it was at one moment, with what has been worked out about it."""

    def __init__(self, name: str, folder: RunFolder, links: Links, worker: ThreadPoolExecutor) -> None:
        self.name = name
        self.folder = folder
        self.links = links
        self.database = Database([folder])
        # A request may still be using a run that has been opened again, so the last user closes it.
        weakref.finalize(self, self.database.close)
        self.decisions = NumberedDecisions(self.database)
        self._worker = worker
        self._lock = threading.Lock()
        self._overview: Future[Overview] | None = None
        self._earlier_overview: Overview | None = None
        self._stored_selections: dict[str, Selection] = {}
        self._searches: dict[str, TextSearch] = {}

    def follow(self, earlier: "OpenRun") -> None:
        """Take over from the same run before it grew. Its overview stands in until this one's is ready."""
        self._earlier_overview = earlier._finished_overview or earlier._earlier_overview

    @property
    def is_busy(self) -> bool:
        """Whether its overview is being worked out."""
        return self._overview is not None and not self._overview.done()

    def overview(self, timeout: float | None) -> Overview | None:
        """Its overview, or if that isn't ready within `timeout` seconds, the earlier one or None."""
        with self._lock:
            if self._overview is None:
                self._overview = self._worker.submit(self._prepare)
        wait([self._overview], timeout)
        return self._overview.result() if self._overview.done() else self._earlier_overview

    def selection(self, key: str) -> Selection:
        """The records that the overview links to by this key."""
        is_earlier = self._earlier_overview is not None and key in self._earlier_overview.selections
        overview = self._earlier_overview if is_earlier else self.overview(timeout=None)
        if key in self._stored_selections:
            return self._stored_selections[key]
        if overview is None or key not in overview.selections:
            raise NotFound(f"{self.name} has no such finding or error now. Follow a link from its overview.")
        return overview.selections[key]

    def search(self, text: str) -> TextSearch:
        """The search for this text, as far as it has got."""
        with self._lock:
            search = self._searches.pop(text, None) or TextSearch(self.database, self.decisions.file_sizes, text)
            self._searches[text] = search
            if len(self._searches) > _MOST_SEARCHES:
                self._searches.pop(next(iter(self._searches))).close()
            return search

    def _prepare(self) -> Overview:
        overview = make_overview(self.database)
        # Some predicates take seconds on millions of records, so each is evaluated once, before its link is shown.
        for key, selection in overview.selections.items():
            stored = self.decisions.store(f"selection_{key}", selection.where)
            self._stored_selections[key] = Selection(selection.title, stored)
        return overview

    @property
    def _finished_overview(self) -> Overview | None:
        if self._overview and self._overview.done() and not self._overview.exception():
            return self._overview.result()
        return None


class OpenRuns:
    """A folder that is being viewed: a run, a series, a spool, or a sweep with its jobs."""

    def __init__(self, path: str) -> None:
        self.path = normal_path(path)
        self.name = basename(self.path)
        self.is_sweep = open_folders([path])[0].path != self.path
        self._worker = ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        # The one that was used last is last.
        self._open: dict[int | None, OpenRun] = {}

    def get(self, job: int | None) -> OpenRun:
        """The run as it is now. `job` is the number of a sweep's job, and None for any other folder."""
        if self.is_sweep == (job is None) or (job is not None and not holds_a_run(f"{self.path}/{job}")):
            raise NotFound(f"{self.name} has no such page.")
        with self._lock:
            run = self._current(job, self._open.get(job))
            self._open.pop(job, None)
            self._open[job] = run
            if len(self._open) > _MOST_OPEN_RUNS:
                del self._open[next(iter(self._open))]
            return run

    def close(self) -> None:
        """Let go of every run."""
        self._worker.shutdown(cancel_futures=True)
        self._open.clear()

    def _current(self, job: int | None, earlier: OpenRun | None) -> OpenRun:
        # Otherwise a spool that grows quickly would never get its overview.
        if earlier and earlier.is_busy:
            return earlier
        folder = open_folder(self.path if job is None else f"{self.path}/{job}")
        if earlier and earlier.folder.manifest == folder.manifest:
            return earlier
        if job is None:
            run = OpenRun(self.name, folder, Links(), self._worker)
        else:
            run = OpenRun(f"{self.name}/{job}", folder, job_links(job), self._worker)
        if earlier and _has_grown(earlier.folder.manifest, folder.manifest):
            run.follow(earlier)
        return run


def _has_grown(before: Manifest, now: Manifest) -> bool:
    """Whether this is the same run with more records, and not another that has replaced it."""
    return before.records < now.records and before.files.decisions[:1] == now.files.decisions[:1]
