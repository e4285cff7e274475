"""Where a run is written, so that it appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline import storage
from pipeline.engines.local import Progress
from pipeline.errors import AdmitError, Refused
from pipeline.runs.folder import MANIFEST, REPORT, SUBFOLDERS, RunFolder, normal_path, open_folder
from pipeline.runs.manifest import Manifest
from pipeline.storage import atomic

_WRITTEN = ("decisions/part-", "admitted/part-", ".scratch-")


def _foreign(path: str, name: str) -> Refused:
    return Refused(
        f"output.dir={path} holds {name}, which Admit didn't write, so it won't be replaced. Use another folder."
    )


class LocalDestination:
    """The run is built beside its folder, then renamed."""

    def __init__(self, path: str, work: Path) -> None:
        self.path, self.staging, self.scratch = path, str(work / "new"), str(work / "scratch")
        self.tag = ""
        os.mkdir(self.scratch)

    def existing(self) -> RunFolder | None:
        target = Path(self.path)
        if target.is_file():
            raise Refused(f"output.dir={self.path} is a file. Name a folder.")
        if not target.exists() or not (names := sorted(os.listdir(target))):
            return None
        if MANIFEST not in names:
            raise _foreign(self.path, names[0])
        return open_folder(self.path)

    def refuse_unless_replaceable(self, run: RunFolder) -> None:
        own = {MANIFEST, REPORT, *SUBFOLDERS, *run.listed}
        for found in sorted(Path(self.path).rglob("*")):
            if (name := found.relative_to(self.path).as_posix()) not in own:
                raise _foreign(self.path, name)

    def folder_for(self, part: str) -> str:
        os.makedirs(folder := f"{self.staging}/{part}")
        return folder

    def commit(self, manifest: Manifest) -> None:
        (written := Path(self.staging, MANIFEST)).write_bytes(manifest.encode())
        atomic.flush(written)
        # Looked at again: building may have taken hours.
        if run := self.existing():
            self.refuse_unless_replaceable(run)
        atomic.put_in_place(Path(self.staging), Path(self.path))


class RemoteDestination:
    """Objects are written in place, under names of this attempt's own. The manifest, written last, makes the run."""

    def __init__(self, path: str, scratch: str | None) -> None:
        self.path = self.staging = path
        self.tag = f"-{os.urandom(4).hex()}"
        self.scratch = scratch or f"{path}/.scratch{self.tag}"

    def _names(self) -> list[str]:
        from pipeline.storage import s3

        return [path[len(self.path) + 1 :] for path, _, _ in s3.walk(self.path)]

    def existing(self) -> RunFolder | None:
        if storage.exists(f"{self.path}/{MANIFEST}"):
            return open_folder(self.path)
        for name in self._names():
            if not name.startswith(_WRITTEN):
                raise _foreign(self.path, name)
        return None

    def refuse_unless_replaceable(self, run: RunFolder) -> None:
        raise Refused(f"output.dir={self.path} holds a run, and a run in S3 is never overwritten. Use another prefix.")

    def folder_for(self, part: str) -> str:
        return f"{self.path}/{part}"

    def commit(self, manifest: Manifest) -> None:
        from pipeline.storage import s3

        try:
            s3.create(f"{self.path}/{MANIFEST}", manifest.encode())
        except FileExistsError:
            raise Refused(f"Another job finished a run in {self.path} first. Use another prefix.") from None

    def clear_leftovers(self) -> None:
        """Remove this attempt's unused objects and, once a run stands, those of every other attempt."""
        from pipeline.storage import s3

        names, run = self._names(), storage.exists(f"{self.path}/{MANIFEST}") and open_folder(self.path)
        listed = run.listed if run else set()
        written = (name for name in names if name.startswith(_WRITTEN))
        s3.delete([f"{self.path}/{name}" for name in written if name not in listed and (run or self.tag in name)])


Destination = LocalDestination | RemoteDestination


def refuse_if_it_holds(path: str, inputs: Iterable[str]) -> None:
    inside = normal_path(path) + "/"
    for given in inputs:
        if (normal_path(given) + "/").startswith(inside):
            raise Refused(f"output.dir={path} holds the input {given}, so it won't be replaced. Use another folder.")


@contextmanager
def destination(path: str, progress: Progress, *, shared_scratch: bool = False) -> Iterator[Destination]:
    """`shared_scratch` says that other machines must reach the scratch folder too."""
    path = normal_path(path)
    if storage.is_remote(path):
        local = None if shared_scratch else tempfile.mkdtemp(prefix="admit-")
        remote = RemoteDestination(path, local)
        try:
            yield remote
        finally:
            if local:
                shutil.rmtree(local, ignore_errors=True)
            with suppress(AdmitError, OSError):
                remote.clear_leftovers()
        return
    if os.path.ismount(path):
        raise Refused(f"output.dir={path} is a mount point, which can't be swapped in whole. Use a folder inside it.")
    if any(parent.is_file() for parent in Path(path).parents):
        raise Refused(f"output.dir={path} lies below a file. Name a folder.")
    with atomic.workspace(Path(path), lambda: progress(f"Waiting for another job in {path}", 0)) as work:
        yield LocalDestination(path, work)
