"""Finding the importers, and the one for a file."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pkgutil import iter_modules

from pipeline.errors import Refused
from pipeline.sources.files import InputFile
from pipeline.sources.importers import tools
from pipeline.sources.importers.listing import Listing
from pipeline.sources.importers.protocol import Importer
from pipeline.sources.request import Request, dig
from pipeline.vocabulary import ADDED_COLUMNS, Record

ENTRY_POINT_GROUP = "admit.importers"
_ABSENT = object()


@cache
def all_importers() -> tuple[Importer, ...]:
    """Those of installed packages, which so come first for a file that both recognise, and then Admit's own."""
    installed = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)
    modules = (import_module(f"{tools.__name__}.{each.name}") for each in iter_modules(tools.__path__))
    return (*map(_load, installed), *(module.IMPORTER for module in modules))


def _load(entry: EntryPoint) -> Importer:
    package = entry.dist.name if entry.dist else entry.module
    subject = f"The importer {entry.value} of the package {package}"
    try:
        loaded = entry.load()
        importer = loaded() if isinstance(loaded, type) else loaded
    except Exception as error:
        raise Refused(f"{subject} can't be loaded ({error!r}). Mend or uninstall that package.") from error
    if not isinstance(importer, Importer):
        raise Refused(f"{subject} is not an Importer. Have it subclass pipeline.sources.importers.Importer.")
    return importer


def names() -> list[str]:
    """The values of `input.format` that name an importer."""
    return list(dict.fromkeys(importer.name for importer in all_importers()))


@cache
def extensions(format: str) -> frozenset[str]:
    """The extensions that only a tool uses, among the importers that `input.format` allows."""
    return frozenset(extension for importer in _allowed(format) for extension in importer.extensions)


@cache
def record_lists() -> frozenset[str]:
    """The keys under which any tool's one-object file has its records."""
    return frozenset(name for importer in all_importers() for name in importer.record_lists)


def _allowed(format: str) -> list[Importer]:
    return [importer for importer in all_importers() if format in ("auto", importer.name)]


def select(listing: Listing, format: str) -> Listing:
    """Have every importer look over the input, and give the listing as they leave it."""
    for importer in _allowed(format):
        importer.select(listing)
    return listing


def for_unparsed(file: InputFile, format: str) -> Importer | None:
    """The importer that has claimed a file or opens it itself, if any. Refuses if it has since been uninstalled."""
    if file.hints.importer is None:
        return next((importer for importer in _allowed(format) if importer.opens_itself(file)), None)
    importer = named(file.hints.importer)
    if importer is None:
        raise Refused(f"{file.source} needs the importer {file.hints.importer}. Install the package that has it.")
    return importer


def named(name: str | None) -> Importer | None:
    """The importer of this name, if there is one."""
    return next((importer for importer in all_importers() if importer.name == name), None)


def for_damaged(file: InputFile, format: str) -> Importer | None:
    """The importer of a file that is not whole JSON, if the file held one rollout."""
    return next((importer for importer in _allowed(format) if importer.holds_one_rollout(file)), None)


def for_objects(head: Sequence[Record], request: Request) -> Importer | None:
    """The importer that recognises one of a JSON file's first objects. None for Admit's own layout."""
    candidates = _allowed(request.format)
    if request.format == "auto" and any(_is_own_layout(record, request) for record in head):
        return None
    return next((importer for record in head for importer in candidates if importer.recognises(record)), None)


def _is_own_layout(record: Record, request: Request) -> bool:
    if record.keys() >= set(ADDED_COLUMNS):  # Admit wrote it.
        return True
    if any(importer.writes_termination_reason and importer.recognises(record) for importer in all_importers()):
        return False
    reason_paths = ("termination_reason", *request.paths.get("termination_reason", ()))
    return any(dig(record, path, _ABSENT) is not _ABSENT for path in reason_paths)
