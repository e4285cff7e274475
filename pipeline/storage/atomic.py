"""The file-system steps that keep a folder whole: a lock, a swap and a flush."""

import ctypes
import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# From Linux's and macOS's headers.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_RENAME_SWAP = 2


def _lock(work: Path, on_wait: Callable[[], None]) -> int:
    """Make a work folder and take its lock. Returns the descriptor that holds the lock."""
    for _ in range(1000):
        with suppress(FileNotFoundError):
            work.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(work / "lock", os.O_CREAT | os.O_RDWR, 0o666)
            try:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                # The last holder removes the file, and a lock on a removed file keeps nobody out.
                if os.path.samestat(os.fstat(descriptor), os.stat(work / "lock")):
                    return os.dup(descriptor)
            finally:
                os.close(descriptor)
    raise FileNotFoundError(errno.ENOENT, "A folder can't be made here", str(work.parent))


@contextmanager
def locked_work_folder(target: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """An empty hidden folder next to `target`, held by one job at a time. What a killed job left there is cleared."""
    work = target.with_name(f".{target.name}.admit")

    def clear() -> None:
        # A job that was killed between two renames left the target here.
        if (work / "old").exists() and not target.exists():
            (work / "old").rename(target)
        for leftover in work.iterdir():
            if leftover.is_dir():
                shutil.rmtree(leftover, ignore_errors=True)
            elif leftover.name != "lock":
                leftover.unlink()

    made = [parent for parent in target.parents if not parent.exists()]
    descriptor = _lock(work, on_wait)
    try:
        clear()
        yield work
    finally:
        with suppress(OSError):
            clear()
            (work / "lock").unlink()
            for emptied in (work, *made):
                emptied.rmdir()
        os.close(descriptor)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, if the system can."""
    system = ctypes.CDLL(None, use_errno=True)
    names = (bytes(one), bytes(other))
    if hasattr(system, "renameat2"):
        failed = system.renameat2(_AT_FDCWD, names[0], _AT_FDCWD, names[1], _RENAME_EXCHANGE)
    elif hasattr(system, "renamex_np"):
        failed = system.renamex_np(*names, _RENAME_SWAP)
    else:
        return False
    code = ctypes.get_errno()
    if failed and code not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        raise OSError(code, os.strerror(code), str(other))
    return not failed


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_in_place(built: Path, target: Path, *, durable: bool = False) -> None:
    """Make a folder that was built in a work folder the target, in one step where the file system allows.

    It is flushed to disk first if it replaces something, or if it has to be `durable` in any case.
    """
    replaces = target.exists() and any(target.iterdir())
    if replaces or durable:
        for path in (*built.rglob("*"), built):
            flush(path)
    target.parent.mkdir(exist_ok=True)
    if not replaces:
        built.rename(target)
    elif not _exchange(built, target):
        target.rename(built.with_name("old"))
        built.rename(target)
    if replaces or durable:
        flush(target.parent)


@contextmanager
def written_aside(target: Path) -> Iterator[Path]:
    """A path to write to, which replaces the file `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    aside = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield aside
        aside.replace(target)
    finally:
        aside.unlink(missing_ok=True)
