"""Other tools' result files, as Admit records. One module a tool."""

from types import ModuleType
from typing import Any

from pipeline.sources.files import InputFile
from pipeline.sources.importers.common import Context

__all__ = ["NAMES", "Context", "for_name", "recognise", "side_files"]

NAMES: tuple[str, ...] = ()


def side_files(files: list[InputFile], format: str) -> dict[str, str]:
    """Files that are a tool's own but hold no records, by source name, with the reason."""
    return {}


def for_name(file: InputFile, format: str) -> ModuleType | None:
    """The importer of a file that is not JSON text, and so is known by its name."""
    return None


def recognise(file: InputFile, first: dict[str, Any], format: str) -> ModuleType | None:
    """The importer of a JSON file, from its first object. None for Admit's own layout."""
    return None
