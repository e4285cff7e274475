"""Writing the payload of a run that has none, such as a sweep's winner. Nothing is decided again."""

import shutil
from contextlib import closing
from posixpath import basename

import msgspec

from pipeline import storage
from pipeline.engines.local import LocalEngine
from pipeline.engines.protocol import Progress
from pipeline.errors import FailureLimitExceeded, Refused
from pipeline.runs.destination import Destination, open_destination, refuse_if_it_holds_input
from pipeline.runs.file_names import FileNames
from pipeline.runs.folder import RunFolder, open_folder
from pipeline.runs.keys import run_key
from pipeline.runs.manifest import Manifest, StoredFile, StoredFiles
from pipeline.runs.payload.admitted import Admitted
from pipeline.runs.records import write_payload
from pipeline.runs.series.folder import SeriesFolder
from pipeline.runs.workspace import Workspace


def _copy(original_path: str, copy_path: str) -> None:
    with storage.open_read(original_path) as original, storage.open_write(copy_path) as copy:
        shutil.copyfileobj(original, copy)


def _copy_decisions(run: RunFolder, names: FileNames) -> tuple[StoredFile, ...]:
    copies = []
    for number, file in enumerate(run.manifest.files.decisions):
        path = names.path(number, "parquet")
        _copy(run.checked_path("decisions", file), path)
        copies.append(msgspec.structs.replace(file, name=basename(path)))
    return tuple(copies)


def _asking_for_payload(run: RunFolder, out: str | None) -> Manifest:
    """The run's manifest, with the settings of the job that would have written the payload."""
    manifest = open_folder(run.path).manifest if run.manifest.series else run.manifest  # As it was stored.
    output = manifest.config["output"] | {"dir": out or run.path, "payload": True, "overwrite": False}
    manifest = msgspec.structs.replace(manifest, config=manifest.config | {"output": output})
    if out is None:
        # With its key unchanged, the sweep that made it still counts it as finished.
        return manifest
    key = run_key(manifest.settings, manifest.inputs, manifest.dependencies, manifest.format_version)
    return msgspec.structs.replace(manifest, key=key)


def _write(run: RunFolder, manifest: Manifest, destination: Destination, progress: Progress) -> RunFolder:
    decisions = _copy_decisions(run, destination.file_names("decisions", manifest.key))
    if manifest.series:
        folder = destination.file_names("series", manifest.key).folder
        for file in manifest.series.files:
            _copy(run.checked_path("series", file), f"{folder}/{file.name}")
    admitted = Admitted(None, ())
    if manifest.status == "ready":
        with closing(LocalEngine(manifest.settings.workers)) as engine:
            workspace = Workspace(engine, destination.scratch, progress)
            admitted = write_payload(run, destination.file_names("admitted", manifest.key), workspace)
    files = StoredFiles(decisions=decisions, admitted=admitted.files)
    manifest = msgspec.structs.replace(manifest, payload=admitted.payload, files=files)
    destination.commit(manifest)
    return RunFolder(destination.path, manifest)


def with_payload(run: RunFolder, out: str | None, progress: Progress) -> RunFolder:
    """The run with its `admitted/`: in place, or as the new run folder `out`."""
    if run.manifest.status == "failure_limit_exceeded":
        raise FailureLimitExceeded(run.manifest.describe())
    if run.manifest.series and out is not None:
        raise Refused(f"{run.path} is a series or part of one, and can't be copied to another folder. Leave out --out.")
    if isinstance(run, SeriesFolder):
        for part in run.parts:
            if part.manifest.status == "ready":
                with_payload(part, None, progress)
        return open_folder(run.path)
    if out is None and (run.manifest.payload or run.manifest.status == "empty") and run.is_whole():
        return run
    if not run.manifest.inputs:
        raise Refused(f"{run.path} was written by a Gate, whose records went straight to the trainer. It has no input.")
    if out is None and storage.is_remote(run.path):
        raise Refused("A run in S3 is never changed. Say where the batches go, as in --out s3://bucket/winner")
    manifest = _asking_for_payload(run, out)
    refuse_if_it_holds_input(out or run.path, (entry.path for entry in manifest.inputs))
    with open_destination(out or run.path, progress) as destination:
        existing = destination.existing()
        if existing is not None and out is not None:
            if existing.manifest.key != manifest.key:
                raise Refused(f"--out {out} holds another run. Name a new folder.")
            if existing.manifest.payload and existing.is_whole():
                return existing
        if existing is not None:
            destination.refuse_unless_replaceable(existing)
        return _write(run, manifest, destination, progress)
