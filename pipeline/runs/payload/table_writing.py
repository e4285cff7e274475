"""Writing the files of `admitted/` as Parquet, from Parquet."""

from collections.abc import Sequence
from typing import Literal

from pipeline import storage
from pipeline.runs.file_names import FileNames
from pipeline.runs.manifest import StoredFile
from pipeline.runs.payload.table_reading import ChunkReader
from pipeline.sources.parquet_files import RowGroup

Codec = Literal["zstd", "lz4"]


def codec_for(row_groups: Sequence[RowGroup]) -> Codec:
    """Where zstd gained little on the input, as with log-probabilities, LZ4 does nearly as well in half the time."""
    zstd_size = sum(group.zstd_size for group in row_groups)
    return "lz4" if zstd_size > 0.6 * sum(group.size for group in row_groups) else "zstd"


def write_chunks(names: FileNames, codec: Codec, reader: ChunkReader) -> list[StoredFile]:
    """Write each of a reader's chunks to a file of its own."""
    files = []
    level = 1 if codec == "zstd" else None
    for chunk in reader.chunks():
        path = names.path(chunk.number, "parquet")
        with storage.open_write(path) as file:
            chunk.table.write_parquet(file, compression=codec, compression_level=level, statistics=False)
        files.append(chunk.plan.stored_at(path))
    return files
