"""A gate's decisions as a run folder that grows. Each manifest lists whole files only, so it can always be read."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from msgspec import Struct, structs

from pipeline import storage
from pipeline.config.policy import Policy
from pipeline.config.settings import Settings, validate_settings
from pipeline.errors import Refused
from pipeline.live.gate.saved_values import decode_table, encode_table
from pipeline.runs.decisions import write_decisions
from pipeline.runs.file_names import FileNames
from pipeline.runs.folder import MANIFEST, RunFolder, normal_path, open_folder
from pipeline.runs.format_1 import missing_columns
from pipeline.runs.manifest import Manifest, StoredFile, StoredFiles
from pipeline.stages.counting import count_totals
from pipeline.stages.totals import Totals
from pipeline.stages.trips import Trip, causes_of
from pipeline.stages.validation import join
from pipeline.storage.atomic import written_aside
from pipeline.vocabulary import Status

ROWS_A_FILE = 50_000
SECONDS_A_FILE = 60
# One group that never fills a batch must not hold everything after it in memory.
MOST_WAITING = 500_000


class SpoolState(Struct):
    """A `Spool`, as it is saved."""

    path: str
    manifest: Manifest
    # The decisions that are not written yet, because an earlier record has none.
    waiting: list[bytes] = []


@dataclass(frozen=True)
class GateStatus:
    """What a spool needs to know of its gate when it writes."""

    # The row of the first record that has no decision yet.
    first_undecided: float
    trips: Sequence[Trip]
    stopped: bool
    group_fields: Sequence[str]


def _local_path(path: str | os.PathLike[str]) -> str:
    folder = normal_path(path)
    if storage.is_remote(folder):
        raise Refused(f"spool={path}: a gate adds to its folder as it goes, so it must be on a file system.")
    return folder


def is_new_or_empty(path: str | os.PathLike[str]) -> bool:
    """Whether a spool can start here."""
    folder = _local_path(path)
    return not os.path.isfile(folder) and not (os.path.isdir(folder) and os.listdir(folder))


def _settings(policy: Policy, folder: str) -> Settings:
    return validate_settings(policy.model_dump() | {"output": {"dir": folder, "payload": False}})


class Spool:
    """Gathers final decisions, and writes them in arrival order. Make one with `start` or `resume`."""

    def __init__(self, path: str, policy: Policy, manifest: Manifest, waiting: list[pl.DataFrame]) -> None:
        self.path = path
        self._policy = policy
        self._manifest = manifest
        # What the last write had to leave, and what has come since.
        self._waiting = waiting
        self._new: list[pl.DataFrame] = []
        self._written_at = time.monotonic()
        self._published: Manifest | None = None
        # The manifest file as this gate last saw it.
        self._on_disk: storage.Entry | None = None

    @classmethod
    def start(cls, path: str | os.PathLike[str], policy: Policy) -> "Spool":
        """A spool in a new or empty folder. Nothing is written yet."""
        folder = _local_path(path)
        if not is_new_or_empty(folder):
            raise Refused(f"spool={path} is not empty. Use a new folder, or go on from a state with Gate.restore.")
        key = os.urandom(16).hex()
        manifest = Manifest.new(key=key, settings=_settings(policy, folder), status="empty", totals=Totals())
        return cls(folder, policy, manifest, [])

    @classmethod
    def resume(cls, path: str | os.PathLike[str], policy: Policy, state: SpoolState) -> "Spool":
        """The saved spool, which now lies at `path`. Its next write takes the folder back to when it was saved."""
        folder = _local_path(path)
        if open_folder(folder).manifest.key != state.manifest.key or not RunFolder(folder, state.manifest).is_whole():
            raise Refused(
                f"spool={path} is not the folder that this gate was writing, or has since gone on from an earlier "
                "state. Give the right one, a new folder, or spool=False."
            )
        manifest = structs.replace(state.manifest, config=_settings(policy, folder).model_dump(mode="json"))
        spool = cls(folder, policy, manifest, list(map(decode_table, state.waiting)))
        spool._on_disk = storage.stat(f"{folder}/{MANIFEST}")
        return spool

    def state(self) -> SpoolState:
        """All that `resume` needs. Call `write` first."""
        return SpoolState(self.path, self._manifest, list(map(encode_table, self._waiting)))

    def add(self, decisions: pl.DataFrame) -> None:
        """Take the final decisions of whole groups and batches."""
        self._new.append(decisions)

    def is_due(self) -> bool:
        """Whether enough decisions have gathered for a file, or have waited long enough."""
        return sum(map(len, self._new)) >= ROWS_A_FILE or time.monotonic() - self._written_at > SECONDS_A_FILE

    def write(self, gate: GateStatus) -> None:
        """Write the decisions that no undecided record comes before, and the manifest. Raising loses nothing."""
        if self._on_disk and storage.stat(self._on_disk.path) != self._on_disk:
            raise Refused(f"Another gate has written to the spool {self.path}. Only one can go on with it.")
        if self._new or self._waiting:
            self._write_decisions(gate.first_undecided)
        status: Status = "ready" if self._manifest.admitted else "empty"
        self._manifest = structs.replace(
            self._manifest,
            status="failure_limit_exceeded" if gate.stopped else status,
            trips=tuple(gate.trips),
            failure_causes=causes_of(gate.trips),
            group_fields=tuple(gate.group_fields),
        )
        if self._manifest != self._published:
            self._publish()
        self._written_at = time.monotonic()

    def _write_decisions(self, first_undecided: float) -> None:
        decisions = join([*self._waiting, *self._new]).sort("row")
        count = decisions.height if decisions.height > MOST_WAITING else int((decisions["row"] < first_undecided).sum())
        ready = decisions[:count]
        left = decisions[count:]
        totals = self._totals_with(ready, is_just_the_new=not self._waiting and left.is_empty())
        files = self._manifest.files.decisions
        if count or not files:
            files = (*files, self._write_file(ready, len(files)))
        self._manifest = structs.replace(self._manifest.with_totals(totals), files=StoredFiles(decisions=files))
        self._waiting = [left] if left.height else []
        self._new = []

    def _totals_with(self, ready: pl.DataFrame, *, is_just_the_new: bool) -> Totals:
        before = self._manifest.totals
        totals = before + count_totals(ready, self._policy)
        if is_just_the_new:
            return totals
        # A file can end inside a group or a batch, so what concerns those is counted as they are decided.
        whole = before + count_totals(join(list(self._new)), self._policy) if self._new else before
        return replace(totals, groups=whole.groups, batches=whole.batches, cautions=whole.cautions)

    def _write_file(self, decisions: pl.DataFrame, number: int) -> StoredFile:
        folder = f"{self.path}/decisions"
        os.makedirs(folder, exist_ok=True)
        # A folder that was begun in format 1 stays in it, and its readers work these columns out.
        decisions = decisions.drop(missing_columns(self._manifest), strict=False)
        return write_decisions(decisions, FileNames(folder, os.urandom(4).hex()).path(number, "parquet"))

    def _publish(self) -> None:
        with written_aside(Path(self.path, MANIFEST)) as aside:
            aside.write_bytes(self._manifest.encode())
        self._on_disk = storage.stat(f"{self.path}/{MANIFEST}")
        if self._published is None:
            self._remove_unlisted_files()
        self._published = self._manifest

    def _remove_unlisted_files(self) -> None:
        """They are from after the state that this gate was restored from, and their records are decided again."""
        listed = {file.name for file in self._manifest.files.decisions}
        for name in set(os.listdir(f"{self.path}/decisions")) - listed:
            if name.startswith("part-"):
                os.unlink(f"{self.path}/decisions/{name}")
