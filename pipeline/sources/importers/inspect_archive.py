"""The members of an Inspect `.eval` file, which is a zip whose members may be zstd."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from pipeline.errors import Refused
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile, zstd  # type: ignore[attr-defined]
from pipeline.sources.importers.rows import SourceRow
from pipeline.sources.json.text import Unreadable, read_record
from pipeline.vocabulary import Record

if TYPE_CHECKING:
    from zipfile import ZipInfo

# The zip format's numbers for kinds of compression.
_STORED = 0
_DEFLATED = 8
_ZSTD = 93
# A member's header ends with the lengths of the two fields that lie between it and the data.
_MEMBER_HEADER = struct.Struct("<26xHH")
_SAMPLE_IN_PARTS = re.compile(r"samples/.*_epoch_\d+/sample\.json")


class Archive(NamedTuple):
    """A log's header, and its samples, which are read one at a time."""

    header: Record
    samples: Iterator[SourceRow]


def _member(file: InputFile, stream: io.BufferedIOBase, member: "ZipInfo") -> Record | Unreadable:
    """Unpacked here, since `zipfile` has no zstd before Python 3.14 and then reads only a member's first frame."""
    if max(member.file_size, member.compress_size) > MAX_RECORD_BYTES:
        raise file.too_large(f"in {member.filename}")
    stream.seek(member.header_offset)
    stream.read(sum(_MEMBER_HEADER.unpack(stream.read(_MEMBER_HEADER.size))))
    text = stream.read(member.compress_size)
    # The stated size bounds the work, and the checksum catches a size that lied.
    if member.compress_type == _DEFLATED:
        text = zlib.decompressobj(-zlib.MAX_WBITS).decompress(text, member.file_size + 1)
    elif member.compress_type == _ZSTD:
        text = zstd.ZstdFile(io.BytesIO(text)).read(member.file_size + 1)
    elif member.compress_type != _STORED:
        raise ValueError(f"{member.filename} has a compression that Inspect doesn't use")
    if zlib.crc32(text) != member.CRC:
        raise ValueError(f"{member.filename} fails its checksum")
    return read_record(text)


@contextmanager
def _refusing_damage(file: InputFile) -> Iterator[None]:
    from zipfile import BadZipFile

    try:
        yield
    except Refused:
        raise
    except (BadZipFile, NotImplementedError, ValueError, EOFError, struct.error, zlib.error, zstd.ZstdError) as error:
        raise Refused(
            f"{file.source} is cut off, damaged or not an Inspect log ({error}). "
            "Copy it again, or move it out of the input."
        ) from None


@contextmanager
def open_archive(file: InputFile) -> Iterator[Archive]:
    """Open a log. Damage that is found while it is open is refused, by the file's name."""
    from zipfile import ZipFile

    with file.open() as stream, _refusing_damage(file):
        # A sample that was run again is appended under the same name, and the last one counts.
        members = {member.filename: member for member in ZipFile(stream).infolist()}
        if any(not 0 <= member.header_offset < 1 << 62 for member in members.values()):
            raise ValueError("a member lies outside the file")
        if any(map(_SAMPLE_IN_PARTS.fullmatch, members)):
            raise Refused(
                f"{file.source} has chunked samples, which Admit doesn't read. Give the log it was made from."
            )
        # A log that was never finished has only the second.
        first = members.get("header.json") or members.get("_journal/start.json")
        header = None if first is None else _member(file, stream, first)
        if not isinstance(header, dict):
            raise ValueError("it has no readable header")
        samples = [each for name, each in members.items() if name.startswith("samples/") and name.endswith(".json")]
        yield Archive(header, (SourceRow(row, _member(file, stream, each)) for row, each in enumerate(samples, 1)))
