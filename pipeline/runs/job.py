"""The batch job: read the deciding fields, decide, copy the admitted payload, and put the run folder in place."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from posixpath import basename

import msgspec

from pipeline import storage
from pipeline.config.package_data import package_data
from pipeline.config.settings import Settings
from pipeline.engines.local import LocalEngine
from pipeline.engines.protocol import Engine, Progress, no_progress
from pipeline.errors import Refused
from pipeline.runs.destination import Destination, open_destination, refuse_if_it_holds_input
from pipeline.runs.folder import RunFolder, normal_path
from pipeline.runs.job_input import JobInput
from pipeline.runs.keys import digest, run_key
from pipeline.runs.manifest import InputEntry, Manifest
from pipeline.runs.workspace import Workspace
from pipeline.runs.writing import write_run
from pipeline.sources.discovery import Discovery, discover, refuse_if_changed
from pipeline.sources.excluded_tasks import excluded_tasks
from pipeline.sources.grades import grade_files
from pipeline.sources.side_tables import find_files


@dataclass(frozen=True)
class Finished:
    """The result of a job: its run, and whether the job wrote it."""

    run: RunFolder
    # The folder held this very run already.
    repeated: bool = False
    # False for a call of a series that found nothing to judge. `run` is then the series' folder, with no records.
    written: bool = True

    def describe(self) -> str:
        """The job's result in a sentence or two."""
        return self.run.manifest.describe() if self.written else " ".join(self.run.manifest.notes)


def default_folder(name: str, *identity: object) -> str:
    """`runs/<name>-<hash of identity>`: the same command finds its run again, and another doesn't collide with it."""
    plain = "".join(letter for letter in name if letter.isalnum() or letter in "-_")
    return f"runs/{plain or 'run'}-{digest(*identity)[:8]}"


def with_paths(settings: Settings) -> Settings:
    """Settings with an input and an output. The sample stands in only when neither was given."""
    folder = settings.output.dir
    # The default name of a series outlasts a change of policy. Under a new name it would repeat every record.
    identity = {"series": True} if settings.output.incremental else settings.result_settings()
    if settings.input.path is not None:
        paths = tuple(map(storage.absolute, settings.input.path))
        folder = folder or default_folder(basename(paths[0]).partition(".")[0], identity, paths)
    elif folder is None:
        paths = (str(package_data("sample") / "rollouts.jsonl"),)
        folder = default_folder("sample", identity) if identity else "runs/sample"
    else:
        raise Refused("input.path is not set. Give the rollouts' file, folder or pattern, as in input.path=rollouts/")
    return settings.model_copy(
        update={
            "input": settings.input.model_copy(update={"path": paths}),
            "output": settings.output.model_copy(update={"dir": folder}),
        }
    )


def _without_side_tables(found: Discovery, jobs: Sequence[Settings]) -> Discovery:
    """Grades and lists of tasks often lie among the rollouts, and are not rollouts."""
    tables = {file.path: "input.grades" for file in grade_files(jobs[0].input)}
    for path in {job.exclude_tasks for job in jobs if job.exclude_tasks is not None}:
        excluded_tasks(path)  # A faulty list is refused before any input is read.
        tables |= {file.path: "exclude_tasks" for file in find_files("exclude_tasks", [path])}
    if not tables:
        return found
    setting_by_path = {normal_path(path): setting for path, setting in tables.items()}
    named_by = {file.source: setting_by_path.get(normal_path(file.path)) for file in found.files}
    files = [file for file in found.files if named_by[file.source] is None]
    if not files:
        raise Refused("input.path holds only files that input.grades or exclude_tasks names. Give the rollouts too.")
    passed_over = {source: f"read as {setting}" for source, setting in named_by.items() if setting}
    return replace(found, files=files, passed_over=found.passed_over | passed_over)


