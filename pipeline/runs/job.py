"""The batch job: read the deciding fields, decide, copy the admitted payload, and put the run folder in place."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from posixpath import basename

from pipeline import storage
from pipeline.config.package_data import package_data
from pipeline.config.settings import Settings
from pipeline.engines.local import Engine, LocalEngine, Progress
from pipeline.errors import Refused
from pipeline.runs.destination import Destination, destination, refuse_if_it_holds
from pipeline.runs.folder import RunFolder, normal_path
from pipeline.runs.job_input import JobInput, digest
from pipeline.runs.writing import write_run
from pipeline.sources.discovery import Discovery, discover, refuse_if_changed


@dataclass(frozen=True)
class Finished:
    run: RunFolder
    # The folder held this very run already.
    repeated: bool


def default_folder(name: str, *identity: object) -> str:
    """Named so that the same command finds its run again, and another command doesn't collide with it."""
    plain = "".join(letter for letter in name if letter.isalnum() or letter in "-_")
    return f"runs/{plain or 'run'}-{digest(*identity)[:8]}"


def with_paths(settings: Settings) -> Settings:
    """Settings with an input and an output. The sample stands in only when neither was given."""
    folder, changed = settings.output.dir, settings.result_settings()
    if settings.input.path is not None:
        paths = tuple(map(storage.absolute, settings.input.path))
        folder = folder or default_folder(basename(paths[0]).partition(".")[0], changed, paths)
    elif folder is None:
        paths = (str(package_data("sample") / "rollouts.jsonl"),)
        folder = default_folder("sample", changed) if changed else "runs/sample"
    else:
        raise Refused("input.path is not set. Give the rollouts' file, folder or pattern, as in input.path=rollouts/")
    return settings.model_copy(
        update={
            "input": settings.input.model_copy(update={"path": paths}),
            "output": settings.output.model_copy(update={"dir": folder}),
        }
    )


def find_input(*jobs: Settings) -> Discovery:
    """The files of jobs that share their `input` settings."""
    paths = jobs[0].input.path or ()
    found = discover(paths, jobs[0].input.format)
    for folder in (str(job.output.dir) for job in jobs):
        if storage.exists(normal_path(folder)):
            refuse_if_it_holds(folder, (*paths, *(file.path for file in found.files)))
    return found


@contextmanager
def engine_for(settings: Settings) -> Iterator[Engine]:
    if settings.engine == "ray":
        from pipeline.engines.ray import RayEngine

        engine: Engine = RayEngine(settings.ray.address, settings.workers)
    else:
        engine = LocalEngine(settings.workers)
    with closing(engine):
        yield engine


def _finished_before(settings: Settings, rollouts: JobInput, place: Destination) -> RunFolder | None:
    """This run, if the folder holds it. Refuses if it holds something that must not be replaced."""
    if (run := place.existing()) is None:
        return None
    same = run.manifest.key == rollouts.key_for(settings, run)
    if same and run.is_whole():
        return run
    place.refuse_unless_replaceable(run)
    if not (same or settings.output.overwrite):
        same_input = [file.fingerprint for file in run.manifest.inputs] == rollouts.fingerprints(run)
        raise Refused(
            f"output.dir={settings.output.dir} holds a run with other {'settings' if same_input else 'input'}. "
            "Use another folder, or set output.overwrite=true to replace it."
        )
    return None


def build(place: Destination, settings: Settings, rollouts: JobInput, key: str | None = None) -> RunFolder:
    try:
        manifest = write_run(settings, rollouts, place, key)
    except Exception:
        # Whatever went wrong, an input that moved is the likelier cause.
        refuse_if_changed(rollouts.files)
        raise
    refuse_if_changed(rollouts.files)
    place.commit(manifest)
    return RunFolder(place.path, manifest)


def run_into(place: Destination, settings: Settings, rollouts: JobInput) -> Finished:
    before = _finished_before(settings, rollouts, place)
    return Finished(before or build(place, settings, rollouts), repeated=before is not None)


@contextmanager
def opened(settings: Settings, progress: Progress) -> Iterator[tuple[Destination, JobInput]]:
    found = find_input(settings)
    with (
        destination(str(settings.output.dir), progress, shared_scratch=settings.engine == "ray") as place,
        engine_for(settings) as engine,
    ):
        yield place, JobInput(found, [settings], engine, place.scratch, progress)


def run_job(settings: Settings, progress: Progress = lambda doing, done: None) -> Finished:
    settings = with_paths(settings)
    with opened(settings, progress) as (place, rollouts):
        return run_into(place, settings, rollouts)
