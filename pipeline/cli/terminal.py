"""Text for terminals and logs: safe strings, aligned tables and a progress line."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_QUIET_SECONDS = 0.5


def plain(text: object) -> str:
    """Text that a terminal shows and doesn't obey."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def show(lines: Iterable[str]) -> None:
    print("\n".join(map(plain, lines)))


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}"
    return "null" if value is None else plain(value)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], widest: int = 80) -> list[str]:
    """Aligned lines, with numbers to the right."""
    rows = list(rows)
    numeric = [
        all(type(row[i]) is not str or re.fullmatch(r"-|[-+]?[\d,.]+%?", row[i]) for row in rows)
        for i in range(len(header))
    ]
    texts = [
        [text if len(text) <= widest else text[: widest - 3] + "..." for text in map(cell, row)]
        for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return [
        "  ".join(
            t.rjust(w) if right else t.ljust(w) for t, w, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in texts
    ]


@contextmanager
def progress_line() -> Iterator[Callable[[str, float], None]]:
    """A `Progress` that draws one line on a terminal once work has gone on for a while, and nothing into a pipe."""
    started, drawn = time.monotonic(), False

    def draw(doing: str, done: float) -> None:
        nonlocal drawn
        if sys.stderr.isatty() and (doing.startswith("Waiting") or time.monotonic() - started > _QUIET_SECONDS):
            bar = f" [{'#' * int(done * 24):<24}] {done:.0%}" if done else "..."
            print(f"\r\x1b[K{plain(doing)}{bar}", end="", file=sys.stderr, flush=True)
            drawn = True

    try:
        yield draw
    finally:
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
