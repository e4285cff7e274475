"""Text for terminals: strings that are safe to print, and aligned tables."""

import os
import re
import textwrap
from collections.abc import Iterable, Sequence

# Control characters, line separators, marks that reverse the text's direction, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMATTED_NUMBER = re.compile(r"-|[-+]?[\d,.]+%?")
_PARAGRAPH_WIDTH = 110


def printable(text: object) -> str:
    """The text with control characters written as escapes, so that a terminal shows them and doesn't obey them."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def show(lines: Iterable[str]) -> None:
    """Print these lines, each made safe by `printable`."""
    print("\n".join(map(printable, lines)))


def shown_path(path: str) -> str:
    """An absolute path as it is shown to the user: relative, if it lies below the working folder."""
    working_folder = os.getcwd().rstrip("/") + "/"
    if not path.startswith(working_folder):
        return path
    relative = os.path.relpath(path)
    # A command would take a leading dash for an option.
    return f"./{relative}" if relative.startswith("-") else relative


def indented(lines: Iterable[str]) -> list[str]:
    """The lines, moved two columns to the right."""
    return [f"  {line}" for line in lines]


def paragraph(text: str) -> list[str]:
    """The text as indented lines of a readable length."""
    return indented(textwrap.wrap(printable(text), _PARAGRAPH_WIDTH, break_on_hyphens=False, break_long_words=False))


def cell(value: object) -> str:
    """A value as a table shows it: `null`, `true` and `false` as in SQL, and floats to six digits."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}"
    return printable(value)


def _is_numeric(value: object) -> bool:
    return not isinstance(value, str) or _FORMATTED_NUMBER.fullmatch(value) is not None


def _aligned_column(title: str, values: Sequence[object], widest: int) -> list[str]:
    """The title and the values, padded to one width on the screen. Numbers go to the right."""
    # Only rich's measuring is used: its Table takes longer to import and lay out than a small run can spare.
    from rich.cells import cell_len, set_cell_size

    texts = [cell(value) for value in (title, *values)]
    texts = [text if cell_len(text) <= widest else set_cell_size(text, widest - 3) + "..." for text in texts]
    width = max(map(cell_len, texts))
    if all(map(_is_numeric, values)):
        return [" " * (width - cell_len(text)) + text for text in texts]
    return [set_cell_size(text, width) for text in texts]


def table(header: Sequence[str], rows: Iterable[Sequence[object]], widest: int = 80) -> list[str]:
    """The lines of a table. A cell wider than `widest` columns is cut short."""
    rows = list(rows)
    columns = [_aligned_column(title, [row[index] for row in rows], widest) for index, title in enumerate(header)]
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
