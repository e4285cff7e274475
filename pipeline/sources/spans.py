"""A part of an input file for one task to read, and the fingerprint that the parts add up to."""

import io
from typing import Any, NamedTuple

import xxhash

from pipeline import storage
from pipeline.sources.files import BLOCK, InputFile


class Span(NamedTuple):
    """Whole blocks of a file, for one task to read."""

    number: int
    file: InputFile
    start: int
    end: int


class Hashing(io.RawIOBase):
    """A span's file, which hashes the span's blocks as they are read, so that they need not be read twice."""

    def __init__(self, span: Span) -> None:
        self._file, self._hashed, self._hashes = storage.open_raw(span.file.path), span.start, [xxhash.xxh3_128()]
        # An object's ETag stands for its content.
        self._start, self._end = span.start, span.start if storage.is_remote(span.file.path) else span.end

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readall(self) -> bytes:
        return self._file.readall()

    def readinto(self, buffer: Any) -> int:
        position, count = self._file.tell(), self._file.readinto(buffer) or 0
        while position <= self._hashed < min(position + count, self._end):
            if self._hashed % BLOCK == 0 and self._hashed > self._start:
                self._hashes.append(xxhash.xxh3_128())
            until = min(position + count, self._end, (self._hashed // BLOCK + 1) * BLOCK)
            self._hashes[-1].update(memoryview(buffer)[self._hashed - position : until - position])
            self._hashed = until
        return count

    def block_hashes(self) -> bytes:
        """Reads whatever has been skipped."""
        buffer = bytearray(min(self._end - self._hashed, 1 << 18))
        self._file.seek(self._hashed)
        while self._hashed < self._end and self.readinto(buffer):
            pass
        return b"".join(block.digest() for block in self._hashes)

    def close(self) -> None:
        self._file.close()


def hash_blocks(span: Span) -> bytes:
    with Hashing(span) as file:
        return file.block_hashes()


def fingerprint(file: InputFile, block_hashes: bytes, beside: dict[str, bytes]) -> str:
    own = file.stamp.encode() if storage.is_remote(file.path) else block_hashes
    return xxhash.xxh3_128_hexdigest(b"".join([own, *beside.values()]))
