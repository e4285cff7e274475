"""`manifest.json`, and opening a run folder by it."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

from pipeline import storage
from pipeline.errors import Refused

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
REPORT = "report.html"
_KEYS = (
    "status", "key", "created", "config", "records", "decisions", "counted", "failures", "trips", "failure_causes",
    "group_key", "groups", "batches", "mean_training_reward", "cautions", "payload", "files", "notes", "inputs",
    "passed_over",
)  # fmt: skip

Manifest = dict[str, Any]


def encode(manifest: Manifest) -> bytes:
    return json.dumps(manifest, indent=2).encode() + b"\n"


def normal_path(path: str | os.PathLike[str]) -> str:
    given = storage.absolute(os.fspath(path))
    return given if storage.is_remote(given) else os.path.realpath(given)


@dataclass(frozen=True)
class RunFolder:
    """A finished run. Its files' names hold its key, so those of a run that replaced it are never read as its own."""

    path: str
    manifest: Manifest

    def damaged(self, fault: str) -> Refused:
        return Refused(
            f"The run folder {self.path} is damaged, or was replaced while it was open: {fault}. "
            "Open it again, or delete it and repeat the command that made it."
        )

    def files(self, part: str) -> list[str]:
        """The paths of `decisions` or `admitted`, in order, once they are known to be whole."""
        paths = []
        for file in self.manifest["files"][part]:
            paths.append(path := f"{self.path}/{part}/{file['name']}")
            try:
                size = storage.stat(path).size
            except (FileNotFoundError, NotADirectoryError):
                raise self.damaged(f"{part}/{file['name']} is missing") from None
            if size != file["bytes"]:
                raise self.damaged(f"{part}/{file['name']} has {size:,} bytes, not {file['bytes']:,}")
        return paths

    @property
    def listed(self) -> set[str]:
        """The files that the manifest lists, by their paths within the folder."""
        return {f"{part}/{file['name']}" for part, files in self.manifest["files"].items() for file in files}

    def is_whole(self) -> bool:
        try:
            return bool([self.files(part) for part in self.manifest["files"]])
        except Refused:
            return False


@contextmanager
def damage_in(runs: Iterable[RunFolder], *errors: type[BaseException]) -> Iterator[None]:
    """Report these errors, and a file that is gone, as damage to the folder that they name."""
    damage: tuple[type[BaseException], ...] = (FileNotFoundError, *errors)
    try:
        yield
    except Refused:
        raise
    except damage as error:
        fault = str(error).partition("\n")[0]
        raise min(runs, key=lambda run: f"{run.path}/" not in fault).damaged(fault) from None


def open_folder(path: str | os.PathLike[str]) -> RunFolder:
    folder = normal_path(path)
    try:
        manifest = json.loads(storage.read(f"{folder}/{MANIFEST}"))
    except (FileNotFoundError, NotADirectoryError):
        is_sweep = storage.exists(f"{folder}/0/{MANIFEST}")
        remedy = f"It is a sweep: name one job, as in {path}/0." if is_sweep else "Give the output.dir of `admit run`."
        raise Refused(f"{path} is not a run folder: it has no {MANIFEST}. {remedy}") from None
    except ValueError:
        manifest = None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Refused(
            f"{path} has format {version}, from a newer Admit; this one reads {FORMAT_VERSION}. Upgrade Admit."
        )
    if version != FORMAT_VERSION or not all(key in manifest for key in _KEYS):
        raise Refused(f"{path}/{MANIFEST} is damaged or is not Admit's. Make the run again, into a new folder.")
    return RunFolder(folder, manifest)


def is_run_or_sweep(path: str) -> bool:
    try:
        return any(storage.exists(f"{storage.absolute(path)}/{below}{MANIFEST}") for below in ("", "0/"))
    except OSError:  # A query is too long for a file name.
        return False


def open_folders(paths: Iterable[str | os.PathLike[str]]) -> list[RunFolder]:
    """These runs, with each sweep standing for its jobs."""
    runs = []
    for path in paths:
        folder = normal_path(path)
        jobs = takewhile(lambda job: storage.exists(f"{job}/{MANIFEST}"), map(f"{folder}/".__add__, map(str, count())))
        runs += [open_folder(job) for job in jobs] or [open_folder(path)]
    return runs


def refuse_as_output(path: str | os.PathLike[str], runs: Iterable[RunFolder]) -> None:
    """A file made from runs goes neither into them nor over their input."""
    target = normal_path(path)
    for run in runs:
        if target.startswith(f"{run.path}/") or any(
            target == normal_path(file["path"]) for file in run.manifest["inputs"]
        ):
            raise Refused(
                f"{path} is part of {run.path} or of its input, and won't be written to. Choose another path."
            )
    if os.path.isdir(target):
        raise Refused(f"{path} is a folder. Name a file.")
