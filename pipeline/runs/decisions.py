"""Writing and reading the files in `decisions/`."""

from posixpath import basename

import polars as pl

from pipeline import storage
from pipeline.runs.folder import RunFolder
from pipeline.runs.manifest import StoredFile
from pipeline.sources import parquet
from pipeline.stages.columns import is_coded

# From about here on, what PyArrow saves in writing outweighs the time that it takes to import.
_WORTH_PYARROW = 400_000


def write_decisions(table: pl.DataFrame, path: str) -> StoredFile:
    """Write one file of decisions. Columns of codes are stored so that every reader sees plain text."""
    coded = [name for name, dtype in table.schema.items() if is_coded(dtype)]
    with storage.open_write(path) as file:
        if table.height < _WORTH_PYARROW:
            worded = table.cast(dict.fromkeys(coded, pl.String))
            worded.write_parquet(file, compression="zstd", compression_level=1, statistics=False)
        else:
            import pyarrow.parquet as pq

            # It writes codes without spelling each one out. Without the Arrow schema, they are read back as text.
            options = {"use_dictionary": coded, "store_schema": False, "write_statistics": False}
            pq.write_table(table.to_arrow(), file, compression="zstd", compression_level=1, **options)
    return StoredFile(name=basename(path), records=table.height, bytes=storage.stat(path).size)


def scan_decisions(run: RunFolder) -> pl.LazyFrame:
    """A run's decisions in arrival order. The files of a series or a spool may differ in their kept fields."""
    return pl.concat(map(parquet.scan, run.files("decisions")), how="diagonal_relaxed")