def find_input(*jobs: Settings) -> Discovery:
    """The files of jobs that share their `input` settings."""
    paths = jobs[0].input.path or ()
    found = _without_side_tables(discover(paths, jobs[0].input.format, jobs[0].input.path_fields), jobs)
    for job in jobs:
        folder = str(job.output.dir)
        if storage.exists(normal_path(folder)):
            refuse_if_it_holds_input(folder, (*paths, *(file.path for file in found.files)))
    return found


@contextmanager
def engine_for(settings: Settings) -> Iterator[Engine]:
    """The engine that the settings ask for, closed when the block ends."""
    if settings.engine == "ray":
        from pipeline.engines.ray import RayEngine

        engine: Engine = RayEngine(settings.ray.address, settings.workers)
    else:
        engine = LocalEngine(settings.workers)
    with closing(engine):
        yield engine


def _difference(earlier: Manifest, entries: Sequence[InputEntry], dependencies: Mapping[str, str]) -> str:
    """Why an existing run has another key than this job's, in words that follow "a run"."""
    for name, its_digest in earlier.dependencies.items():
        if dependencies.get(name, its_digest) != its_digest:
            return f"with another version of {name}"
    is_same_input = [entry.fingerprint for entry in earlier.inputs] == [entry.fingerprint for entry in entries]
    difference = "with other settings" if is_same_input else "with other input"
    if earlier.is_from_earlier_version:
        return f"{difference}, or one whose input an earlier version of Admit read differently"
    return difference


def _finished_before(settings: Settings, job_input: JobInput, destination: Destination) -> RunFolder | None:
    """This run, if the folder holds it. Refuses if it holds something that must not be replaced."""
    run = destination.existing()
    if run is None:
        return None
    if run.manifest.series is not None:
        raise Refused(
            f"output.dir={settings.output.dir} is a run of a series, and is never replaced. Use another folder."
        )
    entries = job_input.entries_to_compare_with(run)
    dependencies = job_input.dependencies(settings)
    is_same = run.manifest.key == run_key(settings, entries, dependencies, run.manifest.format_version)
    is_to_be_decided_again = settings.output.overwrite and run.manifest.is_from_earlier_version
    if is_same and run.is_whole() and not is_to_be_decided_again:
        return run
    destination.refuse_unless_replaceable(run)
    if is_same or settings.output.overwrite:
        return None
    raise Refused(
        f"output.dir={settings.output.dir} holds a run {_difference(run.manifest, entries, dependencies)}. "
        "Use another folder, or set output.overwrite=true to replace it."
    )


def run_into(
    destination: Destination, settings: Settings, job_input: JobInput, swept: Mapping[str, str] | None = None
) -> Finished:
    """Run a job, unless its destination already holds it. `swept` goes into the manifest."""
    before = _finished_before(settings, job_input, destination)
    if before is not None:
        return Finished(before, repeated=True)
    try:
        manifest = write_run(settings, job_input, destination)
    except Exception:
        # Whatever went wrong, an input that changed is the likelier cause.
        refuse_if_changed(job_input.files)
        raise
    refuse_if_changed(job_input.files)
    manifest = msgspec.structs.replace(manifest, swept=dict(swept or {}))
    destination.commit(manifest)
    return Finished(RunFolder(destination.path, manifest))


def run_job(settings: Settings, progress: Progress = no_progress, swept: Mapping[str, str] | None = None) -> Finished:
    """Do what `admit run` does with these settings."""
    settings = with_paths(settings)
    if settings.output.incremental:
        from pipeline.runs.series.job import add_to_series  # It builds on this module.

        return add_to_series(settings, progress)
    found = find_input(settings)
    with (
        open_destination(str(settings.output.dir), progress, shared_scratch=settings.engine == "ray") as destination,
        engine_for(settings) as engine,
    ):
        job_input = JobInput(found, [settings], Workspace(engine, destination.scratch, progress))
        return run_into(destination, settings, job_input, swept)
