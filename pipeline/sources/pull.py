"""A Trajectory platform run, fetched through `trajectory-sdk` as JSON lines."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple

import trajectory

from pipeline.engines.protocol import Progress
from pipeline.errors import AdmitError
from pipeline.sources.json.text import encode, read_record
from pipeline.vocabulary import NOT_READY, Record, code_of

_PAGE_SIZE = 100
_PARALLEL_REQUESTS = 4
_POLL_SECONDS = 2.0
# A saved trajectory is fetched again if the listing now differs from it in one of these.
_STATE_FIELDS = ("status", "termination_reason", "reward", "num_steps")
# A shorter key is a placeholder, and hiding it would damage ordinary text.
_SHORTEST_KEY = 8
_WAITING = "Waiting for captures to be finalized"


class PullCounts(NamedTuple):
    """How many trajectories a pull holds, and how many of them are in each unusual state."""

    saved: int
    not_ready: int
    without_capture: int
    no_longer_listed: int


class _SavedLine(NamedTuple):
    """Where a trajectory's line is, and the little that is needed of it until the end."""

    file: IO[bytes]
    offset: int
    state: Record
    has_steps: bool


def hide_key(key: str, text: str) -> str:
    """Text with the API key taken out of it."""
    return text.replace(key, "[API key]") if len(key) >= _SHORTEST_KEY else text


class Pull:
    """One run's trajectories. Each goes into `journal` as it arrives, where a later attempt finds it."""

    def __init__(self, client: trajectory.Client, run_id: str, journal: IO[bytes], progress: Progress) -> None:
        self._client = client
        self._run_id = run_id
        self._journal = journal
        self._progress = progress
        self._trajectories = client.trajectories.with_raw_response
        self._steps = client.trajectories.steps.with_raw_response
        self._saved: dict[str, _SavedLine] = {}
        # The ids of the whole run, oldest first.
        self._order: list[str] = []
        self._unlisted: set[str] = set()

    def resume_from(self, file: IO[bytes]) -> int:
        """Take note of this run's records in a file, which must stay open. Returns the number of other lines."""
        file.seek(0)
        offset = 0
        other_lines = 0
        for line in file:
            record = read_record(line)
            if isinstance(record, dict) and record.get("run_id") == self._run_id and "trajectory_id" in record:
                self._remember(record, file, offset)
            else:
                other_lines += 1
            offset += len(line)
        return other_lines

    def fetch(self, *, evaluation: bool, wait: float) -> None:
        """Bring the journal up to date, waiting at most `wait` seconds in all for captures that are finalizing."""
        run: Record = {"eval_run_id" if evaluation else "training_run_id": self._run_id}
        # The listing is newest first, and repeats an item when a new one shifts its pages.
        items = _every_item(partial(self._trajectories.list, **run))
        listing = {_checked(each, "trajectory_id", str)["trajectory_id"]: each for each in items}
        self._unlisted = self._saved.keys() - listing.keys()
        self._order = self._with_unlisted(reversed(listing))
        missing = [listed for listed in reversed(listing.values()) if not self._is_up_to_date(listed)]
        finalizing = self._fetch_and_save(missing, "Fetching")
        deadline = time.monotonic() + wait
        while finalizing:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                return
            self._progress(_WAITING, 0)
            time.sleep(min(_POLL_SECONDS, seconds_left, wait / 10))
            finalizing = self._fetch_and_save(finalizing, _WAITING)

    def counts(self) -> PullCounts:
        """What `lines` would give."""
        saved = [self._saved[trajectory_id] for trajectory_id in self._order]
        ready = [each for each in saved if _is_ready(each.state)]
        return PullCounts(
            saved=len(saved),
            not_ready=len(saved) - len(ready),
            without_capture=sum(not each.has_steps for each in ready),
            no_longer_listed=len(self._unlisted),
        )

    def lines(self) -> Iterator[bytes]:
        """The run as JSON lines, oldest first."""
        for trajectory_id in self._order:
            saved = self._saved[trajectory_id]
            saved.file.seek(saved.offset)
            yield saved.file.readline().rstrip() + b"\n"

    def _remember(self, record: Record, file: IO[bytes], offset: int) -> None:
        has_steps = record.get("steps") is not None
        self._saved[record["trajectory_id"]] = _SavedLine(file, offset, _state_of(record), has_steps)

    def _save(self, record: Record) -> None:
        record["run_id"] = self._run_id
        line = hide_key(self._client.api_key or "", encode(record).decode())
        # The line break comes first, to end whatever a killed attempt left.
        offset = self._journal.seek(0, os.SEEK_END) + 1
        self._journal.write(b"\n" + line.encode())
        self._journal.flush()
        self._remember(record, self._journal, offset)

    def _is_up_to_date(self, listed: Record) -> bool:
        saved = self._saved.get(listed["trajectory_id"])
        return saved is not None and saved.has_steps and saved.state == _state_of(listed)

    def _fetch_one(self, listed: Record) -> Record:
        record = dict(listed)
        trajectory_id = listed["trajectory_id"]
        # An attempt that failed early may be listed, yet have no capture.
        with suppress(trajectory.NotFoundError):
            response = self._trajectories.retrieve(trajectory_id, include_reward_components=True)
            record |= _body(response, "trajectory_id", str)
            steps = _every_item(partial(self._steps.list, trajectory_id))
            record["steps"] = list(steps) if _is_ready(record) else None
        return record

    def _fetch_and_save(self, wanted: list[Record], activity: str) -> list[Record]:
        """Returns those that are still finalizing."""
        finalizing = []
        pool = ThreadPoolExecutor(_PARALLEL_REQUESTS)
        try:
            for count, record in enumerate(pool.map(self._fetch_one, wanted), 1):
                self._save(record)
                self._progress(activity, count / len(wanted))
                if _status_code(record) == "FINALIZING":
                    finalizing.append(record)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return finalizing

    def _with_unlisted(self, listed: Iterable[str]) -> list[str]:
        """The listed ids in their order. A saved one that is no longer listed stays behind the one that it followed."""
        # Each listed id with those that follow it, and under None those that came before them all.
        chains: dict[str | None, list[str]] = {None: []} | {each: [each] for each in listed}
        last_listed = None
        for trajectory_id in self._saved:
            if trajectory_id in self._unlisted:
                chains[last_listed].append(trajectory_id)
            else:
                last_listed = trajectory_id
        return list(chain.from_iterable(chains.values()))


