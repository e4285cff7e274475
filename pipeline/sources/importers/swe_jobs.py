"""Jobs of the SWE agents, which write a trajectory file for each task and leave grading to SWE-bench."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from posixpath import basename, dirname

from pipeline.sources.files import InputFile
from pipeline.sources.importers import swe_bench
from pipeline.sources.importers.context import ImportContext
from pipeline.sources.importers.ids import content_id, run_ids
from pipeline.sources.importers.listing import Listing, first_bytes, folders_above, plain_name, whole_object
from pipeline.sources.json.text import CHUNK
from pipeline.vocabulary import Record

_REPORT = "report.json"
_PREDICTIONS = ("preds.json", "preds.jsonl", "all_preds.jsonl")
_SUFFIXES = (".traj.json", ".traj")


@dataclass
class SweJob:
    """One run of an agent over some tasks."""

    folder: str
    # By task.
    trajectories: dict[str, InputFile] = field(default_factory=dict)
    run_id: str = ""


@dataclass
class _Evaluation:
    """One run of SWE-bench: its folder of reports, or its summary."""

    path: str
    is_summary: bool
    files: list[InputFile] = field(default_factory=list)
    tasks: set[str] = field(default_factory=set)


def task_of(file: InputFile) -> str:
    """The task that a trajectory's file is named after."""
    name = plain_name(file)
    return next((name.removesuffix(suffix) for suffix in _SUFFIXES if name.endswith(suffix)), name)


def trajectory_id(task: str, trajectory: Record) -> str:
    """A task that is run again in the same job gets a new file of the same name, which is a new rollout."""
    return f"{task}@{content_id(trajectory)[:8]}"


def select_jobs(listing: Listing, importer: str, suffix: str) -> list[SweJob]:
    """Give each trajectory with this suffix its job's id, and the SWE-bench reports that are surely its own."""
    if not any(plain_name(file).endswith(suffix) for file in listing.files):
        return []
    # The other agent's jobs have a claim on reports, too.
    jobs_by_suffix = {each: _jobs(listing, each) for each in _SUFFIXES}
    jobs = jobs_by_suffix[suffix]
    every_job = [job for some in jobs_by_suffix.values() for job in some]
    own_evaluations: dict[str, list[_Evaluation]] = defaultdict(list)
    for evaluation in _evaluations(listing):
        owner = _owner(evaluation, every_job)
        if owner is None or owner in jobs:
            for file in evaluation.files:
                listing.pass_over(file, "a SWE-bench report, which holds grades and no rollout")
        if owner is not None:
            own_evaluations[owner.folder].append(evaluation)

    def content_of(job: SweJob) -> Iterator[bytes]:
        yield from map(first_bytes, job.trajectories.values())
        yield from (first_bytes(file) for each in own_evaluations[job.folder] for file in each.files)

    for job, run_id in zip(jobs, run_ids(importer, jobs, content_of), strict=True):
        job.run_id = run_id
        evaluations = _unambiguous(own_evaluations[job.folder])
        for task, file in job.trajectories.items():
            listing.set_run_id(file, run_id)
            listing.set_companions(file, _report_paths(task, evaluations))
    job_folders = {folder for job in jobs for folder in (job.folder, dirname(job.folder))}
    for file in listing.files:
        if plain_name(file) in _PREDICTIONS and dirname(file.path) in job_folders:
            listing.pass_over(file, "the patches of trajectories that are read")
    return jobs


def grade_fields(context: ImportContext, task: str, *, has_patch: bool) -> Record:
    """A trajectory's `reward`, from the reports that it was given. No field at all if its job has none."""
    if not context.file.hints.companions:
        return {}
    rewards = set()
    for relative in context.file.hints.companions:
        path = context.companions.path_of(relative)
        grades = swe_bench.grades_in(context.companion_object(path), basename(dirname(path))) or []
        rewards |= {grade.reward for grade in grades if grade.task_id == task}
    if not rewards and not has_patch:  # SWE-bench writes no report for an empty patch, which fails.
        return {"reward": 0.0}
    graded = rewards - {None}
    if len(graded) > 1:
        context.note("Where a SWE-bench report and its summary disagree, neither counts. Name one as input.grades.")
    return {"reward": graded.pop() if len(graded) == 1 else None}


def _jobs(listing: Listing, suffix: str) -> list[SweJob]:
    jobs: dict[str, SweJob] = {}
    for file in listing.files:
        if plain_name(file).endswith(suffix):
            folder = dirname(file.path)
            if basename(folder) == task_of(file):
                folder = dirname(folder)
            jobs.setdefault(folder, SweJob(folder)).trajectories[task_of(file)] = file
    return list(jobs.values())


def _evaluations(listing: Listing) -> list[_Evaluation]:
    found: dict[str, _Evaluation] = {}
    for file in listing.files:
        folder = dirname(file.path)
        name = basename(file.path)
        if not name.endswith(".json") or name.endswith(_SUFFIXES):
            continue
        if name != _REPORT and b'_ids"' not in first_bytes(file, CHUNK):
            continue
        document = whole_object(file)
        if document is not None and swe_bench.is_summary(document):
            tasks = {grade.task_id for grade in swe_bench.grades_in(document, "") or ()}
            found[file.path] = _Evaluation(file.path, True, [file], tasks)
        elif name == _REPORT and (document is None or swe_bench.grades_in(document, basename(folder))):
            # One that is damaged costs only its task's grade.
            evaluation = found.setdefault(dirname(folder), _Evaluation(dirname(folder), False))
            evaluation.files.append(file)
            evaluation.tasks.add(basename(folder))
    return list(found.values())


def _owner(evaluation: _Evaluation, jobs: list[SweJob]) -> SweJob | None:
    """The job that an evaluation graded: the nearest with one of its tasks, or among those the one that it names."""
    above = {evaluation.path, *folders_above(evaluation.path)}

    def closeness(job: SweJob) -> tuple[int, bool]:
        shared = max(above.intersection([job.folder, *folders_above(job.folder)]), key=len, default="")
        own_names = job.folder.removeprefix(shared).strip("/").split("/")
        words = f".{evaluation.path.removeprefix(shared).replace('/', '.')}."
        return len(shared), f".{own_names[0]}." in words or f".{own_names[-1]}." in words

    candidates = [job for job in jobs if not evaluation.tasks.isdisjoint(job.trajectories)]
    best = max(map(closeness, candidates), default=None)
    closest = [job for job in candidates if closeness(job) == best]
    return closest[0] if len(closest) == 1 else None


def _unambiguous(evaluations: list[_Evaluation]) -> list[_Evaluation]:
    """None if two evaluations grade one task, as one may be of other patches. A summary may repeat the reports."""
    counts = Counter((each.is_summary, task) for each in evaluations for task in each.tasks)
    return evaluations if all(count == 1 for count in counts.values()) else []


def _report_paths(task: str, evaluations: list[_Evaluation]) -> list[str]:
    """For a task that none has graded, where a report would be: the job is graded, and this task's may yet come."""
    grading = [each for each in evaluations if task in each.tasks] or evaluations[:1]
    return [each.path if each.is_summary else f"{each.path}/{task}/{_REPORT}" for each in grading]
