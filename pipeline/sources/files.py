"""An input file: its kind, its bytes and its fingerprint."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import xxhash

from pipeline import storage
from pipeline.errors import Refused

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Kind = Literal["json", "parquet", "csv"]
KINDS: dict[str, Kind] = {
    "jsonl": "json", "ndjson": "json", "json": "json", "eval": "json",
    "parquet": "parquet", "pq": "parquet", "csv": "csv", "tsv": "csv",
}  # fmt: skip
_COMPRESSIONS = {"gz": gzip, "gzip": gzip, "zst": zstd, "zstd": zstd}

MAX_RECORD_BYTES = 256 << 20
# Part of the run folder's format: a fingerprint is the hash of the hashes of blocks of this size.
BLOCK = 32 << 20


def suffixes(path: str) -> tuple[str, str | None]:
    """A file's extension and, if it has one, that of its compression."""
    *_, inner, last = ["", *path.rpartition("/")[2].lower().split(".")]
    return (inner, last) if last in _COMPRESSIONS else (last, None)


@dataclass(frozen=True)
class InputFile:
    path: str
    source: str
    size: int
    stamp: str
    kind: Kind
    # The user gave this very file, as opposed to a folder or pattern that holds it.
    named: bool = False

    @property
    def compressed(self) -> bool:
        return suffixes(self.path)[1] is not None

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        """The file's content, decompressed."""
        compression = suffixes(self.path)[1]
        with storage.open_read(self.path) as stream:
            try:
                yield (
                    stream if compression is None else cast(io.BufferedIOBase, _COMPRESSIONS[compression].open(stream))
                )
            except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
                raise Refused(
                    f"{self.source} is cut off or damaged ({error}). Copy it again, or move it out of the input."
                ) from None

    def too_large(self, where: str) -> Refused:
        return Refused(
            f"{self.source} has a record of more than {MAX_RECORD_BYTES >> 20} MiB {where}, which is past Admit's "
            "limit. Check that the file holds one rollout a line, or take that record out."
        )


class Span(NamedTuple):
    """Whole blocks of a file, for one task to read."""

    number: int
    file: InputFile
    start: int
    end: int


def hash_blocks(span: Span) -> bytes:
    if storage.is_remote(span.file.path):
        return b""  # Its ETag stands for its content.
    hashes = []
    buffer = memoryview(bytearray(min(span.end - span.start, 1 << 18)))
    with storage.open_raw(span.file.path) as stream:
        stream.seek(span.start)
        for start in range(span.start, span.end, BLOCK):
            block, left = xxhash.xxh3_128(), min(BLOCK, span.end - start)
            while left and (count := stream.readinto(buffer[:left])):
                block.update(buffer[:count])
                left -= count
            hashes.append(block.digest())
    return b"".join(hashes)


def fingerprint(file: InputFile, block_hashes: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(file.stamp.encode() if storage.is_remote(file.path) else block_hashes)
