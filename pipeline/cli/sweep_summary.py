"""The table at the end of a sweep."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.analysis.comparison import HEADLINES, headlines
from pipeline.cli.summary import earlier_version_note
from pipeline.cli.terminal import shown_path, table
from pipeline.runs.job import Finished
from pipeline.wording import command, plural


def sweep_summary(folder: str, swept: Sequence[Mapping[str, str]], jobs: Sequence[Finished]) -> Iterator[str]:
    """One row a job, with its swept values as they were typed, and then the commands to run next."""
    folder = shown_path(folder)
    manifests = [job.run.manifest for job in jobs]
    repeated = sum(job.repeated for job in jobs)
    finished_before = f"; {repeated:,} had finished before" if repeated else ""
    yield f"{plural(len(jobs), 'job')} in {folder}{finished_before}."
    from_earlier_version = sum(manifest.is_from_earlier_version for manifest in manifests)
    if from_earlier_version:
        yield earlier_version_note(plural(from_earlier_version, "job"))
    yield ""
    rows = [(number, *swept[number].values(), *headlines(each).cells()) for number, each in enumerate(manifests)]
    yield from table(("job", *swept[0], *HEADLINES), rows)
    yield ""
    yield f"Next  {command('report', folder)}"
    if len(jobs) > 1:
        yield f"      {command('diff', f'{folder}/0', f'{folder}/1')}"
    ready = [number for number, manifest in enumerate(manifests) if manifest.status == "ready"]
    if ready and manifests[ready[0]].payload is None:
        yield f"      {command('export', f'{folder}/{ready[0]}', '--to', 'batches')}"
