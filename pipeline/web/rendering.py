"""Filling the templates. Every value is escaped, as records and their errors are untrusted text."""

import re
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pipeline.vocabulary import Record
from pipeline.web.charts.shapes import Filters
from pipeline.wording import plural

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPT_HASH = b64encode(sha256((_TEMPLATES / "sort.js").read_bytes()).digest()).decode()
# Nothing is fetched, and the only script that can run is the one that sorts a sweep's table.
CONTENT_POLICY = (
    f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{_SCRIPT_HASH}'; "
    "form-action 'self'; base-uri 'none'"
)
# Control characters, and those that reverse the direction of the text after them.
_HIDDEN_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Links:
    """The addresses of one run's pages in the viewer. `prefix` is empty, or that of a sweep's job."""

    prefix: str = ""

    @property
    def overview(self) -> str:
        """The run's first page."""
        return f"{self.prefix}/"

    def records(self, filters: Filters) -> str:
        """The list of the records that these filters select."""
        query = urlencode({name: value for name, value in filters.items() if value not in (None, "")})
        return f"{self.prefix}/records{'?' if query else ''}{query}"

    def record(self, row: Record) -> str:
        """One record by itself, given its row of decisions."""
        return f"{self.prefix}/record?{_place(row)}"

    def group(self, key: int, page: int = 1) -> str:
        """A page of the group with this `group_key`."""
        return f"{self.prefix}/groups/{key}" + (f"?page={page}" if page > 1 else "")

    def in_group(self, row: Record) -> str:
        """A record among the others of its group, or by itself if it has none."""
        if row["group_key"] is None:
            return self.record(row)
        return f"{self.group(row['group_key'])}?{_place(row)}#chosen"


def render(template: str, *, links: Links | None = None, reload: bool = False, **values: object) -> bytes:
    """A whole page. Without `links`, as in the report, nothing on it is a link.

    With `reload`, the browser asks for it again at once, as more of it will be ready by then.
    """
    page = _environment.get_template(template).render(links=links, reload=reload, **values)
    visible = _HIDDEN_CHARACTERS.sub(lambda found: ascii(found[0]).strip("'"), page)
    return visible.encode(errors="backslashreplace")


def _place(row: Record) -> str:
    return urlencode({"source": row["source"], "row": row["row"]})


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:,}" if isinstance(value, int) else f"{value:z.4g}"


_environment = Environment(
    loader=FileSystemLoader(_TEMPLATES),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_environment.filters.update(number=_number, plural=plural)
_environment.globals.update(content_policy=CONTENT_POLICY)
