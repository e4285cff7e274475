"""Finding a CSV file's header row and delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pipeline.errors import Refused

_DELIMITERS = ",;\t|"
SEARCHED_LINES = 50


class Header(NamedTuple):
    """A file's header row, and what it shows of the rows below."""

    # Lines above the first record.
    lines: int
    delimiter: str
    names: list[str]
    # Typed as `a, b, c`: the space after each delimiter is not part of the cell.
    spaced: bool = False
    # The last name as it was typed.
    last_cell: str = ""

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        """Whether a row is this header again, as where files were joined."""
        return row[-1].strip() == self.last_cell and list(map(_key, row)) == list(map(_key, self.names))


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def _candidates(head: list[str]) -> Iterator[Header]:
    """Each line, split by each delimiter."""
    for number, line in enumerate(head):
        for delimiter in _DELIMITERS if line.strip() else ():
            reader = csv.reader(islice(head, number, None), delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader)]
            yield Header(number + reader.line_num, delimiter, cells)


def find_header(source: str, head: list[str], known: Collection[str]) -> Header:
    """The line and delimiter that give the most known field names. `Termination Reason` is `termination_reason`."""
    spelling = {_key(name): name for name in known}

    def known_names(header: Header) -> int:
        return len(set(map(_key, header.names)) & spelling.keys())

    # Of equals, the earliest line wins, and then the delimiter that gives most cells.
    header = max(_candidates(head), key=lambda each: (known_names(each), -each.lines, len(each.names)), default=None)
    if header is None or not known_names(header):
        raise Refused(
            f"{source} has no header row that names a field such as termination_reason or reward in its first "
            f"{SEARCHED_LINES} lines. Add one, or map your own names, as in input.columns.reward=score."
        )
    names = [
        name if name in known or spelling.get(_key(name)) in header.names else spelling.get(_key(name), name)
        for name in header.names
    ]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise Refused(f"{source} has {count} columns named {name}. Rename or remove all but one.")
    line = head[header.lines - 1]
    spaced = line.count(header.delimiter) == line.count(f"{header.delimiter} ") > 0
    return header._replace(names=names, spaced=spaced, last_cell=header.names[-1])
