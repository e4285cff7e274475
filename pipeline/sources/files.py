"""An input file: its kind and its bytes."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, cast

from isal import igzip, isal_zlib

from pipeline import storage
from pipeline.errors import Refused

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Kind = Literal["json", "parquet", "csv"]
KINDS: dict[str, Kind] = {
    "jsonl": "json", "ndjson": "json", "json": "json",
    "parquet": "parquet", "pq": "parquet", "csv": "csv", "tsv": "csv",
}  # fmt: skip
_COMPRESSIONS = {"gz": igzip, "gzip": igzip, "zst": zstd, "zstd": zstd}
_DAMAGE: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, isal_zlib.error, zstd.ZstdError)

MAX_RECORD_BYTES = 256 << 20
# Part of the run folder's format: a fingerprint is the hash of the hashes of blocks of this size.
BLOCK = 32 << 20


def suffixes(path: str) -> tuple[str, str | None]:
    """A file's extension and, if it has one, that of its compression."""
    name = path.rpartition("/")[2].lower()
    stem, _, last = name.rpartition(".")
    if last in _COMPRESSIONS:
        return stem.rpartition(".")[2], last
    return last, None


@dataclass(frozen=True)
class ImportHints:
    """What an importer learnt about a file from the rest of the input, and needs when it reads the file."""

    # The importer that is to read it, without its being parsed as JSON or recognised.
    importer: str | None = None
    # The id of the job that it is part of.
    run_id: str | None = None
    # Other files that belong with it, by their paths from its folder.
    companions: tuple[str, ...] = ()


NO_HINTS = ImportHints()


class _Beginning(io.RawIOBase):
    """The first `size` bytes of a file."""

    def __init__(self, file: io.RawIOBase, size: int) -> None:
        self._file = file
        self._size = size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(self._size + offset) if whence == io.SEEK_END else self._file.seek(offset, whence)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(self._left()), b""))

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: self._left()]) or 0

    def _left(self) -> int:
        return max(self._size - self._file.tell(), 0)

    def close(self) -> None:
        self._file.close()
        super().close()


@dataclass(frozen=True)
class InputFile:
    """A file to read, as it was when it was found."""

    path: str
    # Its name in `decisions`: its path from the folder that all the input shares.
    source: str
    size: int
    # Changes whenever the content may have.
    stamp: str
    kind: Kind
    # The user gave this very file, as opposed to a folder or pattern that holds it.
    named: bool = False
    hints: ImportHints = NO_HINTS
    # A plain JSON Lines file can be read in part: the bytes from `start` to `size`, which begin with this line.
    start: int = 0
    first_line: int = 1
    # Lines may be appended while it is read. It is then read as if it ended at `size`, and known by its content.
    may_grow: bool = False
    # The names and values that its path gives to records that lack them.
    folder_fields: tuple[tuple[str, Any], ...] = ()

    @property
    def compressed(self) -> bool:
        """Whether its name ends in .gz, .zst or the like."""
        return suffixes(self.path)[1] is not None

    @property
    def is_known_by_stamp(self) -> bool:
        """An ETag stands for the content of an object in S3, but not for a part of one that has grown."""
        return storage.is_remote(self.path) and not self.may_grow

    @contextmanager
    def open(self, raw: io.RawIOBase | None = None) -> Iterator[io.BufferedIOBase]:
        """The file's content, decompressed. `raw` is the file, if it is open already."""
        compression = suffixes(self.path)[1]
        if self.may_grow:
            raw = _Beginning(raw or storage.open_raw(self.path), self.size)
        with storage.open_read(self.path, raw) as stream:
            try:
                if compression is None:
                    yield stream
                else:
                    yield cast(io.BufferedIOBase, _COMPRESSIONS[compression].open(stream))
            except _DAMAGE as error:
                raise Refused(
                    f"{self.source} is cut off or damaged ({error}). Copy it again, or move it out of the input."
                ) from None

    def too_large(self, where: str) -> Refused:
        """The refusal of a record that is past the limit on size. `where` says where it lies."""
        return Refused(
            f"{self.source} has a record of more than {MAX_RECORD_BYTES >> 20} MiB {where}, which is past Admit's "
            "limit. Check that the file holds one rollout a line, or take that record out."
        )
