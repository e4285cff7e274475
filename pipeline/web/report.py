"""The report's HTML. All text passes through `_tag`, which escapes it."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from pipeline.analysis.comparison import HEADLINES, differing_settings, flat_settings, headlines
from pipeline.analysis.database import Database
from pipeline.analysis.findings.evidence import Finding
from pipeline.runs.manifest import RunFolder
from pipeline.web import charts
from pipeline.wording import describe_outcome

_MOST_CHARTED_JOBS = 200


class Html(str):
    """Text that is markup already."""


def _tag(name: str, *content: Any, style: str = "") -> Html:
    inner = "".join(part if isinstance(part, Html) else escape(str(part)) for part in content)
    return Html(f"<{name}{f' class={style}' if style else ''}>{inner}</{name}>")


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Html:
    def cell(value: Any) -> Html:
        return _tag("td", (value if isinstance(value, str) else json.dumps(value))[:300])

    body = (_tag("tr", *map(cell, row)) for row in rows)
    return _tag("div", _tag("table", _tag("tr", *(_tag("th", name) for name in header)), *body), style="scroll")


def _figure(title: str, svg: bytes | None, otherwise: str = "No record has what this needs.") -> Html:
    if svg is None:
        return _tag("figure", _tag("h3", title), _tag("small", otherwise))
    image = Html(f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">')
    return _tag("figure", _tag("h3", title), image)


def _page(title: str, body: Iterable[Html]) -> bytes:
    template = Template(Path(__file__).with_name("page.html").read_text())
    return template.substitute(title=escape(title), body="\n".join(body)).encode(errors="replace")


def _run_body(database: Database, run: RunFolder, found: list[Finding]) -> Iterator[Html]:
    manifest = run.manifest
    yield _tag("p", describe_outcome(manifest))
    tiles = list(zip(HEADLINES, headlines(manifest), strict=True))[1:]
    yield _tag("div", *(_tag("div", _tag("b", value), _tag("small", label)) for label, value in tiles), style="tiles")
    yield _tag("h2", "What happened to the records")
    window = manifest["config"]["failure_limit"]["window"] or 100
    yield _tag(
        "div",
        _figure("From records in to admitted", charts.funnel(manifest)),
        _figure("Endings over steps", charts.endings(database)),
        _figure(
            f"Failure rate over the last {window:,} records, against its limit", charts.failure_rate(database, manifest)
        ),
        _figure("Recorded against training rewards", charts.rewards(database)),
        _figure(
            "Lengths of admitted against excluded records", charts.lengths(database), "No record has output_tokens."
        ),
        *(
            [_tag("figure", _tag("h3", "Notes"), *(_tag("p", note) for note in notes))]
            if (notes := _notes(run))
            else []
        ),
        style="grid",
    )
    yield _tag("h2", "Findings")
    articles = (
        _tag("article", _tag("h3", each.title), _tag("p", each.evidence), _tag("p", each.next_step, style="next"))
        for each in found
    )
    yield _tag("div", *articles, style="grid") if found else _tag("p", "Nothing stands out.")
    yield _tag("h2", "Settings")
    yield _tag(
        "details", _tag("summary", "Effective values"), _table(("key", "value"), flat_settings(manifest["config"]))
    )


def _notes(run: RunFolder) -> list[str]:
    return [*run.manifest["notes"], *(caution["message"] for caution in run.manifest["cautions"])]


def run_page(database: Database, found: list[Finding]) -> bytes:
    ((label, run),) = database.runs.items()
    return _page(label, _run_body(database, run, found))


def sweep_page(title: str, jobs: Sequence[RunFolder]) -> bytes:
    labels, manifests = [job.path.rpartition("/")[2] for job in jobs], [job.manifest for job in jobs]
    varied = differing_settings(manifests)
    shown = slice(_MOST_CHARTED_JOBS)
    body = (
        _tag(
            "p",
            f"A sweep of {len(jobs):,} policies. For one job's charts and findings, run admit report on its folder.",
        ),
        _tag("h2", "Policies"),
        _table(("job", *varied), zip(labels, *varied.values(), strict=True)),
        _tag("h2", "Results"),
        _table(("job", *HEADLINES), ((label, *headlines(each)) for label, each in zip(labels, manifests, strict=True))),
        _tag("h2", "What each does with the records"),
        _figure("Share of records by decision", charts.policies(labels[shown], manifests[shown])),
    )
    return _page(title, body)
