"""Many jobs into one folder: job N is the run folder `<output.dir>/N`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline import storage
from pipeline.config.settings import Settings
from pipeline.engines.local import Progress
from pipeline.errors import Refused
from pipeline.runs.destination import LocalDestination, destination, refuse_if_it_holds
from pipeline.runs.folder import MANIFEST, REPORT, normal_path, open_folder
from pipeline.runs.job import Finished, default_folder, engine_for, find_input, run_into, with_paths
from pipeline.runs.job_input import JobInput

# Runs the jobs some other way, given a scratch folder.
Launcher = Callable[[Sequence[Settings], str], list[Finished]]


def _numbered(jobs: Sequence[Settings]) -> tuple[str, list[Settings]]:
    if len({job.output.dir for job in jobs}) > 1:
        raise Refused("output.dir is the sweep's one folder, and can't differ between its jobs. Job N goes to <it>/N.")
    placed = [with_paths(job) for job in jobs]
    folder = normal_path(jobs[0].output.dir or default_folder("sweep", [job.output.dir for job in placed]))
    outputs = (job.output.model_copy(update={"dir": f"{folder}/{number}"}) for number, job in enumerate(placed))
    return folder, [job.model_copy(update={"output": output}) for job, output in zip(placed, outputs, strict=True)]


def _surplus(folder: str, jobs: Sequence[Settings]) -> list[str]:
    """The jobs of an earlier, longer sweep. Left there, they would pass for this one's."""
    if storage.exists(f"{folder}/{MANIFEST}"):
        raise Refused(f"output.dir={folder} holds a single run. Give the sweep a folder of its own.")
    surplus: list[str] = []
    while storage.exists(f"{folder}/{len(jobs) + len(surplus)}/{MANIFEST}"):
        surplus.append(f"{folder}/{len(jobs) + len(surplus)}")
    if surplus and not jobs[0].output.overwrite:
        raise Refused(
            f"output.dir={folder} holds a sweep of more jobs. Use another folder, or set output.overwrite=true."
        )
    return surplus


def _remove(path: str, jobs: Sequence[Settings], progress: Progress) -> None:
    refuse_if_it_holds(path, (given for job in jobs for given in job.input.path or ()))
    with destination(path, progress) as place:
        place.refuse_unless_replaceable(open_folder(path))
        if isinstance(place, LocalDestination):
            os.rename(path, place.staging)


def _run_here(jobs: Sequence[Settings], scratch: str, progress: Progress) -> list[Finished]:
    """Jobs with the same `input` settings share one reading of it."""
    sharing: dict[str, list[int]] = {}
    for number, job in enumerate(jobs):
        sharing.setdefault(job.input.model_dump_json(), []).append(number)
    finished: dict[int, Finished] = {}

    def of_the_sweep(doing: str, done: float) -> None:
        progress(f"{doing} (job {len(finished) + 1} of {len(jobs)})", done)

    with engine_for(jobs[0]) as engine:
        for numbers in sharing.values():
            alike = [jobs[number] for number in numbers]
            rollouts = JobInput(find_input(*alike), alike, engine, scratch, of_the_sweep)
            for number, job in zip(numbers, alike, strict=True):
                with destination(str(job.output.dir), progress) as place:
                    finished[number] = run_into(place, job, rollouts)
    return [finished[number] for number in range(len(jobs))]


def run_sweep(
    jobs: Sequence[Settings], progress: Progress, launcher: Launcher | None = None
) -> tuple[str, list[Finished]]:
    """Returns the sweep's folder and its jobs. Jobs that are there already are not run again."""
    folder, jobs = _numbered(jobs)
    with destination(folder, progress, shared_scratch=jobs[0].engine == "ray") as place:
        surplus = _surplus(folder, jobs)
        finished = launcher(jobs, place.scratch) if launcher else _run_here(jobs, place.scratch, progress)
        for path in reversed(surplus):
            _remove(path, jobs, progress)
        if surplus or not all(job.repeated for job in finished):
            Path(folder, REPORT).unlink(missing_ok=True)
    return folder, finished
