"""Other tools' result files, as Admit records. One module a layout.

A module has `NAME`, `recognises(first)` for a file's first objects, and `read(context)`. If the tool leaves other
files beside its results, it also has `side_files(files)`.
"""

from types import ModuleType
from typing import Any

from pipeline.sources.files import InputFile, suffixes
from pipeline.sources.importers import harbor, inspect, tau2, terminal_bench, traces, trajectory, verifiers, verl
from pipeline.sources.importers.common import Context
from pipeline.sources.request import Request, dig
from pipeline.vocabulary import ADDED_COLUMNS

__all__ = ["LONG_LISTS", "NAMES", "Context", "for_damaged", "for_format", "for_name", "recognise", "side_files"]

_IMPORTERS: tuple[ModuleType, ...] = (verifiers, traces, harbor, terminal_bench, inspect, tau2, verl, trajectory)
NAMES: tuple[str, ...] = tuple(dict.fromkeys(importer.NAME for importer in _IMPORTERS))
# Where a one-object result file has its records. `common.listed` parses them one at a time.
LONG_LISTS = ("samples", "simulations")


def _allowed(format: str) -> list[ModuleType]:
    return [importer for importer in _IMPORTERS if format in ("auto", importer.NAME)]


def side_files(files: list[InputFile], format: str) -> dict[str, str]:
    """Files that are a tool's own but hold no records, by source name, with the reason."""
    finders = (importer.side_files for importer in _allowed(format) if hasattr(importer, "side_files"))
    return {file.source: reason for find in finders for file, reason in find(files) if not file.named}


def for_name(file: InputFile, format: str) -> ModuleType | None:
    """The importer of a file that is not JSON text, and so is known by its name."""
    return inspect if inspect in _allowed(format) and suffixes(file.path)[0] == "eval" else None


def for_damaged(file: InputFile, format: str) -> ModuleType | None:
    """The importer of a file that is not whole JSON, if the file is one trial and so costs one record."""
    allowed = _allowed(format)
    return next((tool for tool in (harbor, terminal_bench) if tool in allowed and tool.TRIALS.opens(file)), None)


def _is_own_layout(record: dict[str, Any], request: Request) -> bool:
    if record.keys() >= set(ADDED_COLUMNS):
        return True
    # These two have a `termination_reason` of their own, among fields that no other layout has together.
    if trajectory.recognises(record) or tau2.is_simulation(record):
        return False
    reasons = ("termination_reason", *request.paths.get("termination_reason", ()))
    return any(dig(record, path, ...) is not ... for path in reasons)


def recognise(head: list[dict[str, Any]], request: Request) -> ModuleType | None:
    """The importer of a JSON file, from its first few objects. None for Admit's own layout."""
    if request.format == "auto" and any(_is_own_layout(record, request) for record in head):
        return None
    return next((tool for record in head for tool in _allowed(request.format) if tool.recognises(record)), None)


def for_format(format: str) -> ModuleType | None:
    """The importer that `input.format` insists on, for a file that it doesn't recognise."""
    return _allowed(format)[0] if format in NAMES else None
