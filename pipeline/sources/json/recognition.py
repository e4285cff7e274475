"""What a JSON file holds: Admit's own records, another tool's results, or nothing of a rollout."""

import io
from collections.abc import Iterator
from itertools import chain, islice, starmap
from typing import NamedTuple

from pipeline.errors import Refused
from pipeline.sources.files import BLOCK, InputFile, suffixes
from pipeline.sources.importers import ImportContext, Importer, registry
from pipeline.sources.importers.rows import SourceRow
from pipeline.sources.json.collector import ColumnCollector, ImportedRecord
from pipeline.sources.json.documents import values
from pipeline.sources.json.nesting import TOO_DEEP
from pipeline.sources.json.text import CHUNK, Layout, Unreadable, encode, layout_of
from pipeline.sources.raw_dicts import extract
from pipeline.sources.request import Request
from pipeline.sources.tasks import FileSummary

_SIGNS_OF_A_RECORD = {"trajectory_id", "termination_reason", "reward", "task_id", "group_id"}
# More than one record, so that a malformed first one doesn't hide the format.
_RECOGNISED_BY = 3
_MOST_LOOKED_AT = 100


class Recognised(NamedTuple):
    """What a file's first values show."""

    layout: Layout
    # None for Admit's own layout.
    importer: Importer | None
    values: Iterator[SourceRow]
    # Why the file holds no records.
    passed_over: str | None = None


def _is_side_file(file: InputFile, head: list[SourceRow], request: Request) -> bool:
    """A lone object in a folder's .json file, with nothing of a rollout about it: a config or a summary."""
    if suffixes(file.path)[0] != "json" or len(head) != 1:
        return False
    only = head[0].value
    if not isinstance(only, dict):
        return False
    if all(isinstance(only.get(name), dict) and "0" in only[name] for name in ("termination_reason", "reward")):
        raise Refused(f"{file.source} holds columns, not records. In pandas, save it with to_json(orient='records').")
    if not _SIGNS_OF_A_RECORD.isdisjoint(extract([only], request)):
        return False
    for key, inner in only.items():
        first = inner[0] if isinstance(inner, list) and inner else None
        if isinstance(first, dict) and "reward" in extract([first], request):
            raise Refused(
                f"{file.source} is one object, with rollouts inside it under {key!r}. Save that list alone, as an "
                "array or JSON Lines; if it only repeats other files, leave it out of input.path."
            )
    return not file.named


def _head(found: Iterator[SourceRow]) -> list[SourceRow]:
    """A file's first values: as far as its first few objects."""
    head = []
    objects = 0
    for each in islice(found, _MOST_LOOKED_AT):
        head.append(each)
        if isinstance(each.value, dict):
            objects += 1
        if objects == _RECOGNISED_BY:
            break
    return head


def recognise(file: InputFile, stream: io.BufferedIOBase, request: Request) -> Recognised:
    """Look at the first values of a file, which `stream` is at the start of."""
    importer = registry.for_unparsed(file, request.format)
    if importer is not None:
        return Recognised("objects", importer, iter(()))
    layout = layout_of(file, stream.read(CHUNK))
    found = starmap(SourceRow, values(file, stream, layout, registry.record_lists()))
    try:
        head = _head(found)
    except Refused:
        if registry.for_damaged(file, request.format) is None:
            raise
        head = []
    objects = [value for _, value in head if isinstance(value, dict)]
    of_damaged = None if objects else registry.for_damaged(file, request.format)
    if of_damaged is not None:
        return Recognised(layout, of_damaged, iter([SourceRow(1, Unreadable("it is cut off, or is not JSON"))]))
    importer = registry.for_objects(objects, request)
    if importer is None and layout != "array" and _is_side_file(file, head, request):
        return Recognised(layout, None, found, "not a rollout: one object, with no id, reason or reward")
    return Recognised(layout, importer or registry.named(request.format), chain(head, found))


def is_plain_lines(file: InputFile, request: Request) -> bool:
    """Whether this is uncompressed JSON Lines in Admit's own layout, of which any part can be read on its own."""
    if file.kind != "json" or file.compressed or registry.for_unparsed(file, request.format):
        return False
    with file.open() as stream:
        if layout_of(file, stream.read(CHUNK)) != "lines":
            return False
        # A first line this long is likely the whole file, which is not worth parsing twice.
        stream.seek(0)
        if len(stream.readline(BLOCK)) == BLOCK:
            return False
        stream.seek(0)
        return recognise(file, stream, request).importer is None


def _imported(importer: Importer, context: ImportContext, *, payload: bool) -> Iterator[ImportedRecord]:
    # What a tool says of its reasons and ids is not true of a field that the user chose instead.
    paths = context.request.paths
    has_own_reasons = paths.get("termination_reason") == ("termination_reason",)
    has_own_ids = paths.get("trajectory_id") == ("trajectory_id",)
    for row, record, ending in importer.read(context):
        try:
            text = encode(record) + b"\n" if payload else b""
        except RecursionError:
            record = Unreadable(TOO_DEEP)
            text = b""
        is_global = has_own_ids and isinstance(record, dict) and importer.is_global_id(str(record.get("trajectory_id")))
        yield ImportedRecord(row, record, text, ending if has_own_reasons else None, is_global)


def import_file(
    file: InputFile, importer: Importer, rows: Iterator[SourceRow], collector: ColumnCollector, summary: FileSummary
) -> None:
    """Have a file's importer read it. The records go to `collector`, and the rest to `summary`."""
    context = ImportContext(file, rows, collector.request)
    collector.add_imported(_imported(importer, context, payload=collector.scratch is not None))
    summary.format = importer.name
    summary.copy_from = collector.scratch
    summary.notes = context.notes
    summary.passed_over = context.passed_over
    summary.companion_hashes = context.companions.hashes
