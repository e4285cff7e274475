"""What a JSON file holds: Admit's own records, another tool's results, or nothing of a rollout."""

import io
from collections.abc import Iterator
from itertools import chain, islice
from types import ModuleType
from typing import NamedTuple

from pipeline.errors import Refused
from pipeline.sources import importers
from pipeline.sources.files import BLOCK, InputFile, suffixes
from pipeline.sources.json.collector import ColumnCollector, ImportedRecord
from pipeline.sources.json.documents import values
from pipeline.sources.json.lines import Record
from pipeline.sources.json.nesting import TOO_DEEP
from pipeline.sources.json.text import CHUNK, Layout, Unreadable, encode, layout_of
from pipeline.sources.request import Request, extract
from pipeline.sources.tasks import FileSummary

_SIGNS_OF_A_RECORD = {"trajectory_id", "termination_reason", "reward", "task_id", "group_id"}
# More than one record, so that a malformed first one doesn't hide the format.
_RECOGNISED_BY = 3


class Recognised(NamedTuple):
    """What a file's first values show."""

    layout: Layout
    # None for Admit's own layout.
    importer: ModuleType | None
    values: Iterator[tuple[int, Record]]
    # Why the file holds no records.
    passed_over: str | None = None


def _is_side_file(file: InputFile, head: list[tuple[int, Record]], request: Request) -> bool:
    """A lone object in a folder's .json file, with nothing of a rollout about it: a config or a summary."""
    if suffixes(file.path)[0] != "json" or len(head) != 1:
        return False
    _, only = head[0]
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


def recognise(file: InputFile, stream: io.BufferedIOBase, request: Request) -> Recognised:
    """Look at the first values of a file, which `stream` is at the start of."""
    if importer := importers.for_name(file, request.format):
        return Recognised("objects", importer, iter(()))
    layout = layout_of(file, stream.read(CHUNK))
    found = values(file, stream, layout, importers.LONG_LISTS)
    head = []
    objects = []
    try:
        for row, value in islice(found, 100):
            head.append((row, value))
            if isinstance(value, dict):
                objects.append(value)
            if len(objects) == _RECOGNISED_BY:
                break
    except Refused:
        if not importers.for_damaged(file, request.format):
            raise
        head = []
    if not head and (importer := importers.for_damaged(file, request.format)):
        return Recognised(layout, importer, iter([(1, Unreadable("it is cut off, or is not JSON"))]))
    importer = importers.recognise(objects, request)
    if importer is None and layout != "array" and _is_side_file(file, head, request):
        return Recognised(layout, None, found, "not a rollout: one object, with no id, reason or reward")
    return Recognised(layout, importer or importers.for_format(request.format), chain(head, found))


def is_plain_lines(file: InputFile, request: Request) -> bool:
    """Whether this is uncompressed JSON Lines in Admit's own layout, of which any part can be read on its own."""
    if file.kind != "json" or file.compressed or importers.for_name(file, request.format):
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


def _imported(importer: ModuleType, context: importers.Context, *, payload: bool) -> Iterator[ImportedRecord]:
    # The tool's table is about the tool's reasons, not those in a field that the user chose instead.
    own_reasons = context.request.paths.get("termination_reason") == ("termination_reason",)
    for row, record, ending in importer.read(context):
        try:
            text = encode(record) + b"\n" if payload else b""
        except RecursionError:
            record = Unreadable(TOO_DEEP)
            text = b""
        yield ImportedRecord(row, record, text, ending if own_reasons else None)


def import_file(file: InputFile, found: Recognised, collector: ColumnCollector, summary: FileSummary) -> None:
    """Have a file's importer read it. The records go to `collector`, and the rest to `summary`."""
    importer = found.importer
    if importer is None:
        raise ValueError(f"{file.source} has no importer")
    context = importers.Context(file, found.values, collector.request)
    collector.add_imported(_imported(importer, context, payload=collector.scratch is not None))
    summary.format = importer.NAME
    summary.blob = collector.scratch
    summary.notes = context.notes
    summary.passed_over = context.passed_over
    summary.companion_hashes = context.beside.hashes
