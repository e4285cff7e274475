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
    "jsonl": "json", "ndjson": "json", "json": "json", "eval": "json",
    "parquet": "parquet", "pq": "parquet", "csv": "csv", "tsv": "csv",
}  # fmt: skip
_COMPRESSIONS = {"gz": igzip, "gzip": igzip, "zst": zstd, "zstd": zstd}
_DAMAGE: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, isal_zlib.error, zstd.ZstdError)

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
    def open(self, raw: io.RawIOBase | None = None) -> Iterator[io.BufferedIOBase]:
        """The file's content, decompressed. `raw` is the file, if it is open already."""
        compression = suffixes(self.path)[1]
        with storage.open_read(self.path, raw) as stream:
            try:
                yield (
                    stream if compression is None else cast(io.BufferedIOBase, _COMPRESSIONS[compression].open(stream))
                )
            except _DAMAGE as error:
                raise Refused(
                    f"{self.source} is cut off or damaged ({error}). Copy it again, or move it out of the input."
                ) from None

    def too_large(self, where: str) -> Refused:
        return Refused(
            f"{self.source} has a record of more than {MAX_RECORD_BYTES >> 20} MiB {where}, which is past Admit's "
            "limit. Check that the file holds one rollout a line, or take that record out."
        )
