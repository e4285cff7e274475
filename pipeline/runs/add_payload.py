"""Writing the payload of a run that has none, such as a sweep's winner."""

from pipeline import storage
from pipeline.config.settings import validate_settings
from pipeline.engines.local import Progress
from pipeline.errors import FailureLimitExceeded, Refused
from pipeline.runs.folder import RunFolder
from pipeline.runs.job import build, opened, run_into
from pipeline.runs.job_input import JobInput
from pipeline.wording import describe_outcome


def _refuse_changed_input(run: RunFolder, rollouts: JobInput) -> None:
    then = {file["source"]: file["fingerprint"] for file in run.manifest["inputs"]}
    now = dict(zip((file.source for file in rollouts.files), rollouts.fingerprints(run), strict=True))
    for source in then | now:
        if then.get(source) != now.get(source):
            change = "is new" if source not in then else "is gone" if source not in now else "has changed"
            raise Refused(f"The input is not what {run.path} was decided on: {source} {change}. Make a new run.")


def with_payload(run: RunFolder, out: str | None, progress: Progress) -> RunFolder:
    """The run with its `admitted/`: in place, or as the new run folder `out`."""
    manifest = run.manifest
    if manifest["status"] == "failure_limit_exceeded":
        raise FailureLimitExceeded(describe_outcome(manifest))
    if out is None and (manifest["payload"] or manifest["status"] == "empty") and run.is_whole():
        return run
    if not manifest["inputs"]:
        raise Refused(f"{run.path} was written by a Gate, whose records went straight to the trainer. It has no input.")
    if out is None and storage.is_remote(run.path):
        raise Refused("A run in S3 is never changed. Say where the batches go, as in --out s3://bucket/winner")
    output = manifest["config"]["output"] | {"dir": out or run.path, "payload": True, "overwrite": False}
    settings = validate_settings(manifest["config"] | {"output": output})
    with opened(settings, progress) as (place, rollouts):
        _refuse_changed_input(run, rollouts)
        if out is not None:
            return run_into(place, settings, rollouts).run
        run.files("decisions")  # Still this run, now that the lock is held.
        place.refuse_unless_replaceable(run)
        # With its key unchanged, the sweep that made it still counts it as finished.
        return build(place, settings, rollouts, manifest["key"])
