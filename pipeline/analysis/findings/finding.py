"""A finding, and the phrases and predicates that checks build one from."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import IntEnum

from pipeline.analysis.sql_text import literal
from pipeline.runs.folder import RunFolder
from pipeline.stages.trips import FailureCause
from pipeline.wording import command


class Severity(IntEnum):
    """How grave a finding is, the gravest first."""

    # The failure limit withheld records.
    STOPPED = 0
    # A sandbox, harness or grader seems not to work.
    BROKEN = 1
    # What trains is not a fair sample of what was rolled out.
    SKEWED = 2
    # Rollouts are spent for nothing.
    WASTEFUL = 3


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something that is going wrong. It quotes no conversation, so it is safe to pass on."""

    # Names the kind. Two outages have the same one.
    code: str
    title: str
    evidence: str
    next_step: str
    severity: Severity
    # A predicate on `decisions` that selects the records behind it.
    where: str
    # A shell command that helps with the next step.
    command: str | None = None

    def to_dict(self) -> dict[str, str | None]:
        """The finding as `admit report --json` prints it."""
        return asdict(self) | {"severity": self.severity.name.lower()}


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one source."""

    source: str
    first: int
    last: int


def within(spans: Iterable[Rows]) -> str:
    """A predicate on `decisions` for the records in these spans, of which there is at least one."""
    values = ", ".join(f"({literal(span.source)}, {span.first}, {span.last})" for span in spans)
    matches = 'span_source = source and "row" between span_first and span_last'
    return f"exists (from (values {values}) spans(span_source, span_first, span_last) where {matches})"


def share(part: int, whole: int) -> str:
    """Such as `3 of 12 (25%)`."""
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.0%})"


def describe_causes(causes: Iterable[FailureCause]) -> str:
    """Several causes in one line."""
    return "; ".join(cause.describe() for cause in causes)


def show_conversation(run: RunFolder, place: str) -> str:
    """The command that prints the conversation at `<source>:<row>`."""
    # After `--`, a source whose name starts with a dash is not taken for an option.
    return command("explain", run.path, "--messages", *(["--"] if place.startswith("-") else []), place)
