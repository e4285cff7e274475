"""S3 through obstore. Endpoint, region and keys come from the usual AWS_* variables."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pipeline.errors import AdmitError, Refused
from pipeline.storage import Entry

try:
    import obstore
    from obstore.exceptions import AlreadyExistsError, BaseError
    from obstore.store import S3Store
except ImportError as error:
    raise Refused("s3:// paths need the s3 extra. In Admit's checkout, run: pip install '.[s3]'") from error

_NOT_WORTH_A_RETRY = ("NoSuchBucket", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch")


@cache
def _store(bucket: str) -> S3Store:
    return S3Store(bucket)


@contextmanager
def _at(path: str) -> Iterator[tuple[S3Store, str]]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    try:
        yield _store(bucket), key
    except AlreadyExistsError as error:
        raise FileExistsError(path) from error
    except BaseError as error:
        code = re.search(r"<Code>(\w+)</Code>", str(error))
        cause = code[1] if code else str(error).split("\n\nDebug source")[0]
        kind = Refused if cause in _NOT_WORTH_A_RETRY else AdmitError
        raise kind(f"{path}: {cause}. Check the bucket's name and the AWS_* variables.") from error


def stat(path: str) -> tuple[str, int, str]:
    with _at(path) as (store, key):
        if not key or key.endswith("/"):
            raise FileNotFoundError(path)
        found = store.head(key)
    return path, found["size"], str(found["e_tag"])


def walk(folder: str) -> Iterator[Entry]:
    with _at(folder) as (store, key):
        bucket = folder.removesuffix(key).rstrip("/")
        for page in store.list(key):
            yield from (Entry(f"{bucket}/{found['path']}", found["size"], str(found["e_tag"])) for found in page)


def create(path: str, content: bytes) -> None:
    """Write an object in one step, or raise FileExistsError."""
    with _at(path) as (store, key):
        store.put(key, content, mode="create")


def delete(paths: list[str]) -> None:
    for path in paths:
        with _at(path) as (store, key):
            store.delete(key)


class Reader(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self.path, self.size, _ = stat(path)
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readall(self) -> bytes:
        return self.read(max(self.size - self.position, 0))

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self.size - self.position)
        if count <= 0:
            return 0
        with _at(self.path) as (store, key):
            content = memoryview(store.get_range(key, start=self.position, length=count))
        memoryview(buffer).cast("B")[: len(content)] = content
        self.position += len(content)
        return len(content)


class Writer(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self.path = path
        with _at(path) as (store, key):
            self.upload = obstore.open_writer(store, key, max_concurrency=2)

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        with _at(self.path):
            self.upload.write(bytes(content))
        return len(content)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _at(self.path):
                self.upload.close()
