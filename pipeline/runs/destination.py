"""Where a run is written, so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from pipeline import storage
from pipeline.engines.protocol import Progress
from pipeline.errors import AdmitError, Refused
from pipeline.runs.file_names import FileNames
from pipeline.runs.folder import (
    MANIFEST,
    REPORT,
    SUBFOLDERS,
    RunFolder,
    Subfolder,
    holds_a_run,
    is_series,
    normal_path,
    open_folder,
)
from pipeline.runs.manifest import Manifest
from pipeline.storage import atomic

# How the names of the objects that a job writes in S3 begin.
_OWN_PREFIXES = (*(f"{subfolder}/part-" for subfolder in SUBFOLDERS), ".scratch-")


def _refuse_if_file(path: str) -> None:
    if os.path.isfile(path):
        raise Refused(f"output.dir={path} is a file. Name a folder.")


def _holds_other_file(path: str, name: str) -> Refused:
    if is_series(path):
        return Refused(
            f"output.dir={path} is a series, which is never replaced. "
            "Add to it with output.incremental=true, or use another folder."
        )
    return Refused(
        f"output.dir={path} holds {name}, which Admit didn't write, so it won't be replaced. Use another folder."
    )


class LocalDestination:
    """A folder on a file system. The run is built next to it, then renamed."""

    def __init__(self, path: str, work: Path) -> None:
        self.path = path
        self.staging = str(work / "new")
        self.scratch = str(work / "scratch")
        self._work = work
        os.makedirs(self.scratch, exist_ok=True)

    def below(self, name: str) -> "LocalDestination":
        """The destination of a run inside this folder, under this folder's lock."""
        _refuse_if_file(self.path)
        return LocalDestination(f"{self.path}/{name}", self._work)

    def existing(self) -> RunFolder | None:
        """The run that is there now. Refuses if something else is."""
        _refuse_if_file(self.path)
        names = sorted(os.listdir(self.path)) if os.path.exists(self.path) else []
        if not names:
            return None
        if MANIFEST not in names:
            raise _holds_other_file(self.path, names[0])
        return open_folder(self.path)

    def refuse_unless_replaceable(self, run: RunFolder) -> None:
        """Refuse if replacing the existing run would delete a file that is not its own."""
        own = {MANIFEST, REPORT, *SUBFOLDERS, *run.listed}
        for found in sorted(Path(self.path).rglob("*")):
            name = found.relative_to(self.path).as_posix()
            if name not in own:
                raise _holds_other_file(self.path, name)

    def file_names(self, subfolder: Subfolder, key: str) -> FileNames:
        """Where to write the files of one subfolder of the run with this key."""
        os.makedirs(f"{self.staging}/{subfolder}")
        return FileNames(f"{self.staging}/{subfolder}", key[:8])

    def commit(self, manifest: Manifest, replacing: str | None = None) -> None:
        """Make what has been written the run, in place of any that is there. The lock makes `replacing` needless."""
        path = Path(self.staging, MANIFEST)
        path.write_bytes(manifest.encode())
        atomic.flush(path)
        existing = self.existing()  # Looked at again: building may have taken hours.
        if existing is not None:
            self.refuse_unless_replaceable(existing)
        # A series can't make a run again, since its input may have been deleted.
        atomic.put_in_place(Path(self.staging), Path(self.path), durable=manifest.series is not None)


class RemoteDestination:
    """A prefix in S3. Objects are written in place, under this attempt's own names. The manifest makes them a run."""

    def __init__(self, path: str, local_scratch: str | None) -> None:
        self.path = path
        self._attempt = os.urandom(4).hex()
        self.scratch = local_scratch or f"{path}/.scratch-{self._attempt}"

    def _names(self) -> list[str]:
        from pipeline.storage import s3

        return [entry.path.removeprefix(f"{self.path}/") for entry in s3.walk(self.path)]

    def existing(self) -> RunFolder | None:
        """The run that is there now. Refuses if something else is."""
        if holds_a_run(self.path):
            return open_folder(self.path)
        for name in self._names():
            if not name.startswith(_OWN_PREFIXES):
                raise _holds_other_file(self.path, name)
        return None

    def refuse_unless_replaceable(self, run: RunFolder) -> None:
        """Refuse always: objects can't be swapped in one step."""
        raise Refused(f"output.dir={self.path} holds a run, and a run in S3 is never overwritten. Use another prefix.")

    def file_names(self, subfolder: Subfolder, key: str) -> FileNames:
        """Where to write the files of one subfolder of the run with this key."""
        return FileNames(f"{self.path}/{subfolder}", f"{key[:8]}-{self._attempt}")

    def commit(self, manifest: Manifest, replacing: str | None = None) -> None:
        """Make what has been written the run, if there is none or if its manifest has the stamp `replacing`."""
        from pipeline.storage import s3

        try:
            s3.put_once(f"{self.path}/{MANIFEST}", manifest.encode(), replacing=replacing)
        except FileExistsError:
            raise Refused(f"Another job finished a run in {self.path} first. Use another prefix.") from None

    def clear_leftovers(self) -> None:
        """Remove this attempt's unused objects and, once a run stands, those of every other attempt."""
        from pipeline.storage import s3

        written = [name for name in self._names() if name.startswith(_OWN_PREFIXES)]
        run = open_folder(self.path) if holds_a_run(self.path) else None
        listed = run.listed if run else set()
        unused = [name for name in written if name not in listed]
        if run is None or (run.manifest.series and run.manifest.status == "failure_limit_exceeded"):
            # Another attempt may yet succeed.
            unused = [name for name in unused if self._attempt in name]
        s3.delete([f"{self.path}/{name}" for name in unused])


Destination = LocalDestination | RemoteDestination


def refuse_if_it_holds_input(path: str, inputs: Iterable[str]) -> None:
    """Refuse an output folder that has one of these inputs inside it."""
    inside = normal_path(path) + "/"
    for given in inputs:
        if (normal_path(given) + "/").startswith(inside):
            raise Refused(f"output.dir={path} holds the input {given}, so it won't be replaced. Use another folder.")


@contextmanager
def _remote_destination(path: str, *, shared_scratch: bool) -> Iterator[RemoteDestination]:
    with tempfile.TemporaryDirectory(prefix="admit-", ignore_cleanup_errors=True) as local_scratch:
        destination = RemoteDestination(path, None if shared_scratch else local_scratch)
        try:
            yield destination
        finally:
            with suppress(AdmitError, OSError):
                destination.clear_leftovers()


@contextmanager
def local_destination(path: str, progress: Progress) -> Iterator[LocalDestination]:
    """Where to write the folder `path` on a file system. Waits until no other job is writing it."""
    if os.path.ismount(path):
        raise Refused(f"output.dir={path} is a mount point, which can't be swapped in whole. Use a folder inside it.")
    if any(parent.is_file() for parent in Path(path).parents):
        raise Refused(f"output.dir={path} lies below a file. Name a folder.")
    with atomic.locked_work_folder(Path(path), lambda: progress(f"Waiting for another job in {path}", 0)) as work:
        yield LocalDestination(path, work)


def open_destination(
    path: str, progress: Progress, *, shared_scratch: bool = False
) -> AbstractContextManager[Destination]:
    """Where to write the run `path`. `shared_scratch` says that other machines must reach its scratch folder."""
    path = normal_path(path)
    if storage.is_remote(path):
        return _remote_destination(path, shared_scratch=shared_scratch)
    return local_destination(path, progress)
