"""A sweep's page: one table that compares its jobs, from their manifests alone."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

from pipeline.analysis.comparison import HEADLINES, headlines, swept_values
from pipeline.analysis.decision_table import DecisionRow, decision_rows
from pipeline.runs.folder import RunFolder
from pipeline.web.overview import HEADLINE_FILTERS
from pipeline.web.rendering import Links, render


@dataclass(frozen=True)
class _Figure:
    text: str
    sort_value: object


@dataclass(frozen=True)
class _Job:
    links: Links | None
    swept: Sequence[str]
    # Under drop_run, a job that is ready may have some.
    trips: int
    figures: Mapping[str, _Figure]
    decisions: Sequence[DecisionRow]


def job_links(number: int) -> Links:
    """The addresses of a sweep's job in the viewer."""
    return Links(f"/jobs/{number}")


def sweep_page(name: str, jobs: Sequence[RunFolder], *, linked: bool = False) -> bytes:
    """The page. It is `linked` to its jobs' pages in the viewer, and not in the report."""
    swept = swept_values([job.manifest for job in jobs])
    rows = []
    for number, job in enumerate(jobs):
        figures = headlines(job.manifest)
        rows.append(
            _Job(
                links=job_links(number) if linked else None,
                swept=[values[number] for values in swept.values()],
                trips=len(job.manifest.trips),
                figures=dict(zip(HEADLINES, map(_Figure, figures.cells(), astuple(figures)), strict=True)),
                decisions=decision_rows(job.manifest),
            )
        )
    return render(
        "sweep.html",
        name=name,
        jobs=rows,
        swept=list(swept),
        headline_filters=HEADLINE_FILTERS,
        decisions=list(dict.fromkeys(row.decision for job in rows for row in job.decisions)),
    )
