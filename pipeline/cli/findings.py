"""Findings as text for a terminal."""

from collections.abc import Iterable, Iterator

from pipeline.analysis.findings import Finding
from pipeline.cli.terminal import paragraph


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """Each finding as a title, its evidence and the next step."""
    for finding in findings:
        yield finding.title
        yield from paragraph(finding.evidence)
        # These are not wrapped, as a setting or a command in them may be pasted.
        yield f"  Next: {finding.next_step}"
        if finding.command:
            yield f"        {finding.command}"
        yield ""
