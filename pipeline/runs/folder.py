"""Opening run folders, and finding their files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from pipeline import storage
from pipeline.errors import Refused
from pipeline.runs.manifest import Manifest, StoredFile, decode

MANIFEST = "manifest.json"
REPORT = "report.html"
Subfolder = Literal["decisions", "admitted", "series"]
SUBFOLDERS: tuple[Subfolder, ...] = ("decisions", "admitted", "series")


def normal_path(path: str | os.PathLike[str]) -> str:
    """The one spelling of a path: absolute, and with links resolved."""
    given = storage.absolute(os.fspath(path))
    return given if storage.is_remote(given) else os.path.realpath(given)


@dataclass(frozen=True)
class RunFolder:
    """A finished run. Its files' names hold its key, so those of a run that replaced it are never read as its own."""

    path: str
    manifest: Manifest

    @property
    def parts(self) -> tuple["RunFolder", ...]:
        """The runs of a series, in order. Any other run is its own only part."""
        return (self,)

    def damaged(self, fault: str) -> Refused:
        """The refusal to go on reading a folder that has this fault."""
        remedy = "delete it and repeat the command that made it"
        if self.manifest.series:
            remedy = "put the file back: without it, the series doesn't know what it has handed over"
        return Refused(
            f"The run folder {self.path} is damaged, or was replaced while it was open: {fault}. "
            f"Open it again, or {remedy}."
        )

    def _payload_deleted(self, name: str) -> Refused:
        next_batch = self.manifest.in_series.next_numbers.batch_id
        return Refused(
            f"{self.path}/{name} is missing. Put it back, or read only later batches, from batches(start={next_batch}) "
            "on. In SQL, the view `records` reads the input instead."
        )

    def stored(self, subfolder: Subfolder) -> tuple[StoredFile, ...]:
        """What the manifest lists in a subfolder."""
        if subfolder == "series":
            return self.manifest.series.files if self.manifest.series else ()
        return self.manifest.files.decisions if subfolder == "decisions" else self.manifest.files.admitted

    def _name_within(self, subfolder: Subfolder, file: StoredFile) -> str:
        return f"{subfolder}/{file.name}"

    def checked_path(self, subfolder: Subfolder, file: StoredFile) -> str:
        """The path of one of the run's files, once it is known to be whole."""
        name = self._name_within(subfolder, file)
        try:
            size = storage.stat(f"{self.path}/{name}").size
        except (FileNotFoundError, NotADirectoryError):
            if subfolder == "admitted" and self.manifest.series:
                raise self._payload_deleted(name) from None
            raise self.damaged(f"{name} is missing") from None
        if size != file.bytes:
            raise self.damaged(f"{name} has {size:,} bytes, not {file.bytes:,}")
        return f"{self.path}/{name}"

    def files(self, subfolder: Subfolder) -> list[str]:
        """The paths in `decisions` or `admitted`, in order, once they are known to be whole."""
        return [self.checked_path(subfolder, file) for file in self.stored(subfolder)]

    @property
    def listed(self) -> set[str]:
        """The files that the manifest lists, by their paths within the folder."""
        return {self._name_within(subfolder, file) for subfolder in SUBFOLDERS for file in self.stored(subfolder)}

    def is_whole(self) -> bool:
        """Whether every listed file is there, at its listed size."""
        try:
            for subfolder in SUBFOLDERS:
                self.files(subfolder)
        except Refused:
            return False
        return True


@contextmanager
def damage_in(runs: Iterable[RunFolder], *errors: type[BaseException]) -> Iterator[None]:
    """Report these errors, and a file that is gone, as damage to the folder that they name, or else to the first."""
    damage: tuple[type[BaseException], ...] = (FileNotFoundError, *errors)
    try:
        yield
    except Refused:
        raise
    except damage as error:
        fault = str(error).partition("\n")[0]
        suspects = list(runs)
        named = [run for run in suspects if f"{run.path}/" in fault]
        raise (named or suspects)[0].damaged(fault) from None


def holds_a_run(folder: str) -> bool:
    """Whether a folder has a manifest of its own."""
    return storage.exists(f"{folder}/{MANIFEST}")


def is_series(folder: str) -> bool:
    """Whether a folder holds the runs of a series."""
    return holds_a_run(f"{folder}/0") and open_folder(f"{folder}/0").manifest.series is not None


def open_folder(path: str | os.PathLike[str]) -> RunFolder:
    """The run, spool or series in a folder. Anything else is refused, a sweep too."""
    folder = normal_path(path)
    try:
        content = storage.read(f"{folder}/{MANIFEST}")
    except (FileNotFoundError, NotADirectoryError):
        if is_series(folder):
            from pipeline.runs.series.folder import open_series  # It builds on this module.

            return open_series(folder)
        remedy = "Give the output.dir of `admit run`."
        if holds_a_run(f"{folder}/0"):
            remedy = f"It is a sweep: name one job, as in {path}/0."
        raise Refused(f"{path} is not a run folder: it has no {MANIFEST}. {remedy}") from None
    return RunFolder(folder, decode(content, f"{path}/{MANIFEST}"))


def is_run_or_sweep(path: str) -> bool:
    """Whether some text names a run, a series or a sweep."""
    try:
        folder = storage.absolute(path)
        return holds_a_run(folder) or holds_a_run(f"{folder}/0")
    except (OSError, Refused):  # It may be a query, and too long for a file name.
        return False


def numbered_runs(folder: str, first: int = 0) -> list[str]:
    """The paths of the runs `<folder>/<first>` and up, as far as they go on without a gap."""
    paths: list[str] = []
    while holds_a_run(f"{folder}/{first + len(paths)}"):
        paths.append(f"{folder}/{first + len(paths)}")
    return paths


def open_folders(paths: Iterable[str | os.PathLike[str]]) -> list[RunFolder]:
    """These runs, with each sweep standing for its jobs. A series is one run."""
    runs = []
    for path in paths:
        folder = normal_path(path)
        jobs = [] if is_series(folder) else numbered_runs(folder)
        runs += [open_folder(job) for job in jobs] or [open_folder(path)]
    return runs


def refuse_as_output(path: str | os.PathLike[str], runs: Iterable[RunFolder]) -> None:
    """Refuse to write a file that is made from runs into one of them, or over its input."""
    target = normal_path(path)
    for run in runs:
        is_input = any(target == normal_path(file.path) for file in run.manifest.inputs)
        if is_input or target.startswith(f"{run.path}/"):
            raise Refused(
                f"{path} is part of {run.path} or of its input, and won't be written to. Choose another path."
            )
    if os.path.isdir(target):
        raise Refused(f"{path} is a folder. Name a file.")
