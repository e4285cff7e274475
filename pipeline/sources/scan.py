"""The first pass: cut the input into tasks and start them."""

from collections.abc import Iterator, Sequence

from pipeline.engines.local import Engine
from pipeline.sources.files import BLOCK, InputFile
from pipeline.sources.json.files import is_plain_lines, scan_json
from pipeline.sources.pieces import Piece, Task
from pipeline.sources.request import Request
from pipeline.sources.spans import Span, hash_blocks

# Opening a file costs about as much as reading this many bytes of it.
_OPENING = 128 << 10
# Less work than this is done before worker processes could start.
_WORTH_PROCESSES = 96 << 20


def _blocks(number: int, file: InputFile) -> list[Span]:
    return [Span(number, file, start, min(start + BLOCK, file.size)) for start in range(0, file.size or 1, BLOCK)]


def _effort(span: Span) -> int:
    """About how many bytes of plain JSON lines take as long to read."""
    slower = span.file.compressed or span.file.kind == "csv" or span.file.path.endswith((".eval", ".json"))
    return _OPENING + (span.end - span.start) * (16 if slower else 1)


def _shares(files: Sequence[InputFile], request: Request) -> list[list[Span]]:
    """Large JSON Lines files are cut up, and small files of one kind are taken together."""
    shares: list[list[Span]] = []
    effort = 0
    for number, file in enumerate(files):
        divisible = file.size > BLOCK and is_plain_lines(file, request)
        for span in _blocks(number, file) if divisible else [Span(number, file, 0, file.size)]:
            effort += _effort(span)
            if not shares or effort > BLOCK or shares[-1][0].file.kind != file.kind:
                shares.append([])
                effort = _effort(span)
            shares[-1].append(span)
    return shares


def scan_task(task: Task) -> list[Piece]:
    if task.spans[0].file.kind == "json":
        return [scan_json(task)]
    from pipeline.sources.tables import scan_tables

    return scan_tables(task)


def start_scan(
    files: Sequence[InputFile], request: Request, engine: Engine, scratch: str, *, payload: bool
) -> tuple[int, Iterator[list[Piece]]]:
    """The number of tasks, and their results in order."""
    shares = _shares(files, request)
    tasks = [Task(spans, request, f"{scratch}/read-{number}", payload) for number, spans in enumerate(shares)]
    in_python = sum(_effort(span) for spans in shares for span in spans if span.file.kind == "json")
    return len(tasks), engine.map(scan_task, tasks, in_python=in_python > _WORTH_PROCESSES)


def block_hashes(files: Sequence[InputFile], engine: Engine) -> list[bytes]:
    """Each file's, as a scan gives them, without reading any record."""
    spans = [span for number, file in enumerate(files) for span in _blocks(number, file)]
    hashes: list[list[bytes]] = [[] for _ in files]
    for span, block in zip(spans, engine.map(hash_blocks, spans), strict=True):
        hashes[span.number].append(block)
    return list(map(b"".join, hashes))
