"""What importers are given and what they give back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipeline.sources.files import InputFile
from pipeline.sources.json_text import Unreadable
from pipeline.sources.request import Request
from pipeline.vocabulary import Ending


class Rollout(NamedTuple):
    row: int
    record: dict[str, Any] | Unreadable
    # The tool's table's ending for `record["termination_reason"]`; None leaves it to the built-in vocabularies.
    ending: Ending | None = None


@dataclass
class Context:
    file: InputFile
    # The file's top-level JSON objects, each with its line or record number.
    values: Iterator[tuple[int, dict[str, Any] | Unreadable]]
    request: Request
    # Sentences for the run's summary.
    notes: list[str] = field(default_factory=list)
    # Why the file turned out to hold no records of its own.
    passed_over: str | None = None
