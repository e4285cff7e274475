"""The failure limit over a stream: each run's totals and last window, for the batch job's rule to be applied to."""

from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from pipeline.config.policy import FailureLimit
from pipeline.stages.columns import DECISION
from pipeline.stages.failure_limit import COUNTED, IS_FAILURE, failures_that_fill_a_window, find_trips

_COLUMNS = {"run_id": pl.String, "trajectory_id": pl.String, "source": pl.String, "row": pl.Int64}


@dataclass
class History:
    counted: int = 0
    failures: int = 0
    # Whether each of the last window's records failed, and the very last one's `_COLUMNS`.
    recent: list[bool] = field(default_factory=list)
    last: list[Any] = field(default_factory=list)


class FailureTracker:
    def __init__(self, limit: FailureLimit) -> None:
        self.limit = limit
        self.runs: dict[str | None, History] = {}
        self.trips: list[dict[str, Any]] = []

    @property
    def stopped(self) -> bool:
        return bool(self.trips) and (self.limit.on_trip == "stop" or len(self.trips) == len(self.runs))

    def _room(self, history: History) -> float:
        """The fewest further records with which a run could trip."""
        limit, rooms = self.limit, [float("inf")]
        if limit.max_failures is not None:
            rooms.append(limit.max_failures - history.failures + 1)
        if limit.window and (filling := failures_that_fill_a_window(limit)):
            rooms.append(max(filling - sum(history.recent), limit.window - history.counted))
        return max(min(rooms), 1)

    def fewest_records_to_trip(self) -> float:
        tripped = {trip["run_id"] for trip in self.trips}
        return min(map(self._room, [History(), *(history for run, history in self.runs.items() if run not in tripped)]))

    def _judge(self, run_id: str | None, new: pl.DataFrame | None) -> None:
        history = self.runs[run_id]
        if any(trip["run_id"] == run_id for trip in self.trips):
            return
        # An earlier record can be where a run trips only at the end, and then it is the last one.
        window = pl.DataFrame(
            {"decision": ["error" if failed else None for failed in history.recent]}, {"decision": DECISION}
        )
        last = (
            pl.lit(value, dtype).alias(name)
            for (name, dtype), value in zip(_COLUMNS.items(), history.last, strict=False)
        )
        frame = pl.concat([window.with_columns(last), *([] if new is None else [new])], how="diagonal")
        earlier = {run_id: (history.counted - len(history.recent), history.failures - sum(history.recent))}
        self.trips += find_trips(frame, self.limit, ended=new is None, earlier=earlier)

    def add(self, screened: pl.DataFrame) -> None:
        counted = screened.filter(COUNTED).select(*_COLUMNS, "decision", failed=IS_FAILURE)
        one_run = counted["run_id"].n_unique() == 1
        for new in [counted] if one_run else counted.partition_by("run_id"):
            *last, _, _ = new.row(-1)
            history, failed = self.runs.setdefault(last[0], History()), new["failed"].to_list()
            if len(failed) >= self._room(history):
                self._judge(last[0], new.drop("failed"))
            history.counted, history.failures = history.counted + len(failed), history.failures + sum(failed)
            history.recent, history.last = (history.recent + failed)[-(self.limit.window or 1) :], last

    def end(self) -> None:
        for run_id, history in self.runs.items():
            if history.counted < (self.limit.window or 0):
                self._judge(run_id, None)

    def state(self) -> dict[str, Any]:
        return {"runs": [(run_id, asdict(history)) for run_id, history in self.runs.items()], "trips": self.trips}

    def restore(self, state: dict[str, Any]) -> None:
        self.runs, self.trips = {run_id: History(**history) for run_id, history in state["runs"]}, state["trips"]
