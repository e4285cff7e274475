"""Files on a local disk or in S3, behind the same few calls. `s3` is imported late, since it needs an extra."""

import io
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any, NamedTuple

from pipeline.errors import Refused

BUFFER = 1 << 20
# With one slash too, as `pathlib` leaves a URL.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
_MOST_PIECES = os.sysconf("SC_IOV_MAX")


class Entry(NamedTuple):
    """A file, as it is at one moment."""

    path: str
    size: int
    # Changes whenever the content may have.
    stamp: str


def is_remote(path: str) -> bool:
    """Whether a path is in S3."""
    return path.startswith("s3://")


def is_folder_entry(path: str) -> bool:
    """Whether a path names a local folder as `walk` does an empty one. `stat` and reading take it for an empty file."""
    return path.endswith("/") and not is_remote(path)


def absolute(path: str) -> str:
    """A path as a user gave it, in full. Refuses any URL but s3://, which would otherwise become a local folder."""
    if is_remote(path):
        return path.rstrip("/")
    if _URL.match(path):
        raise Refused(
            f"{path} is not a local path or an s3:// URL, and Admit knows no other kind. Mount that storage or copy "
            "the files, and give the local path."
        )
    return os.path.abspath(os.path.expanduser(path))


def refuse_url(path: str | os.PathLike[str]) -> None:
    """For a file that can only be local. A URL would otherwise become a local folder."""
    if _URL.match(os.fspath(path)):
        raise Refused(f"{path} is a URL, and this file must be on a file system. Give a local path, and copy the file.")


def stat(path: str) -> Entry:
    """A file's size and stamp. Raises FileNotFoundError if there is none."""
    if is_remote(path):
        from pipeline.storage import s3

        return s3.stat(path)
    found = os.stat(path)
    if is_folder_entry(path):
        return Entry(path, 0, str(found.st_ino))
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
    """Whether there is such a file, or such a local folder."""
    try:
        stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def walk(
    folder: str, is_left_out: Callable[[str], bool] = lambda folder: False, *, empty_folders: bool = False
) -> Iterator[Entry]:
    """Every file below a folder, but for hidden ones and those in a folder whose path `is_left_out`.

    Links are followed unless they lead back up, so a file may come by several paths. A broken link comes as a file.
    With `empty_folders`, so does each empty local folder, with a slash at the end of its path.
    """
    if is_remote(folder):
        return _walk_remote(folder.rstrip("/"), is_left_out)
    entries = _walk_local(folder, is_left_out, ())
    return (entry for entry in entries if empty_folders or not is_folder_entry(entry.path))


def _walk_remote(folder: str, is_left_out: Callable[[str], bool]) -> Iterator[Entry]:
    from pipeline.storage import s3

    for entry in s3.walk(folder):
        parts = entry.path.removeprefix(f"{folder}/").split("/")
        is_hidden = any(part.startswith(".") for part in parts)
        folders_between = ("/".join([folder, *parts[:depth]]) for depth in range(1, len(parts)))
        if not is_hidden and not any(map(is_left_out, folders_between)):
            yield entry


def _walk_local(folder: str, is_left_out: Callable[[str], bool], above: tuple[str, ...]) -> Iterator[Entry]:
    """`above` holds the real paths of the folders on the way here."""
    real = os.path.join(os.path.realpath(folder), "")
    if any(path.startswith(real) for path in above):
        return
    names = sorted(os.listdir(folder))
    if above and not names:
        yield stat(f"{folder}/")
    for name in names:
        path = os.path.join(folder, name)
        if name.startswith("."):
            continue
        if os.path.isfile(path):
            yield stat(path)
        elif os.path.isdir(path):
            if not is_left_out(path):
                yield from _walk_local(path, is_left_out, (*above, real))
        elif os.path.islink(path):
            yield Entry(path, 0, path)


def open_raw(path: str) -> io.RawIOBase:
    """Open a file for reading, without a buffer."""
    if is_remote(path):
        from pipeline.storage import s3

        return s3.Reader(path)
    return io.FileIO(os.devnull if is_folder_entry(path) else path)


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
    """Open a file for reading. `raw` is the file, if it is open already."""
    return io.BufferedReader(raw or open_raw(path), 8 * BUFFER if is_remote(path) else 1 << 16)


def read(path: str) -> bytes:
    """A whole file."""
    with open_read(path) as stream:
        return stream.read()


def _create_raw(path: str) -> io.RawIOBase:
    if is_remote(path):
        from pipeline.storage import s3

        return s3.Writer(path)
    return io.FileIO(path, "w")


@contextmanager
def open_write(path: str) -> Iterator[IO[bytes]]:
    """Open a file for writing, in place of any that is there."""
    with io.BufferedWriter(_create_raw(path), BUFFER) as stream:
        try:
            yield stream
        except Exception as error:
            # Polars reports a failed write as an error of its own.
            code = re.search(r"\(os error (\d+)\)", str(error))
            if code:
                raise OSError(int(code[1]), os.strerror(int(code[1])), path) from error
            raise


def _write_gathered(descriptor: int, pieces: list[Any]) -> None:
    written = os.writev(descriptor, pieces)
    while written < sum(map(len, pieces)):
        # The rest either goes through or raises the reason.
        ends = list(accumulate(map(len, pieces)))
        cut = bisect_right(ends, written)
        unwritten = ends[cut] - written
        pieces = [pieces[cut][-unwritten:], *pieces[cut + 1 :]]
        written = os.writev(descriptor, pieces)


def write_all(stream: IO[bytes], pieces: list[Any]) -> None:
    """Write many pieces. They go to a local file straight from where they are, and only the kernel reads them."""
    if not isinstance(getattr(stream, "raw", None), io.FileIO):
        stream.write(b"".join(pieces))
        return
    descriptor = stream.fileno()
    stream.flush()
    for start in range(0, len(pieces), _MOST_PIECES):
        _write_gathered(descriptor, pieces[start : start + _MOST_PIECES])
