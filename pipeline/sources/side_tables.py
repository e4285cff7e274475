"""Small tables that a setting names beside the rollouts, such as late grades. Any input format will do."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

import polars as pl
import xxhash

from pipeline import storage
from pipeline.engines.local import LocalEngine
from pipeline.errors import Refused
from pipeline.sources.assembly import Assembly
from pipeline.sources.discovery import discover, refuse_if_changed
from pipeline.sources.files import InputFile
from pipeline.sources.request import Request
from pipeline.sources.scan import start_scan

# The readers' remedies that are settings for the rollouts, and what to do about one of these files instead.
_REWORDINGS = {
    "input.path": "{setting}",
    "rollout files": "tables",
    "Say what it is, as in input.format=jsonl": "End its name in .csv, .jsonl, .json or .parquet",
    "termination_reason or reward": "task_id or trajectory_id",
    ", or map your own names, as in input.columns.reward=score": "",
}


@contextmanager
def _reworded_for(setting: str) -> Iterator[None]:
    """The readers' messages are about `input.path`. These files came by another setting."""
    try:
        yield
    except Refused as refusal:
        message = str(refusal)
        for original, replacement in _REWORDINGS.items():
            message = message.replace(original, replacement.format(setting=setting))
        raise Refused(message if setting in message else f"{setting}: {message}") from None


def find_files(setting: str, paths: Sequence[str]) -> list[InputFile]:
    """The files at these paths, folders or patterns."""
    with _reworded_for(setting):
        return discover(paths).files


def _as_saved(table: pl.DataFrame, file: InputFile) -> pl.DataFrame:
    """Without the apostrophe that `admit sql` puts before a CSV cell such as `@scope/name`, for spreadsheets."""
    if file.kind != "csv":
        return table
    return table.with_columns(pl.col(pl.String).str.replace(r"^'(\s*[-=+@])", "$1"))


def read_tables(setting: str, files: Sequence[InputFile], request: Request) -> list[pl.DataFrame]:
    """The requested raw columns, with `source` and `row`, in parts. Raises `Refused` if a row can't be read."""
    if not files:
        return []
    with _reworded_for(setting), TemporaryDirectory(prefix="admit-") as scratch, closing(LocalEngine(1)) as engine:
        # Each file is a part of its own, so that a column which it lacks is not taken for nulls.
        scans = (start_scan([file], request, engine, scratch, payload=False) for file in files)
        parts = [
            _as_saved(table, file).with_columns(pl.col("source").cast(pl.String))
            for file, scan in zip(files, scans, strict=True)
            for table in Assembly([file], None, None).tables(scan.results)
            if table.height
        ]
        refuse_if_changed(files)
    for part in parts:
        refuse_unreadable_rows(setting, part)
    return parts


def refuse_unreadable_rows(setting: str, table: pl.DataFrame) -> None:
    """Passing over such a row would silently leave a record with a grade, or a task in, that was meant to go."""
    if "detail" in table and table["detail"].count():
        first = table.drop_nulls("detail").row(0, named=True)
        raise Refused(f"{setting}: at {first['source']}:{first['row']}, {first['detail']}. Mend or remove that row.")


def fingerprint_of(files: Sequence[InputFile]) -> str:
    """A hash of the files' names and content."""
    digest = xxhash.xxh3_128()
    for file in files:
        digest.update(f"{file.source}\0{file.size}\0".encode())
        with storage.open_read(file.path) as stream:
            for block in iter(lambda: stream.read(storage.BUFFER), b""):
                digest.update(block)
    return digest.hexdigest()
