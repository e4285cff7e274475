"""The table at the end of a sweep."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from pipeline.analysis.comparison import HEADLINES, headlines
from pipeline.cli.terminal import shown_path, table
from pipeline.runs.job import Finished
from pipeline.wording import counted


def sweep_summary(folder: str, swept: Sequence[Mapping[str, str]], jobs: Sequence[Finished]) -> Iterator[str]:
    """One row a job, with its swept values as they were typed, and then the commands to run next."""
    folder = shown_path(folder)
    repeated = sum(job.repeated for job in jobs)
    finished_before = f"; {repeated:,} had finished before" if repeated else ""
    yield f"{counted(len(jobs), 'job')} in {folder}{finished_before}."
    yield ""
    rows = [(number, *swept[number].values(), *headlines(job.run.manifest)) for number, job in enumerate(jobs)]
    yield from table(("job", *swept[0], *HEADLINES), rows)
    yield ""
    path = shlex.quote(folder)
    yield f"Next  admit report {path}"
    if len(jobs) > 1:
        yield f"      admit diff {path}/0 {path}/1"
    ready = [number for number, job in enumerate(jobs) if job.run.manifest["status"] == "ready"]
    if ready and not jobs[ready[0]].run.manifest["payload"]:
        yield f"      admit export {path}/{ready[0]} --to batches"