def _status_code(record: Record) -> str:
    return code_of(str(record.get("status")))


def _is_ready(record: Record) -> bool:
    return _status_code(record) not in NOT_READY


def _state_of(record: Record) -> Record:
    return {name: record.get(name) for name in _STATE_FIELDS}


def _checked(value: Any, key: str, kind: type) -> Record:
    """An answer of the platform's, which must have a value of this kind under this key."""
    if not isinstance(value, dict) or not isinstance(value.get(key), kind):
        raise AdmitError(f"the platform's answer has no {key}; check TRAJECTORY_BASE_URL")
    return value


def _body(response: Any, key: str, kind: type) -> Record:
    """The platform's own JSON, so that nothing is lost to the client's models."""
    return _checked(read_record(response.read()), key, kind)


def _every_item(request_page: Callable[..., Any]) -> Iterator[Record]:
    """The items of all pages. The client's own iteration would stop silently at an empty page."""
    cursors: list[str] = []
    while True:
        cursor = cursors[-1] if cursors else trajectory.omit
        page = _body(request_page(limit=_PAGE_SIZE, cursor=cursor), "items", list)
        yield from page["items"]
        if not page.get("has_more"):
            return
        if not page.get("next_cursor") or page["next_cursor"] in cursors:
            raise AdmitError("the platform's listing has more pages, but no way to the next one")
        cursors.append(page["next_cursor"])
