"""Files that an importer reads beside an input, such as a trial's conversation. They are part of its fingerprint."""

from collections.abc import Iterable
from posixpath import dirname, relpath

import xxhash

from pipeline import storage
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile


class CompanionFiles:
    def __init__(self, file: InputFile) -> None:
        self._folder = dirname(file.path)
        # By path from the input's folder. A file that was looked for and not found counts too.
        self.hashes: dict[str, bytes] = {}

    def read(self, path: str) -> bytes:
        """Empty if there is no such file."""
        try:
            content = storage.read(path) if storage.stat(path).size <= MAX_RECORD_BYTES else b""
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            content = b""
        self.hashes[relpath(path, self._folder)] = xxhash.xxh3_128_digest(content)
        return content


def hashes_beside(file: InputFile, names: Iterable[str]) -> dict[str, bytes]:
    """What `CompanionFiles.hashes` would be now, for the names that it once had."""
    beside = CompanionFiles(file)
    for name in names:
        folder = dirname(file.path)
        while name.startswith("../"):
            folder, name = dirname(folder), name[3:]
        beside.read(f"{folder}/{name}")
    return beside.hashes
