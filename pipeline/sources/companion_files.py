"""Files that an importer reads with an input, such as a trial's conversation. They are part of its fingerprint."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from posixpath import dirname, relpath

import xxhash

from pipeline import storage
from pipeline.sources.files import InputFile
from pipeline.sources.json.text import encode, read_record
from pipeline.vocabulary import Record

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
# Comes between a companion's path and the fields that were read from it. No path holds it.
_FIELDS_MARK = "//"


class CompanionFiles:
    """Reads one input's companions, and hashes what it reads."""

    def __init__(self, file: InputFile) -> None:
        self._folder = dirname(file.path)
        # By path from the input's folder. A file that was looked for and not found counts too.
        self.hashes: dict[str, bytes] = {}

    def path_of(self, relative: str) -> str:
        """The whole path for one that is relative to the input's folder."""
        folder = self._folder
        while relative.startswith("../"):
            folder = dirname(folder)
            relative = relative.removeprefix("../")
        return f"{folder}/{relative}"

    def read(self, path: str) -> bytes:
        """A file's content. Empty if there is no such file."""
        content = _content(path)
        self.hashes[relpath(path, self._folder)] = xxhash.xxh3_128_digest(content)
        return content

    def read_lines(self, path: str) -> Iterator[bytes]:
        """The lines of a file of any size; none if there is no such file. Read them all."""
        hasher = xxhash.xxh3_128()
        try:
            with storage.open_read(path) as stream:
                for line in stream:
                    hasher.update(line)
                    yield line
        except _ABSENT:
            pass
        self.hashes[relpath(path, self._folder)] = hasher.digest()

    def read_object(self, path: str, fields: Iterable[str] = ()) -> Record | None:
        """The JSON object in a file, or only these `fields` of it. Empty if there is no such file; None if damaged."""
        names = sorted(set(fields))
        if not names:
            return _parsed(self.read(path))
        found = read_object(path)
        if found is not None:
            found = {name: found[name] for name in names if name in found}
        key = _FIELDS_MARK.join([relpath(path, self._folder), *names])
        self.hashes[key] = xxhash.xxh3_128_digest(encode(found))
        return found


def read_object(path: str) -> Record | None:
    """The JSON object in a file. Empty if there is no such file; None if it is damaged."""
    return _parsed(_content(path))


def current_hashes(file: InputFile, names: Iterable[str]) -> dict[str, bytes]:
    """What `CompanionFiles.hashes` would be now, for the names that it once had."""
    companions = CompanionFiles(file)
    for name in names:
        relative, *fields = name.split(_FIELDS_MARK)
        if fields:
            companions.read_object(companions.path_of(relative), fields)
        else:
            for _ in companions.read_lines(companions.path_of(relative)):
                pass
    return companions.hashes


def _content(path: str) -> bytes:
    try:
        return storage.read(path)
    except _ABSENT:
        return b""


def _parsed(content: bytes) -> Record | None:
    if not content:
        return {}
    found = read_record(content.removeprefix(BOM_UTF8))
    return found if isinstance(found, dict) else None
