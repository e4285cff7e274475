"""Finding a CSV file's header row and delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from pipeline.errors import Refused

_DELIMITERS = ",;\t|"
SEARCHED_LINES = 50


class Header(NamedTuple):
    # Lines above the first record.
    lines: int
    delimiter: str
    names: list[str]
    # Typed as `a, b, c`: the space after each delimiter is not part of the cell.
    spaced: bool = False
    # The last name as it was typed.
    last_cell: str = ""

    def is_repeated_by(self, row: Sequence[str]) -> bool:
        """As where files were joined, or one was appended to."""
        return row[-1].strip() == self.last_cell and list(map(_key, row)) == list(map(_key, self.names))


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def find_header(source: str, head: list[str], known: Collection[str]) -> Header:
    """The line and delimiter that give the most known field names. `Termination Reason` is `termination_reason`."""
    spelling = {_key(name): name for name in known}
    candidates = []
    for number, line in enumerate(head):
        for delimiter in _DELIMITERS:
            reader = csv.reader(islice(head, number, None), delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader)] if line.strip() else []
            score = len({_key(cell) for cell in cells} & spelling.keys())
            candidates.append((score, -number, len(cells), Header(number + reader.line_num, delimiter, cells)))
    score, _, _, header = max(candidates, key=lambda candidate: candidate[:3])
    if not score:
        raise Refused(
            f"{source} has no header row that names a field such as termination_reason or reward in its first "
            f"{SEARCHED_LINES} lines. Add one, or map your own names with input.columns.<field>=<name>."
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
