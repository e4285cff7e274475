"""The first pass: cut the input into tasks and start them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.engines.protocol import Engine
from pipeline.sources.files import BLOCK, InputFile
from pipeline.sources.json.files import scan_json
from pipeline.sources.json.recognition import is_plain_lines
from pipeline.sources.request import Request
from pipeline.sources.spans import Span, hash_blocks
from pipeline.sources.tasks import ScanResult, ScanTask

# Opening a file costs about as much as reading this many bytes of it.
_OPENING = 128 << 10
# Less work than this is done before worker processes could start.
_WORTH_PROCESSES = 96 << 20
# How much longer a byte takes when it has to be unpacked or parsed in full.
_SLOWDOWN = 16


class Scan(NamedTuple):
    """A first pass that has been started."""

    tasks: int
    # Each task's, in the input's order.
    results: Iterator[list[ScanResult]]


def _blocks(number: int, file: InputFile) -> list[Span]:
    # An empty file has one block too.
    starts = range(file.start, file.size, BLOCK) or [file.start]
    return [Span(number, file, start, min(start + BLOCK, file.size)) for start in starts]


def _spans(number: int, file: InputFile, request: Request) -> list[Span]:
    """Large JSON Lines files are cut into blocks. Any other file is read in one go."""
    if file.size - file.start > BLOCK and is_plain_lines(file, request):
        return _blocks(number, file)
    return [Span(number, file, file.start, file.size)]


def _effort(span: Span) -> int:
    """About how many bytes of plain JSON lines take as long to read."""
    file = span.file
    is_slow = file.compressed or file.kind == "csv" or file.path.endswith((".eval", ".json"))
    return _OPENING + (span.end - span.start) * (_SLOWDOWN if is_slow else 1)


def _spans_by_task(files: Sequence[InputFile], request: Request) -> list[list[Span]]:
    """Neighbouring spans of one kind share a task, up to about a block's worth of effort."""
    tasks: list[list[Span]] = []
    effort = 0
    for number, file in enumerate(files):
        for span in _spans(number, file, request):
            effort += _effort(span)
            if not tasks or effort > BLOCK or tasks[-1][0].file.kind != file.kind:
                tasks.append([])
                effort = _effort(span)
            tasks[-1].append(span)
    return tasks


def scan_task(task: ScanTask) -> list[ScanResult]:
    """Read one task's spans. This is what runs in a worker."""
    if task.spans[0].file.kind == "json":
        return [scan_json(task)]
    from pipeline.sources.tables import scan_tables  # Brings in Polars, which a worker for JSON does without.

    return scan_tables(task)


def start_scan(files: Sequence[InputFile], request: Request, engine: Engine, scratch: str, *, payload: bool) -> Scan:
    """Start reading. With `payload`, records that can't be copied from where they lie go to files in `scratch`."""
    tasks = [
        ScanTask(spans, request, f"{scratch}/read-{number}", payload)
        for number, spans in enumerate(_spans_by_task(files, request))
    ]
    spans = [span for task in tasks for span in task.spans]
    if request.measures:  # These are worked out in Python, for tables too.
        python_effort = _SLOWDOWN * sum(span.end - span.start for span in spans) + _OPENING * len(spans)
    else:
        python_effort = sum(_effort(span) for span in spans if span.file.kind == "json")
    return Scan(len(tasks), engine.map(scan_task, tasks, in_python=python_effort > _WORTH_PROCESSES))


def block_hashes(files: Sequence[InputFile], engine: Engine) -> list[bytes]:
    """Each file's block hashes, as a scan gives them, without reading any record."""
    spans = [span for number, file in enumerate(files) for span in _blocks(number, file)]
    hashes: list[list[bytes]] = [[] for _ in files]
    for span, block in zip(spans, engine.map(hash_blocks, spans), strict=True):
        hashes[span.number].append(block)
    return list(map(b"".join, hashes))
