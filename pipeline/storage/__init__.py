"""Files on a local disk or in S3, behind the same few calls."""

import io
import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any, NamedTuple, cast

BUFFER = 1 << 20
_MOST_PIECES = os.sysconf("SC_IOV_MAX")


class Entry(NamedTuple):
    path: str
    size: int
    # Changes whenever the content may have.
    stamp: str


def is_remote(path: str) -> bool:
    return path.startswith("s3://")


def absolute(path: str) -> str:
    return path.rstrip("/") if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def _s3() -> Any:
    from pipeline.storage import s3

    return s3


def stat(path: str) -> Entry:
    if is_remote(path):
        return Entry(*_s3().stat(path))
    found = os.stat(path)
    return Entry(path, found.st_size, f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}")


def strict_stamp(path: str, stamp: str) -> str:
    """A file's `stamp`, made to notice also an edit after which its time of modification was set back.

    It changes with the file's permissions and links too, so a new one is a cause to compare content, not a proof.
    """
    if is_remote(path):
        return stamp
    try:
        return f"{stamp}-{os.stat(path).st_ctime_ns}"
    except (FileNotFoundError, NotADirectoryError):
        return stamp


def exists(path: str) -> bool:
    try:
        stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def walk(folder: str) -> Iterator[Entry]:
    """Every file below a folder, hidden ones aside. Links are followed, each folder once."""
    if is_remote(folder):
        found = (Entry(*entry) for entry in _s3().walk(folder))
        yield from (entry for entry in found if "/." not in entry.path[len(folder.rstrip("/")) :])
        return

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(os.path.realpath(parent))
        visible = (name for name in sorted(folders) if not name.startswith("."))
        folders[:] = [name for name in visible if os.path.realpath(f"{parent}/{name}") not in seen]
        yield from (stat(os.path.join(parent, name)) for name in names if not name.startswith("."))


def open_raw(path: str) -> io.RawIOBase:
    return cast(io.RawIOBase, _s3().Reader(path)) if is_remote(path) else io.FileIO(path)


def _read_at(file: io.RawIOBase, offset: int, buffer: memoryview) -> int:
    if isinstance(file, io.FileIO):
        # One system call instead of two, which counts where records are fetched one by one.
        return os.preadv(file.fileno(), [buffer], offset)
    file.seek(offset)
    return file.readinto(buffer) or 0


def read_exactly(file: io.RawIOBase, offset: int, buffer: memoryview) -> bool:
    """Fill `buffer` with a file's bytes from `offset` on. False if the file ends first."""
    while buffer:
        count = _read_at(file, offset, buffer)
        if not count:
            return False
        offset += count
        buffer = buffer[count:]
    return True


def open_read(path: str, raw: io.RawIOBase | None = None) -> io.BufferedReader:
    return io.BufferedReader(raw or open_raw(path), 8 * BUFFER if is_remote(path) else 1 << 16)


def read(path: str) -> bytes:
    with open_read(path) as stream:
        return stream.read()


@contextmanager
def open_write(path: str) -> Iterator[IO[bytes]]:
    with io.BufferedWriter(_s3().Writer(path) if is_remote(path) else io.FileIO(path, "w"), BUFFER) as stream:
        try:
            yield stream
        except Exception as error:
            # Polars reports a failed write as an error of its own.
            if code := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1])), path) from error
            raise


def write_all(stream: IO[bytes], pieces: list[Any]) -> None:
    """Write many pieces. They go to a local file straight from where they are, and only the kernel reads them."""
    if not isinstance(getattr(stream, "raw", None), io.FileIO):
        stream.write(b"".join(pieces))
        return
    descriptor = stream.fileno()
    stream.flush()
    for start in range(0, len(pieces), _MOST_PIECES):
        some = pieces[start : start + _MOST_PIECES]
        while (count := os.writev(descriptor, some)) < sum(map(len, some)):
            # The rest either goes through or raises the reason.
            ends = list(accumulate(map(len, some)))
            cut = bisect_right(ends, count)
            some = [some[cut][count - ends[cut] :], *some[cut + 1 :]]
