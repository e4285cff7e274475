"""A gate's decisions as a run folder that grows. Each manifest lists whole files only, so it can always be read."""

import json
import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from pipeline import storage
from pipeline.config.policy import Policy
from pipeline.config.settings import validate_settings
from pipeline.errors import Refused
from pipeline.live.gate.payloads import decode_table, encode_table
from pipeline.runs.decisions import write_decisions
from pipeline.runs.file_names import FileNames
from pipeline.runs.folder import MANIFEST, RunFolder, normal_path, open_folder
from pipeline.runs.manifest import Manifest, encode, from_dict
from pipeline.runs.writing import count_decisions
from pipeline.stages.totals import Totals
from pipeline.stages.validation import join
from pipeline.storage.atomic import written_aside

_ROWS_A_FILE = 50_000
_SECONDS_A_FILE = 60


class Spool:
    def __init__(self, path: str | os.PathLike[str], policy: Policy, state: dict[str, Any] | None = None) -> None:
        self.path, self._written_at = normal_path(path), time.monotonic()
        if storage.is_remote(self.path):
            raise Refused(f"spool={path}: a gate adds to its folder as it goes, so it must be on a file system.")
        self._on_disk: storage.Entry | None = None
        self._waiting = [decode_table(table) for table in state["waiting"]] if state else []
        taken = os.path.exists(self.path) and bool(os.path.isfile(self.path) or os.listdir(self.path))
        if state is None:
            if taken:
                raise Refused(f"spool={path} is not empty. Use a new folder, or go on from a state with Gate.restore.")
            config = validate_settings(policy.model_dump() | {"output": {"dir": self.path, "payload": False}})
            new = Manifest.new(key=os.urandom(16).hex(), settings=config, status="empty", totals=Totals())
            self.manifest: dict[str, Any] = new.to_dict()
            return
        stored, now = from_dict(state["manifest"], "The saved spool"), open_folder(self.path).manifest
        self.manifest = stored.to_dict()
        if now.key != stored.key or not RunFolder(self.path, stored).is_whole():
            raise Refused(
                f"spool={path} is not the folder that this gate was writing, or has since gone on from an earlier "
                "state. Give the right one, or spool=False."
            )
        self._on_disk = storage.stat(f"{self.path}/{MANIFEST}")

    def add(self, decisions: pl.DataFrame) -> None:
        self._waiting.append(decisions)

    def is_due(self) -> bool:
        # The first table is what the last write had to leave.
        return sum(map(len, self._waiting[1:])) >= _ROWS_A_FILE or time.monotonic() - self._written_at > _SECONDS_A_FILE

    def _publish(self) -> None:
        with written_aside(Path(self.path, MANIFEST)) as aside:
            aside.write_bytes(encode(self.manifest))
        self._on_disk = storage.stat(f"{self.path}/{MANIFEST}")
        # Files from after the state that this gate was restored from: their records are decided again.
        listed = {file["name"] for file in self.manifest["files"]["decisions"]}
        for name in set(os.listdir(f"{self.path}/decisions")) - listed:
            if name.startswith("part-"):
                os.unlink(f"{self.path}/decisions/{name}")

    def _count(self, table: pl.DataFrame) -> None:
        manifest, trained = self.manifest, table.drop_nulls("batch_id")
        counts = Counter(manifest["decisions"])
        if trained.height:
            total = (manifest["mean_training_reward"] or 0) * counts["admitted"] + trained["training_reward"].sum()
            manifest["mean_training_reward"] = total / (counts["admitted"] + trained.height)
        for key, column in (("groups", "group_index"), ("batches", "batch_id")):
            manifest[key] = max(manifest[key], table.select(pl.col(column).max().fill_null(-1)).item() + 1)
        manifest["decisions"] = count_decisions(counts + Counter(dict(table["decision"].value_counts().iter_rows())))
        manifest["records"] += table.height
        manifest["counted"] += table["eval_outcome"].count()
        manifest["failures"] += table["counts_as_failure"].sum()

    def write(self, first_undecided: float, trips: list[dict[str, Any]], stopped: bool, group_key: list[str]) -> None:
        """Write the decisions that no undecided record comes before, which keeps the files in arrival order."""
        if self._on_disk and storage.stat(self._on_disk.path) != self._on_disk:
            raise Refused(f"Another gate has written to the spool {self.path}. Only one can go on with it.")
        manifest, files = self.manifest, self.manifest["files"]["decisions"]
        waiting = join([*self._waiting]).sort("row")
        # One group that never fills a batch must not hold everything after it in memory.
        count = waiting.height if waiting.height > 10 * _ROWS_A_FILE else int((waiting["row"] < first_undecided).sum())
        table = waiting.head(count)
        if count or not files:
            os.makedirs(folder := f"{self.path}/decisions", exist_ok=True)
            path = FileNames(folder, os.urandom(4).hex()).path(len(files), "parquet")
            files.append(msgspec.to_builtins(write_decisions(table, path)))
            self._count(table)
        if trips:
            manifest["failure_causes"] = json.loads(msgspec.json.encode(trips[0].causes))
        status = "failure_limit_exceeded" if stopped else "ready" if manifest["batches"] else "empty"
        manifest |= {"status": status, "trips": json.loads(msgspec.json.encode(trips)), "group_key": group_key}
        self._waiting, self._written_at = [waiting.slice(count)], time.monotonic()
        self._publish()

    def state(self) -> dict[str, Any]:
        return {"path": self.path, "manifest": self.manifest, "waiting": list(map(encode_table, self._waiting))}
