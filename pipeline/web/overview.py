"""A run's first page, which is also its report: the outcome, the decisions, the findings, the errors and the charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from polars.exceptions import PolarsError

from pipeline.analysis.comparison import HEADLINES, flat_settings, headlines, setting_text
from pipeline.analysis.database import Database
from pipeline.analysis.decision_table import decision_rows
from pipeline.analysis.error_table import ErrorRow, error_rows
from pipeline.analysis.findings import Finding, Severity, findings
from pipeline.runs.folder import RunFolder, damage_in
from pipeline.web.charts.endings import endings_chart
from pipeline.web.charts.failures import failures_chart
from pipeline.web.charts.histograms import lengths_chart, rewards_chart
from pipeline.web.charts.shapes import BarChart, Filters, LineChart
from pipeline.web.rendering import Links, render

_MOST_ERRORS = 10
_CHARTED_COLUMNS = (
    "run_id", "environment", "step", "ending", "decision", "eval_outcome", "reward", "training_reward", "batch_id",
    "output_tokens", "counts_as_failure",
)  # fmt: skip
# The records behind each headline figure.
HEADLINE_FILTERS: Mapping[str, Filters] = {
    "admitted": {"decision": "admitted"},
    "share": {"decision": "admitted"},
    "groups": {"decision": "admitted", "sort": "batch"},
    "with contrast": {"only": "contrast", "sort": "batch"},
    "batches": {"decision": "admitted", "sort": "batch"},
    "failures": {"only": "failures"},
    "mean reward": {"decision": "admitted", "sort": "-reward"},
}
# The records that a caution is about, by its code.
_CAUTION_FILTERS: Mapping[str, Filters] = {
    "unusable": {"only": "unusable"},
    "ungrouped": {"only": "no_advantage"},
    "all_alone": {"decision": "admitted"},
    "oversized_groups": {"only": "oversized"},
    "no_contrast": {"only": "no_contrast", "sort": "batch"},
    "zero_outranks": {"only": "outranking"},
    "included_passed": {"only": "included", "reward": "1.."},
    "penalties_unused": {"only": "penalised"},
    "mostly_stale": {"only": "stale"},
    "stale_are_long": {"only": "stale", "sort": "-length"},
    "mostly_timed_out": {"ending": "timeout"},
    "solved_timeouts": {"decision": "timeout", "reward": "1.."},
}


@dataclass(frozen=True)
class Selection:
    """The records that a finding or a kind of error is about. Addresses hold its key, and never its SQL."""

    title: str
    where: str


@dataclass(frozen=True)
class Overview:
    """The parts of the page that take a pass over the run's decisions. A chart with no data is None."""

    records: int
    findings: Sequence[Finding]
    errors: Sequence[ErrorRow]
    endings: BarChart | None
    failures: LineChart | None
    rewards: BarChart | None
    lengths: BarChart | None

    @property
    def selections(self) -> dict[str, Selection]:
        """What the page links to, by key."""
        found = [Selection(finding.title, finding.where) for finding in self.findings]
        found += [Selection(row.cause.describe(), row.where) for row in self.errors]
        return {selection_key(each.where): each for each in found}


def selection_key(where: str) -> str:
    """A short name for a predicate, which is the same each time that the run is viewed."""
    return sha256(where.encode()).hexdigest()[:12]


def make_overview(database: Database) -> Overview:
    """Work out the findings, errors and charts of the database's one run."""
    run = database.run
    with damage_in([run], PolarsError):
        decisions = database.frame().select(_CHARTED_COLUMNS).with_row_index("position", offset=1)
        return Overview(
            records=run.manifest.records,
            findings=findings(database),
            errors=error_rows(database, _MOST_ERRORS),
            endings=endings_chart(decisions),
            failures=failures_chart(decisions, run.manifest),
            rewards=rewards_chart(decisions),
            lengths=lengths_chart(decisions),
        )


def run_page(name: str, run: RunFolder, overview: Overview | None, links: Links | None = None) -> bytes:
    """The page. Without an `overview` it has what the manifest says, and a note that the rest is coming."""
    manifest = run.manifest
    found = overview.findings if overview else ()
    return render(
        "run.html",
        links=links,
        reload=overview is None or overview.records != manifest.records,
        name=name,
        manifest=manifest,
        overview=overview,
        stops=[finding for finding in found if finding.severity is Severity.STOPPED],
        findings=[finding for finding in found if finding.severity is not Severity.STOPPED],
        figures=dict(zip(HEADLINES, headlines(manifest).cells(), strict=True)),
        headline_filters=HEADLINE_FILTERS,
        caution_filters=_CAUTION_FILTERS,
        decisions=decision_rows(manifest),
        settings={key: setting_text(value) for key, value in flat_settings(manifest).items()},
        selection_key=selection_key,
    )
