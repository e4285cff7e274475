"""The input's files, as importers see them before any is read."""

from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from posixpath import basename, dirname, relpath
from typing import Any

from pipeline.errors import Refused
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile, suffixes
from pipeline.sources.json.text import read_record
from pipeline.vocabulary import Record


class Listing:
    """Which files will be read, and with what hints. Importers change it in turn."""

    def __init__(
        self, files: Sequence[InputFile], others: Sequence[InputFile], empty_folders: Sequence[InputFile]
    ) -> None:
        self._files = {file.path: file for file in files}
        # Files of no kind that Admit reads, such as logs.
        self.others = list(others)
        # These can be claimed as files can. Their paths end in a slash.
        self.empty_folders = list(empty_folders)
        # Why each side file is not read, by source name.
        self.passed_over: dict[str, str] = {}

    @property
    def files(self) -> list[InputFile]:
        """The files that will be read, in arrival order but for those that were claimed from `others`."""
        return list(self._files.values())

    def pass_over(self, file: InputFile, reason: str) -> None:
        """Leave out a file that holds no records of its own, unless the user named that very file."""
        if file.path in self._files and not file.named:
            del self._files[file.path]
            self.passed_over[file.source] = reason

    def claim(self, file: InputFile, importer: str) -> None:
        """Give a file of any kind to the importer of this name, without it being parsed or recognised first."""
        self._files.setdefault(file.path, file)
        self._set_hints(file, importer=importer)

    def set_run_id(self, file: InputFile, run_id: str) -> None:
        """Tell a file's importer which job the file is part of."""
        self._set_hints(file, run_id=run_id)

    def set_companions(self, file: InputFile, paths: Iterable[str]) -> None:
        """Tell a file's importer of other files that belong with it, which it couldn't find from the file alone."""
        self._set_hints(file, companions=tuple(relpath(path, dirname(file.path)) for path in paths))

    def _set_hints(self, file: InputFile, **hints: Any) -> None:
        """Does nothing for a file that has been passed over."""
        current = self._files.get(file.path)
        if current is not None:
            self._files[file.path] = replace(current, hints=replace(current.hints, **hints))


def plain_name(file: InputFile) -> str:
    """A file's name, less the extension of its compression."""
    return _plain_name(file.path)


# Every importer asks for the name of every file.
@lru_cache(maxsize=1 << 16)
def _plain_name(path: str) -> str:
    name = basename(path)
    _, compression = suffixes(path)
    return name if compression is None else name.rpartition(".")[0]


def folders_above(path: str) -> Iterator[str]:
    """The folders that hold a path, nearest first. In an object store the last is the bucket."""
    while "/" in path.rpartition("://")[2]:
        path = path.rpartition("/")[0]
        yield path


def by_folder(files: Iterable[InputFile]) -> dict[str, list[InputFile]]:
    """Files, by the folder that they lie directly in."""
    folders = defaultdict(list)
    for file in files:
        folders[dirname(file.path)].append(file)
    return dict(folders)


def first_bytes(file: InputFile, size: int = MAX_RECORD_BYTES) -> bytes:
    """The start of a file's text. Empty if it is damaged, which reading it will report."""
    try:
        with file.open() as stream:
            # Asking a stream for a size reserves that much memory.
            return stream.read(size if file.compressed else min(size, file.size)).removeprefix(BOM_UTF8)
    except Refused:
        return b""


def whole_object(file: InputFile) -> Record | None:
    """The object that is all of a file, or None if the file is anything else."""
    found = read_record(first_bytes(file))
    return found if isinstance(found, dict) else None


def lines_of(files: Iterable[InputFile]) -> Iterator[bytes]:
    """The lines of some files, read as they are needed, without blank ones, line ends or a byte-order mark."""
    for file in files:
        with file.open() as stream:
            while line := stream.readline(MAX_RECORD_BYTES):
                if content := line.removeprefix(BOM_UTF8).strip():
                    yield content


def first_records(files: Iterable[InputFile]) -> Iterator[Record]:
    """The objects on the first few lines of some files: enough that one malformed line doesn't hide their format."""
    found = map(read_record, islice(lines_of(files), 3))
    return (each for each in found if isinstance(each, dict))
