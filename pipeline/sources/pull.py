"""A Trajectory platform run, fetched through `trajectory-sdk` as JSON lines."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO, Any

import trajectory

from pipeline.engines.local import Progress
from pipeline.errors import AdmitError
from pipeline.sources.json.text import encode, read_record
from pipeline.vocabulary import NOT_READY, code_of

Object = dict[str, Any]

_PAGE = 100
_AT_ONCE = 4
_POLL_SECONDS = 2.0
# A saved trajectory is fetched again if the listing now differs from it in one of these.
_STATE = ("status", "termination_reason", "reward", "num_steps")
# A shorter key is a placeholder, and hiding it would damage ordinary text.
_SHORTEST_KEY = 8


def hide(key: str, text: str) -> str:
    return text.replace(key, "[API key]") if len(key) >= _SHORTEST_KEY else text


def is_ready(record: Object) -> bool:
    return code_of(str(record.get("status"))) not in NOT_READY


def _is_finalizing(record: Object) -> bool:
    return code_of(str(record.get("status"))) == "FINALIZING"


def _having(key: str, kind: type, value: Any) -> Object:
    if not isinstance(value, dict) or not isinstance(value.get(key), kind):
        raise AdmitError(f"the platform's answer has no {key}; check TRAJECTORY_BASE_URL")
    return value


def _body(response: Any, key: str, kind: type) -> Object:
    """The platform's own JSON, so that nothing is lost to the client's models."""
    return _having(key, kind, read_record(response.read()))


def _paged(request: Callable[..., Any]) -> Iterator[Object]:
    """Every item. The client's own iteration would stop silently at an empty page."""
    cursors: list[str] = []
    while True:
        page = _body(request(limit=_PAGE, cursor=cursors[-1] if cursors else trajectory.omit), "items", list)
        yield from page["items"]
        if not page.get("has_more"):
            return
        if not page.get("next_cursor") or page["next_cursor"] in cursors:
            raise AdmitError("the platform's listing has more pages, but no way to the next one")
        cursors.append(page["next_cursor"])


class Pull:
    """One run's trajectories. Each goes into `journal` as it arrives, where a later attempt finds it."""

    def __init__(self, client: trajectory.Client, run_id: str, journal: IO[bytes], progress: Progress) -> None:
        self._client, self._run_id, self._journal, self._progress = client, run_id, journal, progress
        self._trajectories = client.trajectories.with_raw_response
        self._steps = client.trajectories.steps.with_raw_response
        # By id: the file and offset of its line, and its state.
        self._saved: dict[str, tuple[IO[bytes], int, Object]] = {}
        self.order: list[str] = []
        self.unlisted: set[str] = set()

    def resume_from(self, lines: IO[bytes]) -> int:
        """Take note of this run's records in a file. Returns the number of other lines."""
        lines.seek(0)
        offset = others = 0
        for line in lines:
            record = read_record(line)
            if isinstance(record, dict) and record.get("run_id") == self._run_id and "trajectory_id" in record:
                self._note(record, lines, offset)
            else:
                others += 1
            offset += len(line)
        return others

    def _note(self, record: Object, lines: IO[bytes], offset: int) -> None:
        state = {name: record.get(name) for name in _STATE} | {"has_steps": record.get("steps") is not None}
        self._saved[record["trajectory_id"]] = lines, offset, state

    def _save(self, record: Object) -> None:
        record["run_id"] = self._run_id
        offset = self._journal.seek(0, 2) + 1
        # The line break comes first, to end whatever a killed attempt left.
        self._journal.write(b"\n" + hide(self._client.api_key or "", encode(record).decode()).encode())
        self._journal.flush()
        self._note(record, self._journal, offset)

    def _is_saved(self, listed: Object) -> bool:
        if listed["trajectory_id"] not in self._saved:
            return False
        state = self._saved[listed["trajectory_id"]][2]
        return state["has_steps"] and all(state[name] == listed.get(name) for name in _STATE)

    def _fetch(self, listed: Object) -> Object:
        record, name = dict(listed), listed["trajectory_id"]
        # An attempt that failed early may be listed, yet have no capture.
        with suppress(trajectory.NotFoundError):
            record |= _body(self._trajectories.retrieve(name, include_reward_components=True), "trajectory_id", str)
            record["steps"] = list(_paged(partial(self._steps.list, name))) if is_ready(record) else None
        return record

    def _fetch_all(self, wanted: list[Object], doing: str) -> list[Object]:
        """Save these. Returns those that are still finalizing."""
        finalizing = []
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for count, record in enumerate(pool.map(self._fetch, wanted), 1):
                self._save(record)
                self._progress(doing, count / len(wanted))
                if _is_finalizing(record):
                    finalizing.append(record)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return finalizing

    def _merged(self, listed: Iterable[str]) -> list[str]:
        """The listed ids in their order. A saved one that is no longer listed stays behind the one that it followed."""
        following: dict[str | None, list[str]] = {None: []} | {name: [name] for name in listed}
        last = None
        for name in self._saved:
            if name in self.unlisted:
                following[last].append(name)
            else:
                last = name
        return list(chain.from_iterable(following.values()))

    def fetch(self, *, evaluation: bool, wait: float) -> None:
        """Bring the journal up to date, waiting at most `wait` seconds in all for captures that are finalizing."""
        run: Object = {"eval_run_id" if evaluation else "training_run_id": self._run_id}
        # The listing is newest first, and repeats an item when a new one shifts its pages.
        items = _paged(partial(self._trajectories.list, **run))
        listing = {_having("trajectory_id", str, each)["trajectory_id"]: each for each in items}
        self.unlisted = self._saved.keys() - listing.keys()
        self.order = self._merged(reversed(listing))
        missing = [listed for listed in reversed(listing.values()) if not self._is_saved(listed)]
        finalizing = self._fetch_all(missing, "Fetching")
        deadline = time.monotonic() + wait
        while finalizing and (left := deadline - time.monotonic()) > 0:
            self._progress("Waiting for captures to be finalized", 0)
            time.sleep(min(_POLL_SECONDS, left, wait / 10))
            finalizing = self._fetch_all(finalizing, "Waiting for captures to be finalized")

    def states(self) -> list[Object]:
        return [self._saved[name][2] for name in self.order]

    def lines(self) -> Iterator[bytes]:
        """The run, oldest first."""
        for name in self.order:
            lines, offset, _ = self._saved[name]
            lines.seek(offset)
            yield lines.readline().rstrip() + b"\n"
