"""S3 through obstore. Endpoint, region and keys come from the usual AWS_* variables."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from posixpath import basename
from typing import Any
from urllib.parse import quote

from pipeline.errors import AdmitError, Refused
from pipeline.storage import Entry

try:
    import obstore
    from obstore import exceptions
    from obstore.store import S3Store
except ImportError as error:
    raise Refused("s3:// paths need the s3 extra. In Admit's checkout, run: pip install '.[s3]'") from error

# A retry would meet these again, so they are refusals.
_WRONG_BUCKET_OR_KEYS = re.compile("NoSuchBucket|InvalidAccessKeyId|ExpiredToken|401 Unauthorized|403 Forbidden")


@cache
def _store(bucket: str) -> S3Store:
    if "/" in bucket:  # See `_object`. The bucket must then be named in the URL's path, not in its host.
        return S3Store(bucket, virtual_hosted_style_request=False, s3_express=False)
    return S3Store(bucket)


def _bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return bucket, key


def _failure(path: str, message: str) -> AdmitError:
    code = re.search(r"<Code>(\w+)</Code>", message)
    refusal = _WRONG_BUCKET_OR_KEYS.search(message)
    cause = code[1] if code else refusal[0] if refusal else message.partition("\n")[0]
    kind = Refused if refusal else AdmitError
    return kind(f"{path}: {cause}. Check the bucket's name, the AWS_* variables and their permissions.")


@contextmanager
def _errors_at(path: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.AlreadyExistsError, exceptions.PreconditionError) as error:
        raise FileExistsError(path) from error
    except (FileNotFoundError, FileExistsError):
        raise
    except (exceptions.BaseError, OSError) as error:  # Its readers and writers raise the second.
        raise _failure(path, str(error)) from error


@contextmanager
def _object(path: str) -> Iterator[tuple[S3Store, str]]:
    """An object's store and key, for a block whose errors are then put in Admit's words."""
    bucket, key = _bucket_and_key(path)
    # obstore takes no key with an empty segment. As part of the bucket's address, such a segment gets through.
    before, double_slash, after = f"/{key}".rpartition("//")
    if double_slash:
        bucket = f"{bucket}{quote(before)}/"
        key = after
    with _errors_at(path):
        yield _store(bucket), key


def stat(path: str) -> Entry:
    """An object's size and ETag. Raises FileNotFoundError if there is none, as for a folder."""
    with _object(path) as (store, key):
        if not key or key.endswith("/"):
            raise FileNotFoundError(path)
        found = store.head(key)
    return Entry(path, found["size"], str(found["e_tag"]))


def _list_with_botocore(bucket: str, prefix: str) -> list[Entry]:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import get_session

    client = get_session().create_client("s3", region_name=os.environ.get("AWS_REGION"))
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    try:
        objects = [found for page in pages for found in page.get("Contents", ())]
    except (BotoCoreError, ClientError) as error:
        raise _failure(f"s3://{bucket}/{prefix}", str(error)) from error
    return [Entry(f"s3://{bucket}/{found['Key']}", found["Size"], found["ETag"]) for found in objects]


def _list(bucket: str, prefix: str) -> list[Entry]:
    # One key with an empty segment fails obstore's whole listing, and a prefix with one is not even sent.
    with _errors_at(f"s3://{bucket}/{prefix}"), suppress(exceptions.InvalidPathError, ValueError):
        objects = _store(bucket).list(prefix).collect()
        return [Entry(f"s3://{bucket}/{found['path']}", found["size"], str(found["e_tag"])) for found in objects]
    return _list_with_botocore(bucket, prefix)


def _is_folder_marker(entry: Entry) -> bool:
    """A console makes a folder as an empty object whose key ends in a slash, which obstore's listing drops."""
    if entry.size:
        return False
    if "." not in basename(entry.path):  # Even if it is a file, it is none that Admit reads or writes.
        return True
    try:
        stat(entry.path)
    except FileNotFoundError:
        return True
    return False


def walk(folder: str) -> list[Entry]:
    """Every object below a prefix, hidden ones too."""
    bucket, key = _bucket_and_key(folder.rstrip("/") + "/")
    return [entry for entry in _list(bucket, key) if not _is_folder_marker(entry)]


def subfolders(folder: str) -> list[str]:
    """The names of the prefixes directly below a prefix."""
    with _object(folder) as (store, key):
        return list(map(basename, store.list_with_delimiter(key)["common_prefixes"]))


def put_once(path: str, content: bytes, *, replacing: str | None = None) -> None:
    """Write an object in one step, if there is none, or only the one with the ETag `replacing`.

    Raises FileExistsError if another writer came first.
    """
    try:
        with _object(path) as (store, key):
            store.put(key, content, mode="create" if replacing is None else {"e_tag": replacing})
    except (FileExistsError, AdmitError):
        # The object may have been stored though the reply was an error, and a retry then finds it in its way.
        with suppress(FileNotFoundError, AdmitError), Reader(path) as stored:
            if stored.readall() == content:
                return
        raise


def delete(paths: list[str]) -> None:
    """Remove these objects."""
    for path in paths:
        with _object(path) as (store, key):
            store.delete(key)


class Reader(io.RawIOBase):
    """obstore's reader as one of Python's raw files, which is what decompressors and PyArrow take."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._size = stat(path).size
        with _object(path) as (store, key):
            # Callers buffer for themselves, and those that fetch single records want no byte more.
            self._file = obstore.open_reader(store, key, buffer_size=1, size=self._size)

    def readable(self) -> bool:
        """Always true."""
        return True

    def seekable(self) -> bool:
        """Always true."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move in the object, without a request."""
        return self._file.seek(offset, whence)

    def readall(self) -> bytes:
        """The rest of the object, in one request."""
        return self.read(max(self._size - self._file.tell(), 0)) or b""

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` as far as the object goes, in one request."""
        count = min(len(buffer), self._size - self._file.tell())
        if count <= 0:
            return 0
        with _errors_at(self._path):
            content = memoryview(self._file.read(count))
        memoryview(buffer).cast("B")[: len(content)] = content
        return len(content)


class Writer(io.RawIOBase):
    """obstore's writer as one of Python's raw files. The object appears when it is closed."""

    def __init__(self, path: str) -> None:
        self._path = path
        with _object(path) as (store, key):
            self._file = obstore.open_writer(store, key, max_concurrency=2)

    def writable(self) -> bool:
        """Always true."""
        return True

    def write(self, content: Any) -> int:
        """Add to the upload."""
        with _errors_at(self._path):
            # The upload goes on in the background, and by then the caller may have reused its buffer.
            self._file.write(bytes(content))
        return len(content)

    def close(self) -> None:
        """Finish the upload."""
        if not self.closed:
            super().close()
            with _errors_at(self._path):
                self._file.close()
