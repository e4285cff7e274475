"""A part of an input file for one task to read, and the fingerprint that the parts add up to."""

import io
from typing import Any, NamedTuple

import xxhash

from pipeline import storage
from pipeline.sources.files import BLOCK, NO_HINTS, InputFile

# The size of one block's hash.
HASH_BYTES = 16


class Span(NamedTuple):
    """Whole blocks of a file, for one task to read."""

    # The file's position among the input's.
    number: int
    file: InputFile
    start: int
    end: int


class HashingReader(io.RawIOBase):
    """A span's file, which hashes the span's blocks as they are read, so that they need not be read twice."""

    def __init__(self, span: Span) -> None:
        self._file = storage.open_raw(span.file.path)
        self._start = span.start
        self._end = span.start if span.file.is_known_by_stamp else span.end
        self._hashed_until = span.start
        self._hashes = [xxhash.xxh3_128()]

    def readable(self) -> bool:
        """Always true."""
        return True

    def seekable(self) -> bool:
        """Always true."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move in the file. Bytes that are skipped are hashed later, by `block_hashes`."""
        return self._file.seek(offset, whence)

    def readall(self) -> bytes:
        """The rest of the file."""
        return self._file.readall()

    def readinto(self, buffer: Any) -> int:
        """Read into `buffer`, and hash those bytes that continue what has been hashed so far."""
        position = self._file.tell()
        count = self._file.readinto(buffer) or 0
        read_until = min(position + count, self._end)
        while position <= self._hashed_until < read_until:
            block, in_block = divmod(self._hashed_until - self._start, BLOCK)
            if block == len(self._hashes):
                self._hashes.append(xxhash.xxh3_128())
            until = min(read_until, self._hashed_until + BLOCK - in_block)
            self._hashes[block].update(memoryview(buffer)[self._hashed_until - position : until - position])
            self._hashed_until = until
        return count

    def block_hashes(self) -> bytes:
        """The hashes of the span's blocks, end to end. Reads whatever has been skipped."""
        buffer = bytearray(min(self._end - self._hashed_until, 1 << 18))
        self._file.seek(self._hashed_until)
        while self._hashed_until < self._end:
            if not self.readinto(buffer):
                break
        return b"".join(block.digest() for block in self._hashes)

    def close(self) -> None:
        """Close the file. Python calls this even if opening it failed."""
        if hasattr(self, "_file"):
            self._file.close()


def hash_blocks(span: Span) -> bytes:
    """The hashes of a span's blocks, end to end."""
    with HashingReader(span) as file:
        return file.block_hashes()


def fingerprint(file: InputFile, block_hashes: bytes, companion_hashes: dict[str, bytes]) -> str:
    """A digest that changes whenever the content of a file, or of its companion files, does, or its hints do."""
    own = file.stamp.encode() if file.is_known_by_stamp else block_hashes
    hints = b"" if file.hints == NO_HINTS else repr(file.hints).encode()
    return xxhash.xxh3_128_hexdigest(b"".join([own, *companion_hashes.values(), hints]))
