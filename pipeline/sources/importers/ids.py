"""Ids for the jobs and rollouts of tools that write none. They come from content, never from where a file lies."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import msgspec
import xxhash

from pipeline.sources.json.text import encode
from pipeline.vocabulary import Record

Job = TypeVar("Job")

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def is_uuid(text: str) -> bool:
    """Whether text is a UUID, with or without its dashes."""
    return _UUID.fullmatch(text) is not None


def digest(*values: object) -> str:
    """Sixteen hex digits that are equal for equal JSON values, whatever the order of their keys."""
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True, default=bytes.hex).encode())


def run_id_from(label: str, *content: object) -> str:
    """A `run_id` such as `verl@3f2a9c01b7de`, for the job that this content identifies."""
    return f"{label}@{digest(*content)[:12]}"


def content_id(rollout: Record) -> str:
    """Sixteen hex digits for a whole rollout. Much faster than `digest`, but the order of keys counts."""
    try:
        text = msgspec.json.encode(rollout)
    except UnicodeEncodeError:  # Half a surrogate pair.
        text = encode(rollout)
    return xxhash.xxh3_64_hexdigest(text)


def run_ids(label: str, jobs: Sequence[Job], pieces_of: Callable[[Job], Iterator[bytes]]) -> list[str]:
    """A `run_id` for each job, from the first of its pieces of content, such as its first line.

    That stays the same as the job grows, and is the same for a copy. Only jobs that begin alike are read further: the
    first piece in which they differ tells them apart.
    """
    openings = [xxhash.xxh3_64_digest(next(pieces_of(job), b"")) for job in jobs]
    alike = defaultdict(list)
    for number, opening in enumerate(openings):
        alike[opening].append(number)

    found = [run_id_from(label, opening) for opening in openings]
    for numbers in alike.values():
        if len(numbers) > 1:
            contents = [list(map(xxhash.xxh3_64_digest, pieces_of(jobs[number]))) for number in numbers]
            for number, content in zip(numbers, contents, strict=True):
                last_needed = max(_first_difference(content, other) for other in contents)
                found[number] = run_id_from(label, *content[: last_needed + 1])
    return found


def _first_difference(one: list[bytes], other: list[bytes]) -> int:
    """0 if one is the other, or an earlier state of it."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (mine, theirs) in pairs if mine != theirs), 0)
