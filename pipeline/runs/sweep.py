"""Many jobs into one folder: job N is the run folder `<output.dir>/N`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.config.settings import Settings
from pipeline.engines.protocol import Progress
from pipeline.errors import Refused
from pipeline.runs.destination import LocalDestination, open_destination, refuse_if_it_holds_input
from pipeline.runs.folder import REPORT, holds_a_run, normal_path, numbered_runs, open_folder
from pipeline.runs.job import Finished, default_folder, engine_for, find_input, run_into, with_paths
from pipeline.runs.job_input import JobInput
from pipeline.runs.workspace import Workspace

# Runs the jobs some other way, given a scratch folder.
Launcher = Callable[[Sequence[Settings], str], list[Finished]]


class FinishedSweep(NamedTuple):
    """A sweep's folder, and its jobs in order."""

    folder: str
    jobs: list[Finished]


def _sweep_folder(jobs: Sequence[Settings]) -> str:
    if len({job.output.dir for job in jobs}) > 1:
        raise Refused("output.dir is the sweep's one folder, and can't differ between its jobs. Job N goes to <it>/N.")
    if any(job.output.incremental for job in jobs):
        raise Refused("A sweep can't be a series, since both number their runs. Set output.incremental=false.")
    return normal_path(jobs[0].output.dir or default_folder("sweep", [with_paths(job).output.dir for job in jobs]))


def _with_output_dir(folder: str, job: Settings) -> Settings:
    return with_paths(job).model_copy(update={"output": job.output.model_copy(update={"dir": folder})})


def _surplus_jobs(folder: str, jobs: Sequence[Settings]) -> list[str]:
    """The jobs of an earlier, longer sweep. Left there, they would pass for this one's."""
    if holds_a_run(folder):
        raise Refused(f"output.dir={folder} holds a single run. Give the sweep a folder of its own.")
    surplus = numbered_runs(folder, first=len(jobs))
    if surplus and not jobs[0].output.overwrite:
        raise Refused(
            f"output.dir={folder} holds a sweep of more jobs. Use another folder, or set output.overwrite=true."
        )
    return surplus


def _remove(path: str, jobs: Sequence[Settings], progress: Progress) -> None:
    refuse_if_it_holds_input(path, (given for job in jobs for given in job.input.path or ()))
    with open_destination(path, progress) as destination:
        destination.refuse_unless_replaceable(open_folder(path))
        if isinstance(destination, LocalDestination):
            os.rename(path, destination.staging)  # In one step. What is left in staging is then cleared.


def _run_in_this_process(
    jobs: Sequence[Settings], swept: Sequence[Mapping[str, str]], scratch: str, progress: Progress
) -> list[Finished]:
    """Jobs with the same `input` settings share one reading of it."""
    numbers_by_input: dict[str, list[int]] = {}
    for number, job in enumerate(jobs):
        numbers_by_input.setdefault(job.input.model_dump_json(), []).append(number)
    finished: dict[int, Finished] = {}

    def sweep_progress(stage: str, done: float) -> None:
        progress(f"{stage} (job {len(finished) + 1} of {len(jobs)})", done)

    with engine_for(jobs[0]) as engine:
        for numbers in numbers_by_input.values():
            alike = [jobs[number] for number in numbers]
            job_input = JobInput(find_input(*alike), alike, Workspace(engine, scratch, sweep_progress))
            for number, job in zip(numbers, alike, strict=True):
                with open_destination(str(job.output.dir), progress) as destination:
                    finished[number] = run_into(destination, job, job_input, swept[number] if swept else None)
    return [finished[number] for number in range(len(jobs))]


def run_sweep(
    jobs: Sequence[Settings],
    progress: Progress,
    launcher: Launcher | None = None,
    swept: Sequence[Mapping[str, str]] = (),
) -> FinishedSweep:
    """Run those jobs that are not there already. `swept` has each one's varied settings, as they were typed."""
    folder = _sweep_folder(jobs)
    jobs = [_with_output_dir(f"{folder}/{number}", job) for number, job in enumerate(jobs)]
    with open_destination(folder, progress, shared_scratch=jobs[0].engine == "ray") as destination:
        surplus = _surplus_jobs(folder, jobs)
        scratch = destination.scratch
        finished = launcher(jobs, scratch) if launcher else _run_in_this_process(jobs, swept, scratch, progress)
        for path in reversed(surplus):
            _remove(path, jobs, progress)
        if surplus or not all(job.repeated for job in finished):
            Path(folder, REPORT).unlink(missing_ok=True)
    return FinishedSweep(folder, finished)
